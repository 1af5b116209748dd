// With LD_BIND_NOT=1, most of its time goes to the dynamic linker, which looks `labs` up at every call.
// build: $CC -O2 -g -fno-builtin -fno-optimize-sibling-calls -Wl,-z,lazy $SRC -o $OUT
#include <stdlib.h>
#include <time.h>

// Its own work gives it samples even where none from inside the dynamic linker reaches it.
static __attribute__((noinline, noipa)) long bind_again(long number) {
    for (int step = 0; step < 100; step++) __asm__ volatile("" : "+r"(number));
    return labs(number);
}

int main(void) {
    while (clock() < CLOCKS_PER_SEC * 2 / 3)
        for (long turn = 0; turn < 1000; turn++) bind_again(turn);
    return 0;
}
