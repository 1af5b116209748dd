// Uses NVTX with known counts: ranges [unbalanced]. It is built with version 3, with the version 2 library, and
// as a static library inside a plugin that `ranges_host` opens and closes twice.
// build: $CC -O2 -g -pthread -I$NVIDIA/12/nvidia/nvtx/include/nvtx3 $SRC -o $OUT -ldl
// build: V2=$NVIDIA/nvtx2-$($CC -dumpmachine | cut -d- -f1)/nvidia/nvtx; cp $V2/lib/libnvToolsExt.so.1 .
// build: $CC -O2 -g -pthread -I$V2/include $SRC -o ranges_v2 -L. -l:libnvToolsExt.so.1 -Wl,-rpath,'$ORIGIN'
// build: $CC -O2 -g -fPIC -Dmain=annotate -I$NVIDIA/12/nvidia/nvtx/include/nvtx3 -c $SRC -o inner.o
// build: rm -f inner.a; ar rc inner.a inner.o; $CC -shared -pthread -Wl,-u,annotate inner.a -o plugin.so -ldl
// build: $CC -O2 -DHOST $SRC -o ranges_host -ldl
#include <dlfcn.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/syscall.h>
#include <time.h>
#include <unistd.h>

#ifdef HOST
int main(int argc, char **argv) {
    for (int i = 0; i < 2; i++) {
        void *plugin = dlopen("./plugin.so", RTLD_NOW);
        ((int (*)(int, char **))dlsym(plugin, "annotate"))(argc, argv);
        dlclose(plugin);
    }
}
#else
#include <nvToolsExt.h>

static void *finish(void *range) {
    nvtxNameOsThreadA(syscall(SYS_gettid), "finisher");
    nvtxRangeEnd(*(nvtxRangeId_t *)range);
    return NULL;
}

static void misuse(void) {
    char *huge = memset(calloc(1 << 24, 1), 'x', (1 << 24) - 1);
    nvtxRangePop(), nvtxRangeEnd(12345);
    nvtxMarkA(NULL), nvtxMarkEx(NULL), nvtxMarkA(huge), nvtxMarkA("\033[2J\xff");
    nvtxRangePushA("left open");
}

int main(int argc, char **argv) {
    if (argc > 1) return misuse(), 0;
    getuid();
    printf("%d\n", nvtxRangePushA("outer"));
    getgid();
    for (int i = 0; i < 3; i++) nvtxRangePushW(L"n\u00e4p"), usleep(30000), nvtxRangePop();
    nvtxRangePushA("compute");
    for (clock_t until = clock() + CLOCKS_PER_SEC / 5; clock() < until;)
        for (volatile int i = 0; i < 1000000; i++) continue;
    nvtxRangePop(), nvtxRangePop();
    getppid();

    nvtxDomainHandle_t domain = nvtxDomainCreateA("camera");
    nvtxDomainNameCategoryA(domain, 7, "frames");
    nvtxEventAttributes_t described = {.version = NVTX_VERSION, .size = NVTX_EVENT_ATTRIB_STRUCT_SIZE, .category = 7};
    described.colorType = NVTX_COLOR_ARGB, described.color = 0xff00ff00;
    described.payloadType = NVTX_PAYLOAD_TYPE_INT64, described.payload.llValue = -42;
    described.messageType = NVTX_MESSAGE_TYPE_REGISTERED;
    described.message.registered = nvtxDomainRegisterStringA(domain, "frame");
    for (int i = 0; i < 1000; i++) nvtxDomainRangePushEx(domain, &described), nvtxDomainRangePop(domain);

    pthread_t other;
    nvtxRangeId_t range = nvtxRangeStartA("across threads");
    pthread_create(&other, NULL, finish, &range), pthread_join(other, NULL);
    nvtxMarkA("done");
    return 0;
}
#endif
