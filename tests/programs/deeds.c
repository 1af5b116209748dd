// Does one small thing with known counts: deeds WHAT [ARGUMENT].
#define _GNU_SOURCE
#include <fcntl.h>
#include <pthread.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <sys/prctl.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <time.h>
#include <unistd.h>

#define NOINLINE __attribute__((noinline, noipa))

// The file `ready` holds the pid.
static void ready(void) {
    int file = open("ready", O_CREAT | O_WRONLY, 0644);
    dprintf(file, "%d", getpid());
    close(file);
}

static volatile sig_atomic_t received;
static void count_signal(int number) { received++; }

static pthread_mutex_t first = PTHREAD_MUTEX_INITIALIZER, second = PTHREAD_MUTEX_INITIALIZER;
static pthread_barrier_t both_hold;

NOINLINE void take_both(pthread_mutex_t *one, pthread_mutex_t *other) {
    pthread_mutex_lock(one);
    pthread_barrier_wait(&both_hold);
    ready();
    pthread_mutex_lock(other);
    abort();
}

NOINLINE void *backwards(void *unused) {
    take_both(&second, &first);
    return unused;
}

NOINLINE void hold_file(int told) {
    int fd = open("locked", O_CREAT | O_RDWR, 0644);
    if (flock(fd, LOCK_EX) || write(told, "", 1) != 1 || usleep(300000)) abort();
}

NOINLINE void want_file(void) {
    if (flock(open("locked", O_RDWR), LOCK_EX)) abort();
}

static pthread_rwlock_t table_lock = PTHREAD_RWLOCK_INITIALIZER;

NOINLINE void *read_table(void *unused) {
    pthread_rwlock_rdlock(&table_lock);
    pthread_rwlock_unlock(&table_lock);
    return unused;
}

NOINLINE void write_table(void) {
    pthread_t reader;
    pthread_rwlock_wrlock(&table_lock);
    pthread_create(&reader, NULL, read_table, NULL);
    usleep(300000);
    pthread_rwlock_unlock(&table_lock);
    pthread_join(reader, NULL);
}

NOINLINE void follow_files(void) {
    char text[100] = {0};
    if (mkdir("inner", 0755) || chdir("inner")) abort();
    int fd = open("data", O_CREAT | O_RDWR, 0644), copy = fcntl(dup(fd), F_DUPFD, 50);
    if (write(fd, text, 10) != 10 || close(fd) || write(copy, text, 20) != 20) abort();
    if (!fork()) _exit(write(copy, text, 30) != 30);
    wait(NULL);
    FILE *stream = fopen("./data", "r");
    if (fread(text, 4, 25, stream) != 15) abort();
    for (int i = 0; i < 3; i++) openat(open("..", O_RDONLY), "missing", O_RDONLY);
}

NOINLINE void churn(volatile char *buffer) {
    while (clock() < CLOCKS_PER_SEC / 2)
        for (int i = 0; i < 3000000; i++) buffer[i % 64]++;
}

NOINLINE int with_large_frame(int naps) {
    volatile char buffer[1 << 20];
    for (int i = 0; i < naps; i++) usleep(10000);
    churn(buffer);
    return buffer[0] & 0;
}

NOINLINE void write_bytes(FILE *stream, long times) {
    const char *volatile text = "yes";
    for (long i = 0; i < times; i++) putc('x', stream), fwrite("abcdef", 2, 3, stream), fputs(text, stream);
}

// The second and third stream get the first one's address and descriptor.
NOINLINE void use_buffers(void) {
    const char *names[] = {"first", "second", "third"};
    for (int i = 0; i < 3; i++) {
        FILE *stream = fopen(names[i], "w");
        write_bytes(stream, 10001 * (i + 1));
        fclose(stream);
    }
    FILE *stream = fopen("first", "r");
    while (getc(stream) != EOF) continue;
    char items[10];
    for (stream = fopen("second", "r"); fread(items, 2, 5, stream);) continue;
    if (!fork()) write_bytes(fopen("forked", "w"), 777), raise(SIGKILL);
    wait(NULL);
}

// As at a process's death, its memory can no longer be read while its threads still exist.
static void *hide_when_told(void *unused) {
    while (access("hide", F_OK)) usleep(5000);
    prctl(PR_SET_DUMPABLE, 0);
    return unused;
}

int main(int argc, char **argv) {
    const char *what = argv[1];
    long number = argc > 2 ? atol(argv[2]) : 0;
    if (!strcmp(what, "streams")) {
        fputs_unlocked(what, stdout);
        fflush(stdout), fflush(stderr), fclose(stdout), fclose(stderr);
    } else if (!strcmp(what, "die")) {
        for (int i = 0; i < 100; i++) getppid();
        raise(number);
    } else if (!strcmp(what, "hang")) {
        ready();
        pause();
    } else if (!strcmp(what, "signals")) {
        signal(number, count_signal);
        ready();
        while (!received) usleep(1000);
        for (int i = 0; i < 30; i++) usleep(10000);
        printf("%d\n", received);
    } else if (!strcmp(what, "phases")) {
        getuid(), usleep(1500000), getgid(), usleep(1500000), getppid();
    } else if (!strcmp(what, "syscall")) {
        syscall(SYS_getppid), syscall(SYS_close, -1), syscall(999);
    } else if (!strcmp(what, "nap")) {
        for (int i = 0; i < 3; i++) {
            struct timespec before, after;
            clock_gettime(CLOCK_MONOTONIC, &before);
            usleep(250000);
            clock_gettime(CLOCK_MONOTONIC, &after);
            printf("%.0f\n", (after.tv_sec - before.tv_sec) * 1e9 + (after.tv_nsec - before.tv_nsec));
        }
    } else if (!strcmp(what, "loop")) {
        for (long i = 0; i < number; i++) putc('x', stdout), getppid();
    } else if (!strcmp(what, "deadlock")) {
        pthread_t other;
        pthread_barrier_init(&both_hold, NULL, 2);
        pthread_create(&other, NULL, hide_when_told, NULL);
        pthread_create(&other, NULL, backwards, NULL);
        take_both(&first, &second);
    } else if (!strcmp(what, "flock")) {
        int told[2];
        if (pipe(told)) abort();
        if (!fork()) hold_file(told[1]), _exit(0);
        if (read(told[0], &number, 1) != 1) abort();
        want_file();
        wait(NULL);
    } else if (!strcmp(what, "rwlock")) {
        write_table();
    } else if (!strcmp(what, "rwlock_flood")) {
        pthread_rwlock_t inner = PTHREAD_RWLOCK_INITIALIZER;
        for (long i = 0; i < number; i++) {
            pthread_rwlock_wrlock(&table_lock);
            for (int depth = 0; depth < i % 8; depth++) pthread_rwlock_rdlock(&inner);
            for (int depth = 0; depth < i % 8; depth++) pthread_rwlock_unlock(&inner);
            pthread_rwlock_unlock(&table_lock);
        }
        write_table();
    } else if (!strcmp(what, "large")) {
        if (with_large_frame(number)) abort();
    } else if (!strcmp(what, "buffers")) {
        use_buffers();
    } else if (!strcmp(what, "files")) {
        follow_files();
    } else {
        return 2;
    }
    return 0;
}
