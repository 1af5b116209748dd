// A loop of 48 frames, three of which are late: frames CAUSE PACING.
// PACING is `deadline` for an absolute one, `rest` to sleep for the rest of each period, or `fixed` for a plain sleep.
// `select-rest` and `select-fixed` sleep in `select`, as Python does before 3.11.
#include <cstdlib>
#include <ctime>
#include <future>
#include <mutex>
#include <poll.h>
#include <string>
#include <sys/prctl.h>
#include <sys/select.h>
#include <thread>
#include <unistd.h>

static inline __attribute__((always_inline)) long now_ns(clockid_t clock) {
    timespec now;
    clock_gettime(clock, &now);
    return now.tv_sec * 1000000000L + now.tv_nsec;
}

#define KEPT extern "C" __attribute__((noinline, noclone)) void
#define COMPUTE(ms)                                                                                    \
    for (long end = now_ns(CLOCK_THREAD_CPUTIME_ID) + (ms) * 1000000L; now_ns(CLOCK_THREAD_CPUTIME_ID) < end;) \
        for (volatile int turn = 0; turn < 20000; turn = turn + 1) {}
#define NO_TAIL_CALL asm volatile("")

static const long PERIOD_NS = 30000000;
static std::string cause;
static std::mutex map_lock;

KEPT track(int frame) { COMPUTE(2 + frame % 3) }
KEPT relocate() { COMPUTE(80) }
KEPT await_sensor() {
    poll(nullptr, 0, 80);
    NO_TAIL_CALL;
}
KEPT load_model() { COMPUTE(80) }
KEPT save_map(std::promise<void> *has_lock) {
    map_lock.lock(), has_lock->set_value();
    usleep(80000);
    map_lock.unlock();
    NO_TAIL_CALL;
}
KEPT read_map() {
    map_lock.lock(), map_lock.unlock();
    NO_TAIL_CALL;
}
KEPT grow_cache() {
    // As many pages as take this long, whatever the machine's speed.
    for (long end = now_ns(CLOCK_THREAD_CPUTIME_ID) + 100000000; now_ns(CLOCK_THREAD_CPUTIME_ID) < end;) {
        volatile char *pages = (char *)malloc(40 << 20);
        for (int at = 0; at < 40 << 20; at += 4096) pages[at] = 1;
        free((void *)pages);
    }
}

// Every frame passes through it, so it is never the cause.
KEPT dispatch(int frame) {
    track(frame);
    if (frame % 16 != 8) return;
    if (cause == "cpu") relocate();
    if (cause == "sleep") await_sensor();
    if (cause == "faults") grow_cache();
    if (cause == "thread") std::async(std::launch::async, load_model).get();
    if (cause == "lock") {
        std::promise<void> has_lock;
        std::thread saver(save_map, &has_lock);
        has_lock.get_future().wait(), read_map(), saver.join();
    }
    NO_TAIL_CALL;
}

KEPT rest(long ns) {
    usleep(ns > 0 ? ns / 1000 : 0);
    NO_TAIL_CALL;
}

int main(int, char **argv) {
    cause = argv[1];
    const std::string pacing = argv[2];
    prctl(PR_SET_THP_DISABLE, 1, 0, 0, 0);
    long deadline = now_ns(CLOCK_MONOTONIC);
    for (int frame = 0; frame < 48; frame++) {
        long start = now_ns(CLOCK_MONOTONIC);
        dispatch(frame);
        deadline += PERIOD_NS;
        timespec until = {deadline / 1000000000, deadline % 1000000000};
        if (pacing == "deadline") clock_nanosleep(CLOCK_MONOTONIC, TIMER_ABSTIME, &until, nullptr);
        if (pacing == "rest") rest(PERIOD_NS - (now_ns(CLOCK_MONOTONIC) - start));
        if (pacing == "fixed") rest(PERIOD_NS);
        long left_ns = pacing == "select-rest" ? PERIOD_NS - (now_ns(CLOCK_MONOTONIC) - start) : PERIOD_NS;
        timeval timeout = {0, left_ns / 1000};
        if (pacing.rfind("select", 0) == 0 && left_ns > 0) select(0, nullptr, nullptr, nullptr, &timeout);
    }
}
