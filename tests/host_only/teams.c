// build: $CC -O2 -g -fopenmp ${FLAGS:-} $SRC -o $OUT
// An OpenMP program with a serial part and an unbalanced loop. FREE=histogram takes out the first, and FREE=balance
// divides the loop evenly.
#include <stdlib.h>
#include <string.h>
#include <time.h>

#ifndef FRAMES
#define FRAMES 80
#define HEAVY_ROW_MS 1.5
#endif

static inline __attribute__((always_inline)) double cpu_ms(void) {
    struct timespec now;
    clock_gettime(CLOCK_THREAD_CPUTIME_ID, &now);
    return now.tv_sec * 1e3 + now.tv_nsec / 1e6;
}

#define COMPUTE(ms) \
    for (double end = cpu_ms() + (ms); cpu_ms() < end;) \
        for (volatile int turn = 0; turn < 20000; turn++) {}

__attribute__((noinline)) void histogram(void) { COMPUTE(8) }
__attribute__((noinline)) void filter_row(int row) { COMPUTE(row < 4 ? HEAVY_ROW_MS : 0.1) }

int main(void) {
    const char *fix = getenv("FREE") ? getenv("FREE") : "";
    int chunk = strcmp(fix, "balance") ? 4 : 1;
    for (int frame = 0; frame < FRAMES; frame++) {
        if (strcmp(fix, "histogram")) histogram();
#pragma omp parallel for schedule(static, chunk) num_threads(2)
        for (int row = 0; row < 8; row++) filter_row(row);
    }
}
