// Waits for locks that have several holders, in an order that does not depend on speed: holders SCENE.
#define _GNU_SOURCE
#include <fcntl.h>
#include <pthread.h>
#include <semaphore.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/file.h>
#include <sys/mman.h>
#include <sys/wait.h>
#include <time.h>
#include <unistd.h>

#define NOINLINE __attribute__((noinline, noipa))

static struct { sem_t held, peeked; } *told;
static pthread_mutex_t relay = PTHREAD_MUTEX_INITIALIZER;
static pthread_rwlock_t table = PTHREAD_RWLOCK_INITIALIZER;
static volatile int sink;

static long now(void) {
    struct timespec time;
    clock_gettime(CLOCK_MONOTONIC, &time);
    return time.tv_sec * 1000000000L + time.tv_nsec;
}

// Prints how long it waited.
NOINLINE void *take_turn(void *unused) {
    long began = now();
    pthread_mutex_lock(&relay);
    printf("%ld\n", now() - began);
    usleep(300000);
    pthread_mutex_unlock(&relay);
    sink++;
    return unused;
}

NOINLINE void pass_mutex_on(void) {
    pthread_t threads[2];
    pthread_mutex_lock(&relay);
    for (int i = 0; i < 2; i++) pthread_create(&threads[i], NULL, take_turn, NULL);
    usleep(500000);
    pthread_mutex_unlock(&relay);
    for (int i = 0; i < 2; i++) pthread_join(threads[i], NULL);
}

enum Means { RWLOCK, FLOCK, FCNTL };
static enum Means means;

static int open_file(void) { return means == RWLOCK ? -1 : open("table.lock", O_CREAT | O_RDWR, 0644); }

// Macros, so that the callers are the ones to be named.
#define TAKE(file, is_shared)                                                                     \
    (sink += means == RWLOCK  ? (is_shared ? pthread_rwlock_rdlock : pthread_rwlock_wrlock)(&table) \
             : means == FLOCK ? flock(file, is_shared ? LOCK_SH : LOCK_EX)                        \
                              : fcntl(file, F_SETLKW, &(struct flock){.l_type = is_shared ? F_RDLCK : F_WRLCK}))
#define LET_GO(file) (sink += means == RWLOCK ? pthread_rwlock_unlock(&table) : close(file))

NOINLINE void *long_reader(void *unused) {
    int file = open_file();
    TAKE(file, 1);
    sem_post(&told->held), sem_post(&told->held);
    sem_wait(&told->peeked);
    usleep(400000);
    LET_GO(file);
    return unused;
}

NOINLINE void *brief_reader(void *unused) {
    sem_wait(&told->held);
    usleep(200000);
    int file = open_file();
    TAKE(file, 1);
    LET_GO(file);
    sem_post(&told->peeked);
    return unused;
}

NOINLINE void *writer(void *unused) {
    sem_wait(&told->held);
    long began = now();
    int file = open_file();
    TAKE(file, 0);
    printf("%ld\n", now() - began), fflush(stdout);
    LET_GO(file);
    return unused;
}

static void share(enum Means chosen) {
    void *(*parts[])(void *) = {long_reader, brief_reader, writer};
    pthread_t threads[3];
    means = chosen;
    for (int i = 0; i < 3; i++) {
        if (means == RWLOCK) pthread_create(&threads[i], NULL, parts[i], NULL);
        else if (!fork()) parts[i](NULL), _exit(0);
    }
    for (int i = 0; i < 3; i++) means == RWLOCK ? pthread_join(threads[i], NULL) : wait(NULL);
}

static void try_locks(void) {
    sem_t empty;
    sem_init(&empty, 0, 0);
    for (int i = 0; i < 100; i++) {
        if (pthread_mutex_trylock(&relay) || !pthread_mutex_trylock(&relay)) abort();
        if (pthread_rwlock_tryrdlock(&table) || !pthread_rwlock_trywrlock(&table) || !sem_trywait(&empty)) abort();
        pthread_rwlock_unlock(&table), pthread_mutex_unlock(&relay);
    }
}

int main(int argc, char **argv) {
    told = mmap(NULL, sizeof *told, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
    sem_init(&told->held, 1, 0), sem_init(&told->peeked, 1, 0);
    if (!strcmp(argv[1], "mutex")) pass_mutex_on();
    else if (!strcmp(argv[1], "rwlock")) share(RWLOCK);
    else if (!strcmp(argv[1], "flock")) share(FLOCK);
    else if (!strcmp(argv[1], "fcntl")) share(FCNTL);
    else if (!strcmp(argv[1], "try")) try_locks();
    else return 2;
    return 0;
}
