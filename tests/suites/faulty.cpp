// A data race and a leak, for a sanitizer to find, beside a correctly locked sum.
#include <cstdio>
#include <mutex>
#include <thread>

static std::mutex guard;
static long sum;
static volatile long unguarded;

void add() {
    unguarded = 1;
    for (int i = 0; i < 200000; i++) {
        std::lock_guard<std::mutex> held(guard);
        sum++;
    }
    static thread_local int *volatile leaked;
    leaked = new int[100], leaked = nullptr;
}

int main() {
    std::thread first(add), second(add);
    first.join(), second.join();
    printf("sum %ld\n", sum), fflush(stdout);
}
