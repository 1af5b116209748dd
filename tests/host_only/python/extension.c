// The user's own native code, which calls back into Python.
// build: $CC -O2 -g -shared -fPIC $SRC -o $OUT
#include <unistd.h>

__attribute__((noinline)) static int filter_row(int (*callback)(void)) { return callback() + 1; }

int filter_image(int (*callback)(void)) { return filter_row(callback) + 1; }

int read_sensor(int microseconds) { return usleep(microseconds) + 1; }
