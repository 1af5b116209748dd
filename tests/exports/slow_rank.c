// A solver in which the rank named by the argument refines its mesh in each of 20 steps, and the others wait.
#include <mpi.h>
#include <stdio.h>
#include <stdlib.h>
#include <time.h>

static inline __attribute__((always_inline)) double seconds(clockid_t clock) {
  struct timespec now;
  clock_gettime(clock, &now);
  return now.tv_sec + now.tv_nsec / 1e9;
}

static inline __attribute__((always_inline)) double burn(double cpu_seconds) {
  volatile double sum = 0;
  for (double until = seconds(CLOCK_THREAD_CPUTIME_ID) + cpu_seconds; seconds(CLOCK_THREAD_CPUTIME_ID) < until;)
    for (int i = 0; i < 50000; i++) sum += i;
  return sum;
}

__attribute__((noinline)) double relax(void) { return burn(0.002); }
__attribute__((noinline)) double refine_mesh(void) { return burn(0.04); }

int main(int argc, char **argv) {
  int rank;
  double waited = 0;
  MPI_Init(&argc, &argv);
  MPI_Comm_rank(MPI_COMM_WORLD, &rank);
  MPI_Barrier(MPI_COMM_WORLD);
  for (int step = 0; step < 20; step++) {
    double mine = relax() + (rank == atoi(argv[1]) ? refine_mesh() : 0), all, began = seconds(CLOCK_MONOTONIC);
    MPI_Allreduce(&mine, &all, 1, MPI_DOUBLE, MPI_SUM, MPI_COMM_WORLD);
    waited += seconds(CLOCK_MONOTONIC) - began;
  }
  printf("%d %.0f\n", rank, waited * 1e9);
  return MPI_Finalize();
}
