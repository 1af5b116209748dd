// Two functions with the same code, which the linker makes one. Only the second is called.
// build: $CC -O2 -g -ffunction-sections -fuse-ld=lld -Wl,--icf=all $SRC -o $OUT
#include "work.h"

KEPT void decode(void) { WORK(); }
KEPT void encode(void) { WORK(); }

int main(int argc, char **argv) {
    if (argc > 1) decode();
    encode();
    return 0;
}
