// Usage: stopwatch COMMAND... Runs the command, and writes how long it took to seconds.txt.
#include <stdio.h>
#include <sys/wait.h>
#include <time.h>
#include <unistd.h>

static double now(void) {
    struct timespec time;
    clock_gettime(CLOCK_MONOTONIC, &time);
    return time.tv_sec + time.tv_nsec / 1e9;
}

int main(int argc, char **argv) {
    int status;
    double began = now();
    if (argc < 2) return 2;
    if (!fork()) execvp(argv[1], argv + 1), _exit(127);
    wait(&status);
    double seconds = now() - began;
    fprintf(fopen("seconds.txt", "w"), "%f\n", seconds);
    return status != 0;
}
