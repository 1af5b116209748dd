// Exports what an interpreter that jtrace cannot read would. KIND chooses which.
// build: $CC -O2 -rdynamic -D$KIND $SRC -o $OUT
#include <stdio.h>

#ifdef PYPY
void pypy_main_startup(void) {}
#else
void PyEval_EvalCode(void) {}
#endif
#ifdef NEW
const unsigned long Py_Version = 0x031400f0;
#elif defined DEBUG
const unsigned long Py_Version = 0x030b00f0;
void _Py_NegativeRefcount(void) {}
#elif defined FREE_THREADED
const unsigned long Py_Version = 0x030d00f0;
unsigned long _PyRuntime[4] = {0, 0, 1};
#endif

int main(void) { return puts("ran") < 0; }
