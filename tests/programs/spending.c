// Spends time in one awkward way, and prints how much by its own clocks: spending SCENE.
// A second number is the user time that the kernel's tick found in it.
#define _GNU_SOURCE
#include <pthread.h>
#include <sched.h>
#include <setjmp.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <sys/time.h>
#include <sys/wait.h>
#include <time.h>
#include <unistd.h>

#define NOINLINE __attribute__((noinline, noipa))
#define MS 1000000L
// The calling thread's user time, as the kernel encodes CPU clocks. It moves only at ticks.
#define CLOCK_BY_TICK (-3)

// Shared with children.
static _Atomic long *spent_ns, *by_tick_ns;
static volatile long sink;

static inline __attribute__((always_inline)) long now(clockid_t clock) {
    struct timespec time;
    clock_gettime(clock, &time);
    return time.tv_sec * 1000 * MS + time.tv_nsec;
}

// Runs a statement until it has used this much CPU time.
#define SPEND(ns, statement)                                               \
    do {                                                                   \
        long began_by_tick = now(CLOCK_BY_TICK);                           \
        long began = now(CLOCK_THREAD_CPUTIME_ID), used;                   \
        do {                                                               \
            statement;                                                     \
        } while ((used = now(CLOCK_THREAD_CPUTIME_ID) - began) < (ns));    \
        *spent_ns += used;                                                 \
        *by_tick_ns += now(CLOCK_BY_TICK) - began_by_tick;                 \
    } while (0)
#define COMPUTE(ns) SPEND(ns, for (volatile int turn = 0; turn < 60000; turn++))

NOINLINE void *brief_job(void *unused) {
    COMPUTE(3 * MS);
    return unused;
}

static void short_threads(void) {
    for (int i = 0; i < 400; i++) {
        pthread_t thread;
        pthread_create(&thread, NULL, brief_job, NULL);
        pthread_join(thread, NULL);
    }
}

static void short_children(void) {
    for (int i = 0; i < 400; i++) {
        if (!fork()) brief_job(NULL), _exit(0);
        wait(NULL);
    }
}

NOINLINE void touch_pages(char *pages, long bytes) {
    long began = now(CLOCK_THREAD_CPUTIME_ID);
    for (long at = 0; at < bytes; at += 4096) pages[at] = 1;
    *spent_ns += now(CLOCK_THREAD_CPUTIME_ID) - began;
}

static void page_faults(void) {
    long bytes = 64 << 20;
    while (*spent_ns < 1000 * MS) {
        char *pages = mmap(NULL, bytes, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
        madvise(pages, bytes, MADV_NOHUGEPAGE);
        touch_pages(pages, bytes);
        munmap(pages, bytes);
    }
}

NOINLINE void *rival(void *unused) {
    COMPUTE(400 * MS);
    return unused;
}

static void queueing(void) {
    cpu_set_t one;
    CPU_ZERO(&one);
    CPU_SET(sched_getcpu(), &one);
    sched_setaffinity(0, sizeof one, &one);
    pthread_t threads[3];
    for (int i = 0; i < 3; i++) pthread_create(&threads[i], NULL, rival, NULL);
    for (int i = 0; i < 3; i++) pthread_join(threads[i], NULL);
}

NOINLINE void sleep_without_libc(void) {
    struct timespec length = {0, 300 * MS};
    long began = now(CLOCK_MONOTONIC);
#ifdef __x86_64__
    long number = SYS_nanosleep;
    __asm__ volatile("syscall" : "+a"(number) : "D"(&length), "S"(0) : "rcx", "r11", "memory");
#else
    register long first __asm__("x0") = (long)&length, second __asm__("x1") = 0, number __asm__("x8") = SYS_nanosleep;
    __asm__ volatile("svc 0" : "+r"(first) : "r"(second), "r"(number) : "memory");
#endif
    *spent_ns += now(CLOCK_MONOTONIC) - began;
}

static void raw_sleep(void) {
    for (int i = 0; i < 4; i++) sleep_without_libc();
}

static sigjmp_buf way_out;
static void jump_out(int number) { siglongjmp(way_out, 1); }

NOINLINE void work_after_jump(void) { COMPUTE(800 * MS); }

static void jump(void) {
    signal(SIGALRM, jump_out);
    if (!sigsetjmp(way_out, 1)) ualarm(50000, 0), pause();
    work_after_jump();
}

NOINLINE void busy_handler(int number) { COMPUTE(200 * MS); }

static void handle_in_pause(int flags) {
    stack_t other = {malloc(1 << 18), 0, 1 << 18};
    sigaltstack(&other, NULL);
    sigaction(SIGALRM, &(struct sigaction){.sa_handler = busy_handler, .sa_flags = flags}, NULL);
    sigset_t alarm_only, none;
    sigemptyset(&alarm_only), sigaddset(&alarm_only, SIGALRM);
    sigprocmask(SIG_BLOCK, &alarm_only, &none);
    for (int i = 0; i < 4; i++) ualarm(20000, 0), sigsuspend(&none);
}

static void handler(void) { handle_in_pause(0); }
static void handler_on_other_stack(void) { handle_in_pause(SA_ONSTACK); }

NOINLINE ssize_t busy_writer(void *cookie, const char *bytes, size_t length) {
    COMPUTE(100 * MS);
    return length;
}

static void callback(void) {
    FILE *stream = fopencookie(NULL, "w", (cookie_io_functions_t){.write = busy_writer});
    for (int i = 0; i < 8; i++) fputs("text", stream), fflush(stream);
}

NOINLINE void format_numbers(FILE *stream) {
    SPEND(800 * MS, for (int i = 0; i < 1000; i++) fprintf(stream, "%.17g\n", i / 7.0));
}

static void formatting(void) { format_numbers(fopen("/dev/null", "w")); }

// glibc has a function of this name.
NOINLINE void start_thread(void) { COMPUTE(800 * MS); }

NOINLINE void with_huge_frame(void) {
    volatile char frame[300 << 10];
    frame[0] = 0;
    COMPUTE(2 * MS);
    sink = frame[0];
}

NOINLINE void true_caller(void) { with_huge_frame(), sink++; }
// Together they must not take as long as a tick of the kernel, or the timer could miss one of them every time.
NOINLINE void false_caller(void) { COMPUTE(MS); }

static void huge_frame(void) {
    for (int i = 0; i < 200; i++) true_caller(), false_caller();
}

NOINLINE void first_half(void) { COMPUTE(MS); }
NOINLINE void second_half(void) { COMPUTE(MS); }

// Every usual length of the kernel's tick divides its period.
static void paced_loop(void) {
    long deadline = now(CLOCK_MONOTONIC);
    for (int i = 0; i < 150; i++) {
        first_half(), second_half();
        deadline += 20 * MS;
        clock_nanosleep(CLOCK_MONOTONIC, TIMER_ABSTIME, &(struct timespec){deadline / (1000 * MS), deadline % (1000 * MS)}, NULL);
    }
}

NOINLINE void nap_until_told(void) {
    fclose(fopen("ready", "w"));
    while (access("done", F_OK)) usleep(1000);
}

int main(int argc, char **argv) {
#define SCENE(name) {#name, name}
    struct { const char *name; void (*run)(void); } scenes[] = {
        SCENE(short_threads), SCENE(short_children), SCENE(page_faults), SCENE(queueing), SCENE(raw_sleep), SCENE(jump),
        SCENE(handler), SCENE(handler_on_other_stack), SCENE(callback), SCENE(formatting), SCENE(start_thread),
        SCENE(huge_frame), SCENE(paced_loop), SCENE(nap_until_told),
    };
    spent_ns = mmap(NULL, 2 * sizeof *spent_ns, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
    by_tick_ns = spent_ns + 1;
    for (unsigned i = 0; argc > 1 && i < sizeof scenes / sizeof *scenes; i++)
        if (!strcmp(argv[1], scenes[i].name)) return scenes[i].run(), printf("%ld %ld\n", *spent_ns, *by_tick_ns), 0;
    return 2;
}
