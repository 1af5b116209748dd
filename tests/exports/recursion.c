// Recurses, allocates, and gives its argument as a name to its thread and to a file.
#include <fcntl.h>
#include <stdlib.h>
#include <sys/prctl.h>
#include <unistd.h>

static void *volatile block;
static volatile long sum;

__attribute__((noinline)) void leaf(void) {
  free(block = malloc(64));
  for (int i = 0; i < 100000; i++) sum += i;
  usleep(200);
}

__attribute__((noinline)) void descend(int depth) {
  if (depth) descend(depth - 1);
  leaf();
}

int main(int argc, char **argv) {
  prctl(PR_SET_NAME, argv[argc - 1]);
  for (int i = 0; i < 40; i++) descend(5);
  return write(open(argv[argc - 1], O_WRONLY | O_CREAT, 0644), "text", 4) != 4;
}
