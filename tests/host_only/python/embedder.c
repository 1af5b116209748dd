// Usage: embedder LIBPYTHON SOURCE. It opens the interpreter late, and runs it on a thread that is older.
// build: $CC -O2 -g -pthread $SRC -o $OUT -ldl
#include <dlfcn.h>
#include <pthread.h>
#include <stdio.h>

static pthread_barrier_t is_open;
static void *library;

static void *run_script(void *source) {
    pthread_barrier_wait(&is_open);
    ((void (*)(void))dlsym(library, "Py_Initialize"))();
    long failed = ((int (*)(const char *, void *))dlsym(library, "PyRun_SimpleStringFlags"))(source, NULL);
    ((void (*)(void))dlsym(library, "Py_Finalize"))();
    return (void *)failed;
}

int main(int count, char **arguments) {
    pthread_t thread;
    void *failed;
    pthread_barrier_init(&is_open, NULL, 2);
    pthread_create(&thread, NULL, run_script, arguments[2]);
    library = dlopen(arguments[1], RTLD_NOW | RTLD_GLOBAL);
    if (!library) return puts(dlerror()), 1;
    pthread_barrier_wait(&is_open);
    pthread_join(thread, &failed);
    return failed != NULL;
}
