// Does what is hard on a tracer, then makes 100,000 calls to getppid: mishaps WHAT [NUMBER].
#define _GNU_SOURCE
#include <fcntl.h>
#include <linux/filter.h>
#include <linux/seccomp.h>
#include <pthread.h>
#include <sched.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <unistd.h>

#define MUST(holds) if (!(holds)) perror(#holds), exit(1)
#define ALLOW(name) BPF_JUMP(BPF_JMP | BPF_JEQ, SYS_##name, 0, 1), BPF_STMT(BPF_RET, SECCOMP_RET_ALLOW)
enum { NOT_PERMITTED = 77 };

static pthread_barrier_t all_there;

static void *call_once(void *waits) {
    getuid();
    if (waits) pthread_barrier_wait(&all_there);
    return NULL;
}

static void start_threads(long count, int together) {
    pthread_t *threads = calloc(count, sizeof *threads);
    pthread_attr_t small;
    pthread_attr_init(&small), pthread_attr_setstacksize(&small, 1 << 17);
    pthread_barrier_init(&all_there, NULL, count);
    for (long i = 0; i < count; i++) MUST(!pthread_create(&threads[i], &small, call_once, together ? threads : NULL));
    for (long i = 0; i < count; i++) pthread_join(threads[i], NULL);
}

static void start_processes(long count) {
    for (long i = 0; i < count; i++) {
        if (!fork()) call_once(NULL), _exit(0);
        wait(NULL);
    }
}

// Writes random words over the places where the tracer's memory has been written, and over its start.
static void scribble(unsigned seed) {
    char line[400];
    unsigned long start, end;
    FILE *maps = fopen("/proc/self/maps", "r");
    srandom(seed);
    while (fgets(line, sizeof line, maps)) {
        if (!strstr(line, "SYSV") || sscanf(line, "%lx-%lx", &start, &end) != 2) continue;
        unsigned long *words = (unsigned long *)start, count = (end - start) / 8;
        if (count < 100000 && seed % 4) continue;
        for (int round = 0; round < 200; round++) {
            for (int i = 0; i < 300; i++) close(-1), access("/", R_OK);
            for (int i = 0; i < 300; i++) {
                unsigned long *word = &words[random() % (i ? (count < 70000 ? count : 70000) : 600)];
                *word = random() % 2 ? *word ^ 1ul << random() % 64 : (unsigned long)random() << random() % 40;
            }
        }
    }
}

// Gives the pointer a tag in its top byte, where the kernel accepts that.
static void *tagged(void *pointer) {
    enum { SET_TAGGED_ADDRESS_CONTROL = 55, ENABLE = 1 };
    if (prctl(SET_TAGGED_ADDRESS_CONTROL, ENABLE, 0, 0, 0)) return pointer;
    return (void *)((unsigned long)pointer | 0x2aUL << 56);
}

static void confine(void) {
    struct sock_filter rules[] = {
        BPF_STMT(BPF_LD | BPF_W | BPF_ABS, 0), ALLOW(write), ALLOW(getppid), ALLOW(clock_nanosleep), ALLOW(nanosleep),
        ALLOW(exit_group), BPF_STMT(BPF_RET, SECCOMP_RET_TRAP),
    };
    struct sock_fprog filter = {sizeof rules / sizeof *rules, tagged(rules)};
    MUST(!prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0) && !syscall(SYS_seccomp, SECCOMP_SET_MODE_FILTER, 0, tagged(&filter)));
    for (volatile long i = 0; i < 30000000; i++) continue;
    usleep(20000);
}

// Counts its own calls in a file, until it is killed.
static void count_until_killed(void) {
    int fd = open("count", O_CREAT | O_RDWR, 0644);
    MUST(!ftruncate(fd, 8));
    volatile long *count = mmap(NULL, 8, PROT_READ | PROT_WRITE, MAP_SHARED, fd, 0);
    printf("%d\n", getpid()), fflush(stdout);
    for (;;) getppid(), ++*count;
}

int main(int argc, char **argv) {
    const char *what = argv[1];
    long number = argc > 2 ? atol(argv[2]) : 0;
    if (!strcmp(what, "threads")) {
        start_threads(number, 1);
    } else if (!strcmp(what, "processes")) {
        start_processes(number);
    } else if (!strcmp(what, "scribble")) {
        scribble(number);
    } else if (!strcmp(what, "seccomp")) {
        confine();
    } else if (!strcmp(what, "wild_filter")) {
        struct sock_fprog filters[] = {{1, (void *)4096}, {0, (void *)filters}};
        MUST(!prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0));
        MUST(prctl(PR_SET_SECCOMP, SECCOMP_MODE_FILTER, 4096) && prctl(PR_SET_SECCOMP, SECCOMP_MODE_FILTER, filters));
        MUST(syscall(SYS_seccomp, SECCOMP_SET_MODE_FILTER, 0, &filters[1]));
        start_threads(3, 0);
    } else if (!strcmp(what, "strict")) {
        if (prctl(PR_SET_SECCOMP, SECCOMP_MODE_STRICT)) return NOT_PERMITTED;
        syscall(SYS_exit, write(1, "done\n", 5) != 5);
    } else if (!strcmp(what, "count")) {
        count_until_killed();
    } else if (!strcmp(what, "signal_parent")) {
        kill(getppid(), number);
    } else if (!strcmp(what, "mlockall")) {
        if (mlockall(MCL_CURRENT | MCL_FUTURE)) return NOT_PERMITTED;
        start_threads(12, 1);
    } else if (!strcmp(what, "namespaces") || !strcmp(what, "chroot")) {
        int others = *what == 'n' ? CLONE_NEWPID | CLONE_NEWIPC | CLONE_NEWNS | CLONE_NEWNET : 0;
        if (unshare(CLONE_NEWUSER | others)) return NOT_PERMITTED;
        if (!others) MUST(!chroot("."));
        if (fork()) return wait(NULL), 0;
        start_threads(3, 0);
    } else if (!strcmp(what, "setuid")) {
        MUST(!setuid(65534));
        start_threads(40, 1);
    }
    for (int i = 0; i < 100000; i++) getppid();
    return write(1, "done\n", 5) != 5;
}
