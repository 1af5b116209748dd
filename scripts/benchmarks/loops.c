// Usage: loops KIND COUNT [THREADS]. Prints the nanoseconds that one turn of the loop took.
#define _GNU_SOURCE
#include <pthread.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>

static const char *kind;
static long count;
static volatile uint64_t sink;

static inline uint64_t counter(void) {
#ifdef __x86_64__
    return __builtin_ia32_rdtsc();
#else
    uint64_t ticks;
    __asm__ volatile("mrs %0, cntvct_el0" : "=r"(ticks));
    return ticks;
#endif
}

__attribute__((noinline, noipa)) uint64_t tiny_function(uint64_t x) { return x * 1000 + 7; }

static void *loop(void *unused) {
    pthread_mutex_t mutex = PTHREAD_MUTEX_INITIALIZER;
    pthread_cond_t nobody_waits = PTHREAD_COND_INITIALIZER;
    uint64_t x = 1;
    if (!strcmp(kind, "counter"))
        for (long i = 0; i < count; i++) x += counter() ^ counter();
    else if (!strcmp(kind, "call"))
        for (long i = 0; i < count; i++) pthread_cond_signal(&nobody_waits);
    else if (!strcmp(kind, "mutex"))
        for (long i = 0; i < count; i++) pthread_mutex_lock(&mutex), pthread_mutex_unlock(&mutex);
    else if (!strcmp(kind, "function"))
        for (long i = 0; i < count; i++) x += tiny_function(i);
    else if (!strcmp(kind, "mixed"))
        for (long i = 0; i < count; i++) {
            for (int turn = 0; turn < 100; turn++) x = (x ^ x >> 29) * 0x9e3779b97f4a7c15;
            pthread_cond_signal(&nobody_waits);
        }
    else if (!strcmp(kind, "compute"))
        for (long i = 0; i < count; i++) x = (x ^ x >> 29) * 0x9e3779b97f4a7c15;
    else
        abort();
    sink = x;
    return unused;
}

static double now(clockid_t clock) {
    struct timespec time;
    clock_gettime(clock, &time);
    return time.tv_sec * 1e9 + time.tv_nsec;
}

int main(int argc, char **argv) {
    if (argc < 3) return 2;
    kind = argv[1], count = atol(argv[2]);
    int threads = argc > 3 ? atoi(argv[3]) : 1;
    pthread_t ids[threads];
    double start = now(CLOCK_MONOTONIC);
    for (int i = 0; i < threads; i++) pthread_create(&ids[i], NULL, loop, NULL);
    for (int i = 0; i < threads; i++) pthread_join(ids[i], NULL);
    printf("%.4f\n", (now(CLOCK_MONOTONIC) - start) / count);
}
