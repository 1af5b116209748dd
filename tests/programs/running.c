// Programs to attach to. Each makes the file `ready` once it is. Those that measure themselves then wait for the file
// `go`, and print a line of "name nanoseconds" for each function.
#define _GNU_SOURCE
#include <errno.h>
#include <fcntl.h>
#include <linux/filter.h>
#include <linux/seccomp.h>
#include <pthread.h>
#include <signal.h>
#include <stddef.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/epoll.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <time.h>
#include <unistd.h>

#define OWN_FRAME __attribute__((noinline, noipa))
#define MS 1000000L

static long read_clock(clockid_t clock) {
  struct timespec time;
  clock_gettime(clock, &time);
  return time.tv_sec * 1000000000L + time.tv_nsec;
}

// The time in which the thread was neither running nor queued.
static long blocked_ns(void) {
  static __thread FILE *figures;
  if (!figures) figures = fopen("/proc/thread-self/schedstat", "r");
  char text[100] = "";
  long queued = 0;
  if (figures && pread(fileno(figures), text, sizeof text - 1, 0) > 0) sscanf(text, "%*s %ld", &queued);
  return read_clock(CLOCK_MONOTONIC) - read_clock(CLOCK_THREAD_CPUTIME_ID) - queued;
}

#define BURN(ms, total)                                                   \
  do {                                                                    \
    long start = read_clock(CLOCK_THREAD_CPUTIME_ID), now;                \
    volatile unsigned state = 1;                                          \
    do {                                                                  \
      for (int step = 0; step < 100000; step++) state = state * 3 + 1;    \
    } while ((now = read_clock(CLOCK_THREAD_CPUTIME_ID)) < start + (ms) * MS); \
    (total) += now - start;                                               \
  } while (0)

#define BLOCK(call, total)     \
  do {                         \
    long start = blocked_ns(); \
    call;                      \
    (total) += blocked_ns() - start; \
  } while (0)

static void say_ready(void) { close(open("ready", O_CREAT | O_WRONLY, 0600)); }

static void await_file(const char *name) {
  while (access(name, F_OK)) usleep(5000);
}

static pthread_t start(void *(*function)(void *), const char *name) {
  pthread_t thread;
  pthread_create(&thread, NULL, function, NULL);
  pthread_setname_np(thread, name);
  return thread;
}

static long crunch_ns, polish_ns, nap_ns, doze_ns, fetch_ns, in_child_ns, unused_ns;
static pthread_mutex_t table_lock = PTHREAD_MUTEX_INITIALIZER;
static int requests[2];

OWN_FRAME void crunch(void) { BURN(11, crunch_ns); }
OWN_FRAME void polish(void) { BURN(7, polish_ns); }
OWN_FRAME void in_child(void) { BURN(400, in_child_ns); }
OWN_FRAME void nap(void) { BLOCK(usleep(45000), nap_ns); }
OWN_FRAME void doze(void) { BLOCK(usleep(3000), doze_ns); }
OWN_FRAME void fetch(void) { BLOCK(pthread_mutex_lock(&table_lock), fetch_ns); }

OWN_FRAME void touch_pages(void) {
  const long bytes = 64 << 20;
  char *memory = mmap(NULL, bytes, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  madvise(memory, bytes, MADV_NOHUGEPAGE);
  for (long offset = 0; offset < bytes; offset += 4096) memory[offset] = 1;
}

static void *serve(void *unused) {
  for (char request; read(requests[0], &request, 1) == 1 && request;) {
    fetch();
    pthread_mutex_unlock(&table_lock);
  }
  return unused;
}

static void *begin_late(void *unused) {
  for (int round = 0; round < 100; round++) {
    polish();
    for (int times = 0; times < 4; times++) doze();
  }
  touch_pages();
  return unused;
}

static int measured(void) {
  if (pipe(requests)) return 1;
  pthread_t server = start(serve, "server");
  say_ready();
  await_file("go");
  if (fork() == 0) {
    in_child();
    printf("in_child %ld\n", in_child_ns);
    return 0;
  }
  pthread_t late = start(begin_late, "late");
  for (int round = 0; round < 50; round++) {
    crunch();
    pthread_mutex_lock(&table_lock);
    if (write(requests[1], "r", 1) != 1) return 1;
    nap();
    pthread_mutex_unlock(&table_lock);
  }
  if (write(requests[1], "", 1) != 1) return 1;
  pthread_join(server, NULL);
  pthread_join(late, NULL);
  wait(NULL);
  printf("crunch %ld\npolish %ld\nnap %ld\ndoze %ld\nfetch %ld\n", crunch_ns, polish_ns, nap_ns, doze_ns, fetch_ns);
  return 0;
}

static pthread_mutex_t map_lock = PTHREAD_MUTEX_INITIALIZER, pose_lock = PTHREAD_MUTEX_INITIALIZER;
static pthread_barrier_t both_hold_one;

// Its frame has a size that no table and no instruction tells.
OWN_FRAME void take_second(pthread_mutex_t *lock, int bytes) {
  volatile char *room = __builtin_alloca(bytes);
  room[0] = 0;
  pthread_barrier_wait(&both_hold_one);
  pthread_mutex_lock(lock);
  room[1] = 0;
}

OWN_FRAME void *update_map(void *unused) {
  pthread_mutex_lock(&map_lock);
  // This leaves libc's return addresses where the next frame will be.
  static char text[32];
  snprintf(text, sizeof text, "%p", unused);
  take_second(&pose_lock, 300);
  return unused;
}

OWN_FRAME void *update_pose(void *unused) {
  pthread_mutex_lock(&pose_lock);
  pthread_barrier_wait(&both_hold_one);
  say_ready();
  pthread_mutex_lock(&map_lock);
  return unused;
}

static int deadlock(void) {
  pthread_barrier_init(&both_hold_one, NULL, 2);
  start(update_pose, "pose");
  return pthread_join(start(update_map, "mapper"), NULL) + 1;
}

static volatile sig_atomic_t disturbances;
static void notice(int number) { disturbances = number; }

// Even a stop that nobody handles ends `epoll_wait` early.
static void *wait_for_nothing(void *unused) {
  struct epoll_event event;
  for (int set = epoll_create1(0);;)
    if (epoll_wait(set, &event, 1, 3) < 0) disturbances = -errno;
  return unused;
}

static int undisturbed(void) {
  for (int number = 1; number < NSIG; number++) sigaction(number, &(struct sigaction){.sa_handler = notice}, NULL);
  start(wait_for_nothing, "poller");
  say_ready();
  while (access("stop", F_OK)) {
    BURN(1, unused_ns);
    if (usleep(9000)) disturbances = -errno;
  }
  printf("disturbances %d\n", disturbances);
  return 0;
}

OWN_FRAME void draw_frame(void) { BURN(4, unused_ns); }
OWN_FRAME void rebuild_index(void) { BURN(70, unused_ns); }

OWN_FRAME void *frame_loop(void *unused) {
  for (long frame = 1, next = read_clock(CLOCK_MONOTONIC);; frame++) {
    draw_frame();
    if (frame % 20 == 0) rebuild_index();
    next += 30 * MS;
    clock_nanosleep(CLOCK_MONOTONIC, TIMER_ABSTIME, &(struct timespec){next / (1000 * MS), next % (1000 * MS)}, NULL);
  }
  return unused;
}

OWN_FRAME void *stuck_worker(void *unused) {
  pthread_mutex_lock(&map_lock);
  return unused;
}

// A loop with late frames, and a thread that waits for a lock until the file `stop` is there.
static int robot(void) {
  pthread_mutex_lock(&map_lock);
  start(stuck_worker, "worker");
  start(frame_loop, "frames");
  say_ready();
  await_file("stop");
  return 0;
}

static int pause_us;

static void *potter(void *unused) {
  for (volatile unsigned state = 1;; usleep(pause_us))
    for (int step = 0; step < pause_us; step++) state = state * 3 + 1;
  return unused;
}

static int crowd(int threads, int microseconds) {
  pause_us = microseconds;
  while (threads--) start(potter, "potter");
  say_ready();
  await_file("stop");
  return 0;
}

// Runs a command with one system call refused, as on a board or in a container.
static int without(const char *call, char **command) {
  struct sock_filter rules[] = {
      BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(struct seccomp_data, nr)),
      BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, strcmp(call, "perf") ? SYS_process_vm_readv : SYS_perf_event_open, 0, 1),
      BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ERRNO | EACCES),
      BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ALLOW),
  };
  prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0);
  if (prctl(PR_SET_SECCOMP, SECCOMP_MODE_FILTER, &(struct sock_fprog){4, rules})) return 1;
  return execvp(command[0], command);
}

int main(int count, char **words) {
  const char *mode = count > 1 ? words[1] : "";
  // Yama lets a process choose to be read.
  prctl(PR_SET_PTRACER, PR_SET_PTRACER_ANY);
  if (count > 2 && !strcmp(words[2], "closed")) prctl(PR_SET_DUMPABLE, 0);
  if (!strcmp(mode, "measured")) return measured();
  if (!strcmp(mode, "deadlock")) return deadlock();
  if (!strcmp(mode, "undisturbed")) return undisturbed();
  if (!strcmp(mode, "robot")) return robot();
  if (!strcmp(mode, "crowd")) return crowd(atoi(words[2]), atoi(words[3]));
  if (!strcmp(mode, "without")) return without(words[2], words + 3);
  if (!strcmp(mode, "becomes")) {
    say_ready();
    await_file("go");
    return execvp(words[2], words + 2);
  }
  return 2;
}
