// A library with two routines in assembly, which have no type, size or unwind entry. They get the same CPU time.
// build: $CC -O2 -shared -fPIC -DLIBRARY $SRC -o libroutines.so
// build: $CC -O2 -g $SRC -o $OUT -L. -lroutines -Wl,-rpath,$DIR
#include <time.h>

#ifdef LIBRARY
#ifdef __x86_64__
#define ROUTINE(name) ".p2align 4; " #name ": push %rbx; 1: dec %rdi; jnz 1b; pop %rbx; ret;"
#else
#define ROUTINE(name) ".p2align 4; " #name ": 1: subs x0, x0, 1; b.ne 1b; ret;"
#endif
__asm__(".pushsection .text;" ROUTINE(add_rows) ROUTINE(add_columns) ".popsection");
__attribute__((visibility("hidden"))) void add_rows(long), add_columns(long);

void filter_image(void) {
    while (clock() < CLOCKS_PER_SEC / 4) add_rows(1000000);
    while (clock() < CLOCKS_PER_SEC / 2) add_columns(1000000);
}
#else
void filter_image(void);
int main(void) { return filter_image(), 0; }
#endif
