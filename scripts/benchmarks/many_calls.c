// Makes as many calls as its argument says: three kinds, from 64 stacks.
#include <fcntl.h>
#include <stdlib.h>
#include <unistd.h>

static int file;
static volatile int sink;

static int calls(void) {
  for (int i = 0; i < 33; i++) sink = getuid(), sink = lseek(file, 0, SEEK_SET), sink = getppid();
  return getuid();
}

static int right(unsigned path, int depth);

__attribute__((noinline)) static int left(unsigned path, int depth) {
  return 1 + (depth ? (path & 1 ? left : right)(path >> 1, depth - 1) : calls());
}

__attribute__((noinline)) static int right(unsigned path, int depth) {
  return 2 + (depth ? (path & 1 ? left : right)(path >> 1, depth - 1) : calls());
}

int main(int argc, char **argv) {
  file = open("/dev/null", O_RDONLY);
  for (long round = 0, rounds = atol(argv[argc - 1]) / 100; round < rounds; round++) sink = left(round, 6);
}
