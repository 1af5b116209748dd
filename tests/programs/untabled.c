// Built as GCC 7 builds C for AArch64, with no .eh_frame: with .debug_frame, with only frame pointers, and with neither.
// build: NONE="-fno-asynchronous-unwind-tables -fno-unwind-tables -fno-optimize-sibling-calls"
// build: $CC -O2 $NONE -g $SRC -o $OUT
// build: $CC -O2 $NONE -fno-omit-frame-pointer $SRC -o $OUT-pointers
// build: $CC -O2 $NONE -fomit-frame-pointer $SRC -o $OUT-bare
#include <time.h>
#include <unistd.h>

#define KEPT __attribute__((noinline, noipa))

// It needs no frame, so its caller is only in the link register.
static KEPT unsigned leaf(unsigned seed) {
    for (int turn = 0; turn < 200000; turn++) seed = seed * seed + turn;
    return seed;
}

// While it computes, the link register still points into itself.
static KEPT unsigned middle(unsigned seed) {
    seed = leaf(seed);
    for (int turn = 0; turn < 200000; turn++) seed = seed * seed + turn;
    return seed;
}

static KEPT void nap(void) { usleep(30000); }

static KEPT unsigned outer(int size) {
    volatile unsigned char room[size];
    room[0] = 1;
    while (clock() < CLOCKS_PER_SEC * 2 / 3) room[0] = middle(room[0]);
    nap();
    return room[0];
}

int main(int argc, char **argv) { return outer(argc * 100) > 255; }
