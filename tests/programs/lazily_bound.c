// With LD_BIND_NOT=1, nearly all of its time goes to the dynamic linker, which looks `labs` up at every call.
// build: $CC -O2 -g -fno-builtin -fno-optimize-sibling-calls -Wl,-z,lazy $SRC -o $OUT
#include <stdlib.h>
#include <time.h>

static __attribute__((noinline, noipa)) long bind_again(long number) { return labs(number); }

int main(void) {
    while (clock() < CLOCKS_PER_SEC * 2 / 3)
        for (long turn = 0; turn < 1000; turn++) bind_again(turn);
    return 0;
}
