// Sends jtrace's timer signal after each instruction, with stale pointers all over the unused stack.
// build: $CC -O2 -g -shared -fPIC $SRC -o $OUT -Wl,-z,now
#define _GNU_SOURCE
#include <signal.h>
#include <sys/syscall.h>
#include <ucontext.h>
#include <unistd.h>

enum { TIMER_SIGNAL = 33, TRAP_FLAG = 0x100, RED_ZONE = 128, STALE_WORDS = 128 };
static volatile int is_stepping, steps;

static void on_trap(int signal, siginfo_t *info, void *context) {
    greg_t *registers = ((ucontext_t *)context)->uc_mcontext.gregs;
    registers[REG_EFL] = is_stepping ? registers[REG_EFL] | TRAP_FLAG : registers[REG_EFL] & ~TRAP_FLAG;
    long *unused = (long *)(registers[REG_RSP] - RED_ZONE);
    for (int i = 1; i <= STALE_WORDS; i++) unused[-i] = 0x6000baad0000;
    // It stays blocked until this handler returns, so it lands on the instruction itself.
    unsigned long mask = 1ul << (TIMER_SIGNAL - 1);
    syscall(SYS_rt_sigprocmask, SIG_BLOCK, &mask, NULL, sizeof mask);
    siginfo_t tick = {.si_signo = TIMER_SIGNAL, .si_code = SI_TIMER};
    steps += syscall(SYS_rt_tgsigqueueinfo, getpid(), syscall(SYS_gettid), TIMER_SIGNAL, &tick) == 0;
}

void set_stepping(int is_on) {
    is_stepping = is_on;
    if (!is_on) return;
    struct sigaction action = {.sa_sigaction = on_trap, .sa_flags = SA_SIGINFO | SA_ONSTACK};
    sigaction(SIGTRAP, &action, NULL);
    raise(SIGTRAP);
}

int steps_taken(void) { return steps; }
