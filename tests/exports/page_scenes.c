// Short scenes, each with something that the page must show truly. The first argument names one.
#define _GNU_SOURCE
#include <linux/futex.h>
#include <pthread.h>
#include <semaphore.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <time.h>
#include <unistd.h>

#define SEEN __attribute__((noinline, noipa))
#define INLINE static inline __attribute__((always_inline))

// Changing it after a call keeps that from being a tail call.
static volatile long sink;

INLINE double cpu_ms(void) {
  struct timespec now;
  clock_gettime(CLOCK_THREAD_CPUTIME_ID, &now);
  return now.tv_sec * 1e3 + now.tv_nsec / 1e6;
}

// A macro, so that the time is its user's own.
#define COMPUTE(ms) \
  for (double until = cpu_ms() + (ms); cpu_ms() < until;) \
    for (int turn = 0; turn < 100000; turn++) sink += turn

#define NAP(ms) (usleep((ms) * 1000), sink++)

static pthread_t start(const char *name, void *(*run)(void *)) {
  pthread_t thread;
  pthread_create(&thread, NULL, run, NULL);
  pthread_setname_np(thread, name);
  return thread;
}

// Returns once the thread that put its tid there has blocked.
static void await_blocked(atomic_int *tid) {
  for (char state = 0; state != 'S'; usleep(50)) {
    char path[64];
    snprintf(path, sizeof path, "/proc/self/task/%d/stat", *tid);
    FILE *status = fopen(path, "r");
    if (!status) continue;
    sink += fscanf(status, "%*d (%*[^)]) %c", &state);
    fclose(status);
  }
  *tid = 0;
}

// relay: `third` waits for relay_mutex while two others hold it in turn, and then briefly for brief_mutex.
pthread_mutex_t relay_mutex = PTHREAD_MUTEX_INITIALIZER, brief_mutex = PTHREAD_MUTEX_INITIALIZER;
static atomic_int about_to_wait;
static sem_t brief_is_held, brief_is_free;
enum { BRIEF_WAITS = 10 };

SEEN void *flush_cache(void *unused) {
  about_to_wait = gettid();
  pthread_mutex_lock(&relay_mutex);
  NAP(60);
  pthread_mutex_unlock(&relay_mutex);
  return unused;
}

SEEN void *serve_request(void *unused) {
  about_to_wait = gettid();
  pthread_mutex_lock(&relay_mutex);
  pthread_mutex_unlock(&relay_mutex);
  for (int turn = 0; turn < BRIEF_WAITS; turn++) {
    sem_wait(&brief_is_held);
    about_to_wait = gettid();
    pthread_mutex_lock(&brief_mutex);
    pthread_mutex_unlock(&brief_mutex);
    sem_post(&brief_is_free);
  }
  return unused;
}

SEEN void compact_db(pthread_t others[2]) {
  pthread_mutex_lock(&relay_mutex);
  others[0] = start("second", flush_cache);
  await_blocked(&about_to_wait);
  NAP(20);
  others[1] = start("third", serve_request);
  await_blocked(&about_to_wait);
  NAP(90);
  pthread_mutex_unlock(&relay_mutex);
  sink++;
}

SEEN void relay(void) {
  pthread_t others[2];
  sem_init(&brief_is_held, 0, 0);
  sem_init(&brief_is_free, 0, 0);
  compact_db(others);
  pthread_join(others[0], NULL);
  for (int turn = 0; turn < BRIEF_WAITS; turn++) {
    pthread_mutex_lock(&brief_mutex);
    sem_post(&brief_is_held);
    await_blocked(&about_to_wait);
    pthread_mutex_unlock(&brief_mutex);
    sem_wait(&brief_is_free);
  }
  pthread_join(others[1], NULL);
}

// futex: a lock like Rust's, which is unlocked with the same system call that waits for it.
atomic_int futex_lock;

SEEN void *await_futex(void *unused) {
  about_to_wait = gettid();
  while (atomic_exchange(&futex_lock, 2) != 0) syscall(SYS_futex, &futex_lock, FUTEX_WAIT_PRIVATE, 2, NULL);
  return unused;
}

SEEN void hold_futex(void) {
  futex_lock = 1;
  pthread_t waiter = start("waiter", await_futex);
  await_blocked(&about_to_wait);
  NAP(30);
  futex_lock = 0;
  syscall(SYS_futex, &futex_lock, FUTEX_WAKE_PRIVATE, 1);
  pthread_join(waiter, NULL);
}

// frames, faults and jobs: one of the frames is slow, each time for another reason.
enum { FRAMES = 24, SLOW_FRAME = 13 };
static sem_t job_is_ready, job_is_done;

SEEN void collect_garbage(void) { COMPUTE(150); }
SEEN void between_frames(void) { COMPUTE(9); }
SEEN void rebuild_tree(void) { COMPUTE(150); }

SEEN void grow_pool(void) {
  size_t size = 200 << 20;
  volatile char *pool = mmap(NULL, size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  madvise((void *)pool, size, MADV_NOHUGEPAGE);
  for (size_t at = 0; at < size; at += 4096) pool[at] = 1;
}

SEEN void *do_jobs(void *unused) {
  for (int frame = 0; frame < FRAMES; frame++) {
    sem_wait(&job_is_ready);
    COMPUTE(1);
    if (frame == SLOW_FRAME) rebuild_tree();
    sem_post(&job_is_done);
  }
  return unused;
}

SEEN void render_frame(const char *scene, int frame) {
  if (!strcmp(scene, "jobs")) {
    sem_post(&job_is_ready);
    sem_wait(&job_is_done);
  } else if (frame == SLOW_FRAME) {
    strcmp(scene, "faults") ? collect_garbage() : grow_pool();
  } else {
    COMPUTE(1);
  }
  sink++;
}

SEEN void frames(const char *scene) {
  sem_init(&job_is_ready, 0, 0);
  sem_init(&job_is_done, 0, 0);
  if (!strcmp(scene, "jobs")) pthread_detach(start("worker", do_jobs));
  for (int frame = 0; frame < FRAMES; frame++) {
    render_frame(scene, frame);
    if (!strcmp(scene, "frames")) between_frames();
    NAP(2);
  }
}

// crowd: each wait for the lock has many holders in turn.
enum { CROWD = 24 };
pthread_mutex_t crowd_mutex = PTHREAD_MUTEX_INITIALIZER;

SEEN void *jostle(void *unused) {
  for (int turn = 0; turn < 4; turn++) {
    pthread_mutex_lock(&crowd_mutex);
    NAP(1);
    pthread_mutex_unlock(&crowd_mutex);
    NAP(1);
  }
  return unused;
}

SEEN void crowd(void) {
  pthread_t threads[CROWD];
  for (int index = 0; index < CROWD; index++) {
    char name[16];
    snprintf(name, sizeof name, "pool-%d", index);
    threads[index] = start(name, jostle);
  }
  for (int index = 0; index < CROWD; index++) pthread_join(threads[index], NULL);
}

// shapes: a function with several lines, a recursion, a deep stack, and many small functions.
SEEN void save(void) {
  usleep(1000), usleep(1000), usleep(1000);
  usleep(400000); // The longest line.
  sink++;
}

SEEN void branch(int depth) {
  if (depth == 0) return (void)NAP(1);
  branch(depth - 1);
  branch(depth - 1);
  sink++;
}

SEEN void at_the_bottom(void) { NAP(2); }

SEEN void descend(int depth) {
  depth ? descend(depth - 1) : at_the_bottom();
  sink++;
}

#define TEN(DO, n) DO(n##0) DO(n##1) DO(n##2) DO(n##3) DO(n##4) DO(n##5) DO(n##6) DO(n##7) DO(n##8) DO(n##9)
#define FIFTY(DO, n) TEN(DO, n##0) TEN(DO, n##1) TEN(DO, n##2) TEN(DO, n##3) TEN(DO, n##4)
#define MANY(DO) FIFTY(DO, 1) FIFTY(DO, 2) FIFTY(DO, 3) FIFTY(DO, 4)
#define DEFINE(n) SEEN void small_##n(void) { usleep(100 + n % 7), sink++; }
#define CALL(n) small_##n();
MANY(DEFINE)

SEEN void shapes(void) {
  save();
  branch(4);
  descend(60);
  MANY(CALL)
  sink++;
}

// memory: two functions keep large blocks, which a sampler cannot miss, and one frees its own.
static void *volatile block;

SEEN void fill_cache(void) { block = malloc(60 << 20), sink++; }
SEEN void load_model(void) { block = malloc(30 << 20), sink++; }
SEEN void decode(void) { block = malloc(50 << 20), NAP(10), free(block), sink++; }

SEEN void memory(void) {
  NAP(10), fill_cache(), load_model(), decode(), NAP(150);
}

// work: sleeps for as many milliseconds as the next argument says.
SEEN void work(int ms) { NAP(ms); }

int main(int argc, char **argv) {
  const char *scene = argc > 1 ? argv[1] : "";
  if (!strcmp(scene, "relay")) relay();
  else if (!strcmp(scene, "futex")) hold_futex();
  else if (!strcmp(scene, "crowd")) crowd();
  else if (!strcmp(scene, "shapes")) shapes();
  else if (!strcmp(scene, "memory")) memory();
  else if (!strcmp(scene, "work")) work(atoi(argv[2]));
  else frames(scene);
  return 0;
}
