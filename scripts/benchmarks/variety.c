// Usage: variety stacks|names|files COUNT. Each of them differs from all the others.
#include <pthread.h>
#include <fcntl.h>
#include <nvToolsExt.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/prctl.h>
#include <unistd.h>

#define NOINLINE __attribute__((noinline, noipa))

static volatile int sink;

// The path is spelled by the number's bits. A call of 100 us gives its stack.
NOINLINE void descend(long number, int depth) {
    if (!depth) usleep(100);
    else if (number & 1) descend(number >> 1, depth - 1), sink++;
    else descend(number >> 1, depth - 1), sink--;
}

static void visit(const char *kind, long number) {
    char name[80];
    snprintf(name, sizeof name, "/no/such/folder/with/a/name/of/a/usual/length/frame-%ld.raw", number);
    if (!strcmp(kind, "stacks")) descend(number, 24);
    else if (!strcmp(kind, "names")) nvtxRangePushA(name), nvtxRangePop();
    else if (!strcmp(kind, "files")) open(name, O_RDONLY);
    else abort();
}

enum { THREADS = 8 };
static char **arguments;

static void *visit_share(void *first) {
    prctl(PR_SET_TIMERSLACK, 1);
    for (long number = (long)first; number < atol(arguments[2]); number += THREADS) visit(arguments[1], number);
    return NULL;
}

int main(int argc, char **argv) {
    pthread_t threads[THREADS];
    if (argc < 3) return 2;
    arguments = argv;
    for (long i = 0; i < THREADS; i++) pthread_create(&threads[i], NULL, visit_share, (void *)i);
    for (int i = 0; i < THREADS; i++) pthread_join(threads[i], NULL);
}
