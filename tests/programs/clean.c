// Nothing to fix: work spread evenly over many functions, a pool of idle workers, and a dozing watchdog.
#include <pthread.h>
#include <stdlib.h>
#include <time.h>
#include <unistd.h>

static pthread_mutex_t mutex = PTHREAD_MUTEX_INITIALIZER;
static pthread_cond_t work = PTHREAD_COND_INITIALIZER;
static int requests[2], turns;

#define STAGE(n) \
    __attribute__((noinline, noipa)) void stage##n(void) { for (volatile int i = 0; i < turns; i++) {} }
#define STAGES(F) F(0) F(1) F(2) F(3) F(4) F(5) F(6) F(7) F(8) F(9) F(10) F(11) F(12) F(13) F(14) F(15) \
    F(16) F(17) F(18) F(19) F(20) F(21) F(22) F(23) F(24) F(25) F(26) F(27) F(28) F(29) F(30) F(31)
#define CALL(n) stage##n();
STAGES(STAGE)

static void *worker(void *unused) {
    pthread_mutex_lock(&mutex);
    for (;;) pthread_cond_wait(&work, &mutex);
}

static void *listener(void *unused) {
    char request;
    return (void *)read(requests[0], &request, 1);
}

static void *watchdog(void *unused) {
    for (;;) usleep(100000);
}

int main(void) {
    pthread_t thread;
    if (pipe(requests)) return 1;
    void *(*roles[])(void *) = {worker, worker, listener, watchdog};
    for (int i = 0; i < 4; i++) pthread_create(&thread, NULL, roles[i], NULL);
    while (clock() < CLOCKS_PER_SEC) {
        // Rounds of one length could keep in step with the sampler, which would then see only a few stages.
        turns = 100000 + rand() % 400000;
        STAGES(CALL)
    }
}
