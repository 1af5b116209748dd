// The linker drops a large function, and leaves its debug information over code that has none.
// build: $CC -O2 -DWITHOUT_LINES -c $SRC -o plain.o
// build: $CC -O1 -g -fPIE -pie -ffunction-sections -Wl,--gc-sections ${FLAGS:-} $SRC plain.o -o $OUT
#include "work.h"

#ifdef WITHOUT_LINES
void alive(void) { WORK(); }
#else
#define TEN(code) code code code code code code code code code code
void alive(void);
void dropped(volatile long *sum) { TEN(TEN(TEN(*sum = *sum * 3 + 1; *sum ^= 5;))) }
int main(void) { return alive(), 0; }
#endif
