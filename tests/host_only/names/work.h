// Uses a fixed amount of CPU time in the function in which it stands.
#include <time.h>

#define WORK()                                                            \
    for (clock_t end = clock() + CLOCKS_PER_SEC / 5; clock() < end;)      \
        for (volatile int turn = 0; turn < 1000000; turn++) {}
#define KEPT __attribute__((noinline, noipa))
