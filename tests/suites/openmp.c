// Loops, tasks and a critical section, on more threads than processors.
#include <stdio.h>

static long fibonacci(int n) {
    long a, b;
    if (n < 2) return n;
#pragma omp task shared(a) if (n > 15)
    a = fibonacci(n - 1);
    b = fibonacci(n - 2);
#pragma omp taskwait
    return a + b;
}

int main(void) {
    long sum = 0, turns = 0;
#pragma omp parallel num_threads(6)
    {
#pragma omp for schedule(dynamic, 10000) reduction(+ : sum)
        for (long i = 0; i < 100000000; i++) sum += i * i % 7;
#pragma omp critical
        turns++;
#pragma omp single
        printf("%ld\n", fibonacci(27));
    }
    printf("%ld %ld\n", sum, turns);
}
