// Functions that share a short name, each with the same CPU time.
// build: cp $SRC second.cpp
// build: $CXX -O2 -g ${FLAGS:-} -c -DSECOND second.cpp
// build: $CXX -O2 -g ${FLAGS:-} $SRC second.o -o $OUT
#include "work.h"

#ifdef SECOND
static KEPT void helper() { WORK(); }
void call_second() { helper(); }
#else
void call_second();
static KEPT void helper() { WORK(); }

KEPT void scale(int) { WORK(); }
KEPT void scale(double) { WORK(); }

namespace {
struct Left {
    KEPT void step() { WORK(); }
};
struct Right {
    KEPT void step() { WORK(); }
};
} // namespace

int main() {
    auto early = []() KEPT { WORK(); };
    auto late = []() KEPT { WORK(); };
    helper(), call_second(), scale(1), scale(1.0), Left().step(), Right().step(), early(), late();
}
#endif
