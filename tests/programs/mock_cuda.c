// A stand-in for the CUDA driver, in which a stream is the time at which its work will end, and a program that uses it.
// build: $CC -O2 -g -shared -fPIC -pthread -DDRIVER $SRC -o libcuda.so.1 -Wl,-soname,libcuda.so.1 -ldl
// build: $CC -O2 -g -pthread $SRC -o $OUT -L. -l:libcuda.so.1 -Wl,-rpath,'$ORIGIN'
#include <dlfcn.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <time.h>

typedef struct {
    const char *symbol;
    long ns;
} Kernel;

#define ON_DEVICE ((void *)0x7000)
#define NOT_READY 600

static long now(clockid_t clock) {
    struct timespec time;
    clock_gettime(clock, &time);
    return time.tv_sec * 1000000000L + time.tv_nsec;
}

int cuInit(unsigned);
int cuLaunchKernel(Kernel *, int, int, int, int, int, int, int, void *stream, void **parameters, void **extra);
int cuMemcpyHtoD_v2(void *to, const void *from, size_t bytes);
int cuMemcpyBatchAsync_v2(void **to, void **from, size_t *bytes, size_t count, void *, size_t *, size_t, void *stream);
int cuProfilerStart(void), cuProfilerStop(void), cuCtxSynchronize(void), cuStreamQuery(void *stream);
int cuMemAlloc_v2(char **, size_t), cuMemAllocManaged(char **, size_t, unsigned), cuMemHostAlloc(char **, size_t, unsigned);
int cuMemAllocPitch_v2(char **, size_t *pitch, size_t width, size_t height, unsigned), cuMemFree_v2(char *);
int cuLibraryGetKernel(Kernel **, void *, const char *), cuKernelGetFunction(Kernel **, Kernel *);

#ifdef DRIVER
// As on an H100, an event takes a while to pass, and a kernel to begin and end.
enum { EVENT_NS = 1000, KERNEL_NS = 1500 };
static volatile long default_stream;
static volatile int calls;
static pthread_rwlock_t own_lock = PTHREAD_RWLOCK_INITIALIZER;

// Returns when the work will end.
static long add_work(void *stream, long ns) {
    volatile long *end = (size_t)stream > 2 ? stream : &default_stream;
    long start = now(CLOCK_MONOTONIC);
    return *end = (start > *end ? start : *end) + ns;
}

static __attribute__((noinline)) int spin_until(long time) {
    while (now(CLOCK_MONOTONIC) < time) {}
    return 0;
}

int cuInit(unsigned flags) {
    const char *tool = getenv("CUDA_INJECTION64_PATH");
    return tool && !((int (*)(void))dlsym(dlopen(tool, RTLD_NOW), "InitializeInjection"))();
}

int cuLaunchKernel(Kernel *kernel, int x, int y, int z, int a, int b, int c, int shared, void *stream, void **parameters, void **extra) {
    pthread_rwlock_rdlock(&own_lock);
    add_work(stream, KERNEL_NS + kernel->ns);
    pthread_rwlock_unlock(&own_lock);
    *(int *)*parameters += x + y + z + a + b + c + shared + (extra == parameters + 1);
    return 0;
}

int cuMemcpyHtoD_v2(void *to, const void *from, size_t bytes) { return spin_until(add_work(NULL, bytes / 10)); }

int cuMemcpyBatchAsync_v2(void **to, void **from, size_t *bytes, size_t count, void *a, size_t *b, size_t c, void *stream) {
    return add_work(stream, 1000 * count), 0;
}

static char *volatile next_on_device = ON_DEVICE;
int cuMemAlloc_v2(char **block, size_t bytes) { return bytes >> 40 ? 2 : (*block = (next_on_device += bytes) - bytes, 0); }
int cuMemAllocManaged(char **block, size_t bytes, unsigned flags) { return *block = (next_on_device += bytes) - bytes, 0; }
int cuMemFree_v2(char *block) { return calls += 4, 0; }

int cuMemAllocPitch_v2(char **block, size_t *pitch, size_t width, size_t height, unsigned element) {
    *pitch = (width + 511) & -512;
    return *block = (next_on_device += *pitch * height) - *pitch * height, 0;
}

int cuMemHostAlloc(char **block, size_t bytes, unsigned flags) {
    return *block = mmap(NULL, bytes, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0), 0;
}

int cuProfilerStart(void) { return calls += 1, 0; }
int cuProfilerStop(void) { return calls += 2, 0; }
int cuCtxSynchronize(void) { return calls += 3, spin_until(default_stream); }
int cuStreamQuery(void *stream) { return spin_until(now(CLOCK_MONOTONIC) + 1000), now(CLOCK_MONOTONIC) < default_stream ? NOT_READY : 0; }
int cuDriverGetVersion(int *version) { return *version = 10020, 0; }
int cuCtxGetCurrent(void **context) { return *context = (void *)&calls, 0; }
int cuCtxPushCurrent_v2(void *context) { return 0; }
int cuCtxPopCurrent_v2(void **context) { return 0; }
int cuStreamCreate(void **stream, unsigned flags) { return *stream = calloc(1, sizeof(long)), 0; }
int cuStreamIsCapturing(void *stream, int *status) { return *status = 0; }
int cuEventCreate(long **event, unsigned flags) { return *event = malloc(sizeof **event), 0; }
int cuEventRecord(long *event, void *stream) { return *event = add_work(stream, EVENT_NS), 0; }
int cuEventSynchronize(long *event) { return calls += 6, spin_until(*event); }
int cuEventElapsedTime(float *ms, long *from, long *to) { return *ms = (*to - *from) / 1e6, now(CLOCK_MONOTONIC) < *to ? NOT_READY : 0; }
int cuFuncGetName(const char **name, Kernel *kernel) { return *name = kernel->symbol, !*name; }
// As before CUDA 12.3, these kernels cannot be asked for their names.
int cuLibraryGetKernel(Kernel **kernel, void *library, const char *name) { return calls += 5, *kernel = calloc(1, sizeof **kernel), 0; }
int cuKernelGetFunction(Kernel **function, Kernel *kernel) { return *function = malloc(sizeof *kernel), **function = *kernel, 0; }
int cuPointerGetAttribute(int *type, int attribute, void *address) { return *type = 2, address != ON_DEVICE; }
#else
static int sum;

#define LAUNCH(kernel) cuLaunchKernel(kernel, 1, 2, 3, 4, 5, 6, 7, NULL, parameters, parameters + 1)
static void *parameters[] = {&sum, NULL};

__attribute__((noinline)) void launch(Kernel *kernel, int times) {
    for (int i = 0; i < times; i++) LAUNCH(kernel);
    sum += cuCtxSynchronize();
}

__attribute__((noinline)) void prepare(void) {
    for (long end = now(CLOCK_THREAD_CPUTIME_ID) + 20000000; now(CLOCK_THREAD_CPUTIME_ID) < end;)
        for (volatile int turn = 0; turn < 20000; turn++) {}
}

__attribute__((noinline)) void poll_until_done(void) {
    while (cuStreamQuery(NULL)) {}
}

// The processor and the GPU take turns.
static void take_turns(int polls) {
    Kernel solve = {"_Z5solvev", 40000000};
    for (int round = 0; round < 20; round++) {
        prepare();
        LAUNCH(&solve);
        polls ? poll_until_done() : (void)cuCtxSynchronize();
    }
}

static void copy_batch(void) {
    static char rows[2][500];
    cuMemcpyBatchAsync_v2((void *[]){ON_DEVICE, ON_DEVICE}, (void *[]){rows[0], rows[1]}, (size_t[]){500, 200}, 2, NULL, NULL, 0, NULL);
    cuCtxSynchronize();
}

__attribute__((noinline)) void make_buffers(void) {
    char *block;
    size_t pitch;
    cuMemAlloc_v2(&block, 7000000);
    cuMemFree_v2(block);
    cuMemAlloc_v2(&block, 5000000);
    cuMemAlloc_v2(&block, 1L << 50);
    cuMemAllocPitch_v2(&block, &pitch, 1000, 100, 4);
    cuMemAllocManaged(&block, 3000000, 1);
    sum += cuMemHostAlloc(&block, 2000000, 0);
}

int main(int count, char **arguments) {
    Kernel blur = {"_Z4blurPfi", 250000}, sharpen = {"_Z7sharpenv", 2000000};
    static char picture[1000000];
    cuInit(0);
    const char *scene = count > 1 ? arguments[1] : "";
    if (!strcmp(scene, "waits") || !strcmp(scene, "polls")) return take_turns(scene[0] == 'p'), 0;
    if (!strcmp(scene, "batch")) return copy_batch(), 0;
    if (!strcmp(scene, "flood")) return launch(&(Kernel){"_Z5blinkv", 0}, 100000), 0;
    if (count > 1) {
        Kernel *kernel, *function;
        cuLibraryGetKernel(&kernel, NULL, arguments[1]);
        cuKernelGetFunction(&function, kernel);
        return launch(function, 4), 0;
    }
    make_buffers();
    cuMemcpyHtoD_v2(ON_DEVICE, picture, sizeof picture);
    launch(&blur, 3000);
    cuProfilerStart();
    launch(&sharpen, 5);
    cuProfilerStop();
    launch(&sharpen, 2);
    printf("%d\n", sum);
}
#endif
