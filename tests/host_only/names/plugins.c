// Works in plugins that are opened from memory, after they were deleted, or one in the place of the other.
// build: $CC -O2 -g $SRC -o $OUT
// build: for name in first other; do $CC -O2 -g -shared -fPIC -DPLUGIN=${name}_work $SRC -o lib$name.so; done
#define _GNU_SOURCE
#include "work.h"
#include <dlfcn.h>
#include <fcntl.h>
#include <stdio.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/sendfile.h>
#include <unistd.h>

#ifdef PLUGIN
static KEPT void PLUGIN(void) { WORK(); }
void (*entry)(void) = PLUGIN;
#else
static void *run(const char *path) {
    void *plugin = dlopen(path, RTLD_NOW);
    void (**entry)(void) = dlsym(plugin, "entry");
    (*entry)();
    dlclose(plugin);
    return entry;
}

int main(int argc, char **argv) {
    if (!strcmp(argv[1], "reused")) return run("./libfirst.so") != run("./libother.so");
    if (!strcmp(argv[1], "replaced")) {
        run("./libfirst.so");
        rename("libother.so", "libfirst.so");
        return !run("./libfirst.so");
    }
    int copy = !strcmp(argv[1], "memfd") ? memfd_create("plugin", 0) : open("copy.so", O_RDWR | O_CREAT, 0700);
    sendfile(copy, open("libfirst.so", O_RDONLY), NULL, 1 << 20);
    unlink("copy.so");
    char path[32];
    sprintf(path, "/proc/self/fd/%d", copy);
    return !run(path);
}
#endif
