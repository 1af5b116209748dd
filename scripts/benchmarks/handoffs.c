// Two threads hand a turn back and forth: handoffs WAITS. It prints its own wall time in seconds.
#include <pthread.h>
#include <semaphore.h>
#include <stdio.h>
#include <stdlib.h>
#include <time.h>

static sem_t ping, pong;
static long turns;

static double now(void) {
    struct timespec time;
    clock_gettime(CLOCK_MONOTONIC, &time);
    return time.tv_sec + time.tv_nsec / 1e9;
}

static void *answer(void *unused) {
    for (long turn = 0; turn < turns; turn++) sem_wait(&ping), sem_post(&pong);
    return unused;
}

int main(int argc, char **argv) {
    double start = now();
    pthread_t thread;
    turns = argc > 1 ? atol(argv[1]) / 2 : 0;
    sem_init(&ping, 0, 0), sem_init(&pong, 0, 0);
    pthread_create(&thread, NULL, answer, NULL);
    for (long turn = 0; turn < turns; turn++) sem_post(&ping), sem_wait(&pong);
    pthread_join(thread, NULL);
    printf("%f\n", now() - start);
}
