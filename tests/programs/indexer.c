// A search indexer made of forked workers, with four planted problems whose size it measures itself.
// build: $CC -O2 -g -fomit-frame-pointer -pthread $SRC -o $OUT
#define _GNU_SOURCE
#include <fcntl.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/file.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <sys/wait.h>
#include <time.h>
#include <unistd.h>

#define NOINLINE __attribute__((noinline, noipa))
enum { WORKERS = 2, BATCHES = 12, WORDS = 1 << 17, PROBES = 1000 };

static struct { _Atomic long rank_ns, wait_ns, sleep_ns, probes; pthread_barrier_t ready; } *truth;

static long now(clockid_t clock) {
    struct timespec time;
    clock_gettime(clock, &time);
    return time.tv_sec * 1000000000L + time.tv_nsec;
}

static int by_value(const void *a, const void *b) { return (*(const int *)a > *(const int *)b) - (*(const int *)a < *(const int *)b); }

// Its time is spent in libc, and in a callback from there.
NOINLINE void rank_words(int *words) {
    long began = now(CLOCK_THREAD_CPUTIME_ID);
    do {
        for (unsigned i = 0, x = began; i < WORDS; i++) words[i] = (x = x * 1664525 + 1013904223) >> 8;
        qsort(words, WORDS, sizeof *words, by_value);
    } while (now(CLOCK_THREAD_CPUTIME_ID) - began < 40000000);
    truth->rank_ns += now(CLOCK_THREAD_CPUTIME_ID) - began;
}

NOINLINE void probe_cache(void) {
    struct stat status;
    for (long began = now(CLOCK_THREAD_CPUTIME_ID); now(CLOCK_THREAD_CPUTIME_ID) - began < 20000000;) {
        for (int i = 0; i < PROBES; i++)
            if (!stat("cache/none", &status)) abort();
        truth->probes += PROBES;
    }
}

NOINLINE void let_disk_settle(void) {
    long began = now(CLOCK_MONOTONIC);
    usleep(90000);
    truth->sleep_ns += now(CLOCK_MONOTONIC) - began;
}

NOINLINE void publish(int fd) {
    long began = now(CLOCK_MONOTONIC);
    if (flock(fd, LOCK_EX)) abort();
    truth->wait_ns += now(CLOCK_MONOTONIC) - began;
    let_disk_settle();
    flock(fd, LOCK_UN);
}

int main(void) {
    truth = mmap(NULL, sizeof *truth, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
    // The workers come to the lock together, however the processors are shared.
    pthread_barrierattr_t shared;
    pthread_barrierattr_init(&shared), pthread_barrierattr_setpshared(&shared, PTHREAD_PROCESS_SHARED);
    pthread_barrier_init(&truth->ready, &shared, WORKERS);
    for (int worker = 0; worker < WORKERS; worker++) {
        if (fork()) continue;
        int fd = open("index.lock", O_CREAT | O_RDWR, 0644), *words = malloc(WORDS * sizeof *words);
        for (int batch = 0; batch < BATCHES; batch++) rank_words(words), probe_cache(), pthread_barrier_wait(&truth->ready), publish(fd);
        _exit(0);
    }
    while (wait(NULL) > 0) {}
    printf("{\"rank_ns\":%ld,\"wait_ns\":%ld,\"sleep_ns\":%ld,\"probes\":%ld}\n", truth->rank_ns, truth->wait_ns,
           truth->sleep_ns, truth->probes);
}
