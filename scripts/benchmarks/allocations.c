// Usage: allocations PAIRS. Prints the nanoseconds that a malloc and its free take, with 1,000 small blocks live.
#include <stdio.h>
#include <stdlib.h>
#include <time.h>

static double now_ns(void) {
  struct timespec time;
  clock_gettime(CLOCK_MONOTONIC, &time);
  return time.tv_sec * 1e9 + time.tv_nsec;
}

int main(int count, char **arguments) {
  static void *volatile blocks[1000];
  long pairs = atol(arguments[1]);
  double start = now_ns();
  for (long pair = 0; pair < pairs; pair++) {
    free(blocks[pair % 1000]);
    blocks[pair % 1000] = malloc(16 + pair % 8 * 16);
  }
  printf("%f\n", (now_ns() - start) / pairs);
}
