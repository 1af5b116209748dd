// Functions for -f whose calls end in every way. Each `leaves_*` takes 50 ms; each pause after it, 200 ms.
#include <chrono>
#include <csetjmp>
#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <pthread.h>
#include <unistd.h>
#include <vector>

#define CHOSEN __attribute__((noinline, noipa))

static jmp_buf back;
static std::chrono::steady_clock::time_point called_at;

// Notes in the file `own_times` how long the call took.
static void pause_after(const char *function) {
    std::chrono::nanoseconds taken = std::chrono::steady_clock::now() - called_at;
    usleep(200000);
    FILE *file = fopen("own_times", "a");
    fprintf(file, "%s %lld\n", function, (long long)taken.count());
    fclose(file);
    called_at = std::chrono::steady_clock::now();
}

CHOSEN void leaves_by_exception() { usleep(50000), throw 1; }
CHOSEN void leaves_by_longjmp() { usleep(50000), longjmp(back, 1); }
CHOSEN void leaves_by_tail_call() { usleep(50000); }
CHOSEN void *leaves_by_thread_exit(void *) { usleep(50000), pthread_exit(nullptr); }

namespace maths {
CHOSEN long double extended(long double x) { return x * 1.000000001L; }
CHOSEN double overloaded(double a, double b, double c, double d, double e, double f, double g, double h) {
    return a + 2 * b + 3 * c + 4 * d + 5 * e + 6 * f + 7 * g + 8 * h;
}
CHOSEN int overloaded(int x) { return x + 1; }
static CHOSEN int fibonacci(int n) {
    if (n < 2) return n;
    int sum = fibonacci(n - 1) + fibonacci(n - 2);
    __asm__ volatile("" : "+r"(sum));
    return sum;
}
static inline __attribute__((always_inline)) int vanished(int x) { return x * rand(); }
}

#ifdef __x86_64__
typedef double Wide __attribute__((vector_size(32)));
#define WIDE __attribute__((target("avx")))
static bool has_wide() { return __builtin_cpu_supports("avx"); }
#else
typedef double Wide __attribute__((vector_size(16)));
#define WIDE
static bool has_wide() { return true; }
#endif
WIDE CHOSEN Wide wide_square(Wide x) { return x * x; }
WIDE static void use_wide() {
    Wide x = (Wide){} + 1.00001;
    for (int i = 0; i < 20; i++) x = wide_square(x);
    printf("%a\n", x[sizeof x / 8 - 1]);
}

CHOSEN void allocate_blocks() {
    for (int i = 0; i < 1000; i++) {
        void *volatile block = calloc(10, 100);
        free(block);
    }
}

int main(int argc, char **argv) {
    if (!strcmp(argv[1], "leave")) {
        called_at = std::chrono::steady_clock::now();
        try { leaves_by_exception(); } catch (int) { pause_after("leaves_by_exception"); }
        if (!setjmp(back)) leaves_by_longjmp();
        pause_after("leaves_by_longjmp");
        leaves_by_tail_call();
        pause_after("leaves_by_tail_call");
        pthread_t thread;
        pthread_create(&thread, nullptr, leaves_by_thread_exit, nullptr);
        pthread_join(thread, nullptr);
        pause_after("leaves_by_thread_exit");
    } else if (!strcmp(argv[1], "maths")) {
        long double x = 1;
        double y = 0;
        for (int i = 0; i < 100000; i++) x = maths::extended(x), y = maths::overloaded(y / 3, 1, 2, 3, 4, 5, 6, i);
        printf("%La %a %d %d\n", x, y, maths::overloaded(maths::vanished(argc)), maths::fibonacci(20));
        if (has_wide()) use_wide();
    } else {
        allocate_blocks();
    }
}
