// Makes many calls of one kind that could wake a thread, with nobody waiting: wakes KIND CALLS. It prints ns a call.
#include <linux/futex.h>
#include <pthread.h>
#include <semaphore.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/syscall.h>
#include <time.h>
#include <unistd.h>

static double now_ns(void) {
    struct timespec time;
    clock_gettime(CLOCK_MONOTONIC, &time);
    return time.tv_sec * 1e9 + time.tv_nsec;
}

int main(int argc, char **argv) {
    static pthread_cond_t condition = PTHREAD_COND_INITIALIZER;
    static sem_t semaphore;
    static int word, ends[2];
    if (argc != 3 || pipe(ends) || sem_init(&semaphore, 0, 0)) return 2;
    long calls = atol(argv[2]);
    double start = now_ns();
    if (!strcmp(argv[1], "condition"))
        for (long call = 0; call < calls; call++) pthread_cond_signal(&condition);
    if (!strcmp(argv[1], "semaphore"))
        for (long call = 0; call < calls; call += 2) sem_post(&semaphore), sem_wait(&semaphore);
    if (!strcmp(argv[1], "futex"))
        for (long call = 0; call < calls; call++) syscall(SYS_futex, &word, FUTEX_WAKE_PRIVATE, 1);
    if (!strcmp(argv[1], "pipe"))
        for (long call = 0; call < calls; call += 2)
            if (write(ends[1], &word, 1) != read(ends[0], &word, 1)) return 1;
    printf("%f\n", (now_ns() - start) / calls);
}
