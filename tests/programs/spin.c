// Spends its time in a function inlined into a static one. With an argument, it loads that plugin and
// spins there instead, then closes and deletes it.
// build: $CC -O2 -g ${FLAGS:-} $SRC -o $OUT
// build: $CC -O2 -g -shared -fPIC -Dspin=plugin_spin -DPLUGIN $SRC -o $DIR/libplugin.so
#include <dlfcn.h>
#include <time.h>
#include <unistd.h>

static inline __attribute__((always_inline)) void burn(void) {
    for (volatile int i = 0; i < 3000000; i++) {}
}

static __attribute__((noinline, noipa)) void spin(void) {
    while (clock() < CLOCKS_PER_SEC / 3) burn();
}

#ifdef PLUGIN
void (*entry)(void) = spin;
#else
int main(int argc, char **argv) {
    if (argc == 1) return spin(), 0;
    void *plugin = dlopen(argv[1], RTLD_NOW);
    (*(void (**)(void))dlsym(plugin, "entry"))();
    return dlclose(plugin) || unlink(argv[1]) || unlink(argv[0]);
}
#endif
