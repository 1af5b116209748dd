// Opens a library in the middle of more address space than a jump reaches across, twice, as a Jetson's loader puts
// libcuda between large neighbours.
// build: $CC -O2 -g -shared -fPIC -DLIBRARY $SRC -o libcrowded.so -Wl,-z,max-page-size=0x1000,-Tdata=0x40000
// build: $CC -O2 -g $SRC -o $OUT -ldl
#define _GNU_SOURCE
#include <dlfcn.h>
#include <stdio.h>
#include <sys/mman.h>

#ifdef LIBRARY
volatile int total;
__attribute__((noinline)) int work(int amount) { return total += amount; }
#else
static char *reserve(size_t bytes) {
  return mmap(NULL, bytes, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
}

// Takes every free page within reach that the kernel would give out before those far below.
static void fill_down_to(char *lowest) {
  for (size_t bytes = 1L << 30; bytes >= 4096; bytes /= 2) {
    char *piece;
    while ((piece = reserve(bytes)) >= lowest && piece != MAP_FAILED) continue;
    munmap(piece, bytes);
  }
}

int main(void) {
  // A first look tells how much room it needs, since its variable is in its last page.
  void *first = dlopen("./libcrowded.so", RTLD_NOW);
  Dl_info variable;
  dladdr(dlsym(first, "total"), &variable);
  const size_t side = 3L << 30, room = (((char *)variable.dli_saddr - (char *)variable.dli_fbase) | 4095) + 1;
  dlclose(first);
  char *middle = reserve(2 * side) + side;
  fill_down_to(middle - side);
  munmap(middle, room);
  for (int round = 0; round < 2; round++) {
    void *library = dlopen("./libcrowded.so", RTLD_NOW);
    int (*work)(int) = dlsym(library, "work");
    for (int call = 0; call < 50; call++) work(call);
    printf("%d %d\n", work(0), (char *)work > middle && (char *)work < middle + room);
    dlclose(library);
  }
}
#endif
