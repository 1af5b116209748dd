// Stand-ins for the driver and for two releases of CUPTI, and a program that loads the older one after it has started CUDA.
// build: mkdir -p toolkit; $CC -shared -fPIC -DCUPTI=30 $SRC -o toolkit/libcupti.so.13 -Wl,-soname,libcupti.so.13
// build: $CC -shared -fPIC -DCUPTI=12 $SRC -o libcupti.so.10.2 -Wl,-soname,libcupti.so.10.2
// build: $CC -shared -fPIC -DDRIVER $SRC -o libcuda.so.1 -Wl,-soname,libcuda.so.1 -ldl
// build: $CC -shared -fPIC -DPROFILER $SRC -o profiler.so -L. -l:libcupti.so.10.2 -Wl,-rpath,'$ORIGIN'
// build: $CC $SRC -o $OUT -L. -l:libcuda.so.1 -ldl -Wl,-rpath,'$ORIGIN'
#include <dlfcn.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

int cuInit(unsigned), cuptiSubscribe(int **, void *, void *), cuptiGetVersion(int *);

#if defined CUPTI
static int version = CUPTI;
int cuptiSubscribe(int **subscriber, void *callback, void *data) { return *subscriber = &version, 0; }
int cuptiGetVersion(int *result) { return *result = version, 0; }
int cuptiActivityFlushAll(int is_forced) { return dprintf(2, is_forced ? "last flush\n" : "early flush\n"), 0; }
int cuptiUnsubscribe(void) { return 0; }
int cuptiEnableDomain(void) { return 0; }
int cuptiActivityRegisterCallbacks(void) { return 0; }
int cuptiActivityEnable(void) { return 0; }
int cuptiActivityDisable(void) { return 0; }
#elif defined DRIVER
int cuDriverGetVersion(int *version) { return *version = 13000, 0; }

int cuInit(unsigned flags) {
  const char *tool = getenv("CUDA_INJECTION64_PATH");
  return tool && !((int (*)(void))dlsym(dlopen(tool, RTLD_NOW), "InitializeInjection"))();
}
#elif defined PROFILER
void profile(void) {
  int *subscriber;
  cuptiSubscribe(&subscriber, NULL, NULL);
  printf("subscribed to %d\n", *subscriber);
}
#else
int main(int count, char **arguments) {
  cuInit(0);
  if (count > 1) ((void (*)(void))dlsym(dlopen("./profiler.so", RTLD_NOW), "profile"))();
  else usleep(400000);
}
#endif
