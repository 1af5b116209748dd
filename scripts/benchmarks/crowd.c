// Usage: crowd threads|processes|libraries|calls COUNT. The threads are all alive at once.
#include <dlfcn.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/wait.h>
#include <unistd.h>

static pthread_barrier_t all_alive;

static void *meet(void *unused) {
    getppid();
    pthread_barrier_wait(&all_alive);
    return unused;
}

int main(int argc, char **argv) {
    if (argc < 3) return 2;
    int count = atoi(argv[2]);
    if (argv[1][0] == 'c') {
        while (count--) getppid();
        return 0;
    }
    pthread_t *threads = calloc(count, sizeof *threads);
    pthread_attr_t small;
    pthread_attr_init(&small);
    pthread_attr_setstacksize(&small, 256 << 10);
    pthread_barrier_init(&all_alive, NULL, count);
    for (int i = 0; i < count; i++) {
        char name[32];
        snprintf(name, sizeof name, "./plugin%d.so", i);
        if (argv[1][0] == 't' && pthread_create(&threads[i], &small, meet, NULL)) return 1;
        if (argv[1][0] == 'p' && (fork() ? wait(NULL) < 0 : (getppid(), _exit(0), 0))) return 1;
        if (argv[1][0] == 'l' && !dlopen(name, RTLD_NOW)) return 1;
    }
    for (int i = 0; i < count && argv[1][0] == 't'; i++) pthread_join(threads[i], NULL);
}
