// An allocator in the program itself. It cuts its blocks from small mappings, and the compiler knows which registers
// its `free` leaves alone.
#include <stdio.h>
#include <string.h>
#include <sys/mman.h>

#define NOT_INLINED __attribute__((noinline))
enum { HEADER = 16, ARENA = 32 << 10, BLOCKS = 24000, BLOCK = 1000 };

static char *next, *end;
static volatile long frees;

NOT_INLINED static char *cut_from_new_arena(size_t bytes) {
  size_t length = bytes > ARENA ? bytes : ARENA;
  next = mmap(NULL, length, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  end = next + length;
  return (next += bytes) - bytes;
}

NOT_INLINED void *malloc(size_t bytes) {
  size_t whole = (bytes + 2 * HEADER - 1) & -HEADER;
  char *block = (size_t)(end - next) >= whole ? (next += whole) - whole : cut_from_new_arena(whole);
  *(size_t *)block = bytes;
  return block + HEADER;
}

NOT_INLINED void free(void *block) { frees += block != NULL; }

NOT_INLINED void *calloc(size_t count, size_t bytes) {
  void *(*volatile allocate)(size_t) = malloc;
  return allocate(count * bytes);
}

NOT_INLINED void *realloc(void *old, size_t bytes) {
  void *block = malloc(bytes);
  if (!old) return block;
  size_t old_bytes = ((size_t *)old)[-2];
  memcpy(block, old, old_bytes < bytes ? old_bytes : bytes);
  free(old);
  return block;
}

static void *volatile blocks[BLOCKS];

NOT_INLINED void keep(void) {
  for (int index = 0; index < BLOCKS; index++) blocks[index] = calloc(1, BLOCK);
}

NOT_INLINED void borrow(void) {
  for (int index = 0; index < BLOCKS; index++) blocks[index] = malloc(BLOCK);
}

// It keeps all of these in registers that a call would usually change.
NOT_INLINED double give_back(long a, long b, long c, long d, long e, long f, double x) {
  for (int index = 0; index < BLOCKS; index++) {
    free(blocks[index]);
    a += b ^ index, b += c, c ^= d + a, d += e, e ^= f + b, f += a;
    x = x * 0.5 + index;
  }
  return x + ((a ^ b ^ c ^ d ^ e ^ f) & 0xffff);
}

int main(int count, char **arguments) {
  keep();
  borrow();
  printf("%f\n", give_back(count, count + 1, count + 2, count + 3, count + 4, count + 5, count));
}
