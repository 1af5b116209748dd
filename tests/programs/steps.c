// Usage: steps KIND. Prints the instructions that one turn of a loop runs in user mode, by stepping through it.
#include <pthread.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/ptrace.h>
#include <sys/wait.h>
#include <unistd.h>

enum { TURNS = 50 };

static volatile long sink;

__attribute__((noinline, noipa)) long tiny_function(long x) { return x * 1000 + 7; }

__attribute__((noinline, noipa)) static void loop(int is_libc, int turns) {
    static pthread_cond_t nobody_waits = PTHREAD_COND_INITIALIZER;
    if (is_libc)
        for (int i = 0; i < turns; i++) pthread_cond_signal(&nobody_waits);
    else
        for (int i = 0; i < turns; i++) sink = tiny_function(i);
}

// Steps the child until it next stops itself.
static long steps_to_stop(pid_t child) {
    for (long steps = 0;; steps++) {
        int status;
        if (ptrace(PTRACE_SINGLESTEP, child, 0, 0) || waitpid(child, &status, 0) < 0 || !WIFSTOPPED(status)) {
            perror("cannot step");
            exit(1);
        }
        if (WSTOPSIG(status) == SIGSTOP) return steps;
    }
}

int main(int argc, char **argv) {
    if (argc != 2) return 2;
    int is_libc = !strcmp(argv[1], "call");
    pid_t child = fork();
    if (!child) {
        if (ptrace(PTRACE_TRACEME, 0, 0, 0)) _exit(1);
        // The first round binds the symbols. The next two differ by TURNS turns and nothing else.
        for (int round = 1; round <= 3; round++) loop(is_libc, round * TURNS), raise(SIGSTOP);
        _exit(0);
    }
    waitpid(child, NULL, 0);
    long fewer = steps_to_stop(child), more = steps_to_stop(child);
    ptrace(PTRACE_DETACH, child, 0, 0);
    waitpid(child, NULL, 0);
    printf("%.2f\n", (double)(more - fewer) / TURNS);
}
