// GPU work of known amounts and durations. Usage: workload all|reset|crash|captured|threads|cupti
#include <cuda_profiler_api.h>
#include <cuda_runtime.h>
#include <dlfcn.h>
#include <nvtx3/nvToolsExt.h>
#include <unistd.h>

#include <cstdio>
#include <cstdlib>
#include <string>
#include <thread>
#include <vector>

#define CHECK(call)                                               \
    if (cudaError_t error = (call)) {                             \
        fprintf(stderr, #call ": %s\n", cudaGetErrorName(error)); \
        exit(1);                                                  \
    }
#define APART __attribute__((noinline))

constexpr size_t MB = 1 << 20;

__device__ void spin(unsigned long long ns) {
    unsigned long long start, now;
    asm volatile("mov.u64 %0, %globaltimer;" : "=l"(start));
    do asm volatile("mov.u64 %0, %globaltimer;" : "=l"(now));
    while (now - start < ns);
}

__global__ void spin_200us() { spin(200000); }
__global__ void spin_2ms() { spin(2000000); }
__global__ void in_graph(int *sum) { atomicAdd(sum, 1); }
template <int Step> __global__ void add(int *sum) { atomicAdd(sum, Step); }

APART void launch_short(int times) {
    for (int i = 0; i < times; i++) spin_200us<<<1, 1>>>();
    CHECK(cudaDeviceSynchronize());
}

APART void launch_long_on_streams() {
    nvtxRangePushA("streams");
    cudaStream_t streams[3];
    for (auto &stream : streams) CHECK(cudaStreamCreateWithFlags(&stream, cudaStreamNonBlocking));
    for (int i = 0; i < 30; i++) spin_2ms<<<1, 1, 0, streams[i % 3]>>>();
    for (auto &stream : streams) CHECK(cudaStreamSynchronize(stream));
    nvtxRangePop();
}

APART void copy() {
    std::vector<char> pageable(MB, 1);
    char *pinned, *first, *second;
    CHECK(cudaMallocHost(&pinned, 2 * MB));
    CHECK(cudaMalloc(&first, 4 * MB));
    CHECK(cudaMalloc(&second, 4 * MB));
    for (int i = 0; i < 2; i++) CHECK(cudaMemset(first, 0, 3 * MB));
    for (int i = 0; i < 3; i++) CHECK(cudaMemcpy(first, pageable.data(), MB, cudaMemcpyHostToDevice));
    CHECK(cudaMemcpy(second, first, 4 * MB, cudaMemcpyDeviceToDevice));
    CHECK(cudaMemcpyAsync(pinned, second, 2 * MB, cudaMemcpyDeviceToHost));
    CHECK(cudaMemcpy2D(pinned, 1024, second, 2048, 512, 100, cudaMemcpyDeviceToHost));
    CHECK(cudaDeviceSynchronize());
    printf("copied %d\n", pinned[7]);
}

APART void replay_graph() {
    int *sum;
    cudaStream_t stream;
    cudaGraph_t graph;
    cudaGraphExec_t ready;
    CHECK(cudaMallocHost(&sum, sizeof *sum));
    *sum = 0;
    CHECK(cudaStreamCreate(&stream));
    add<100><<<dim3(2, 3), 4, 0, stream>>>(sum);
    CHECK(cudaStreamBeginCapture(stream, cudaStreamCaptureModeGlobal));
    for (int i = 0; i < 3; i++) in_graph<<<1, 1, 0, stream>>>(sum);
    usleep(250000);  // Long enough for a tracer's own thread to spoil the capture.
    CHECK(cudaStreamEndCapture(stream, &graph));
    CHECK(cudaGraphInstantiateWithFlags(&ready, graph, 0));
    for (int i = 0; i < 5; i++) CHECK(cudaGraphLaunch(ready, stream));
    CHECK(cudaStreamSynchronize(stream));
    printf("sum %d\n", *sum);
}

// Becomes a client of CUPTI after CUDA has started, as a framework's profiler does.
void subscribe(const char *library) {
    auto subscribe = (int (*)(void **, void (*)(), void *))dlsym(dlopen(library, RTLD_NOW), "cuptiSubscribe");
    void *subscriber;
    printf("subscribed with %d\n", subscribe(&subscriber, [] {}, nullptr));
}

int main(int, char **argv) {
    std::string deed = argv[1];
    launch_short(50);
    if (deed == "all") {
        launch_long_on_streams();
        copy();
        replay_graph();
    } else if (deed == "reset") {
        CHECK(cudaDeviceReset());
        launch_short(10);
        CHECK(cudaDeviceReset());
    } else if (deed == "crash") {
        usleep(400000);
        abort();
    } else if (deed == "captured") {
        CHECK(cudaProfilerStart());
        launch_short(7);
        CHECK(cudaProfilerStop());
        launch_short(10);
    } else if (deed == "threads") {
        std::vector<std::thread> threads;
        for (int i = 0; i < 4; i++) threads.emplace_back(launch_short, 100);
        for (auto &thread : threads) thread.join();
    } else if (deed == "cupti") {
        subscribe(argv[2]);
        launch_short(10);
    }
    CHECK(cudaGetLastError());
}
