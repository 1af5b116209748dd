// A video pipeline with six planted problems. Usage: pipeline [SWITCH...]
//
// `fix-NAME` fixes a problem and `worse-NAME` makes it three times as large. The names are decode, pageable, allocation,
// launches, sync and kernel. It prints the seconds that its frames took.
#include <cuda_runtime.h>

#include <chrono>
#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <set>
#include <string>

#define CHECK(call)                                               \
    if (cudaError_t error = (call)) {                             \
        fprintf(stderr, #call ": %s\n", cudaGetErrorName(error)); \
        exit(1);                                                  \
    }
#define APART __attribute__((noinline))

constexpr int FRAMES = 100, ROW = 256;
constexpr size_t MB = 1 << 20;

static std::set<std::string> switches;

struct Problem {
    bool is_fixed;
    int size;
    Problem(const std::string &name) : is_fixed(switches.count("fix-" + name)), size(switches.count("worse-" + name) ? 3 : 1) {}
};

__device__ void spin(unsigned long long us) {
    unsigned long long start, now;
    asm volatile("mov.u64 %0, %globaltimer;" : "=l"(start));
    do asm volatile("mov.u64 %0, %globaltimer;" : "=l"(now));
    while (now - start < us * 1000);
}

__global__ void scale_rows(float *rows) { rows[blockIdx.x * ROW + threadIdx.x] *= 0.5f; }
__global__ void denoise(int us) { spin(us); }
template <int Level> __global__ void detect(int us) { spin(us); }

static double seconds() {
    return std::chrono::duration<double>(std::chrono::steady_clock::now().time_since_epoch()).count();
}

#define COMPUTE(rounds)                                                     \
    for (unsigned long round = 0, state = 1; round < (rounds); round++) { \
        state = state * state + 12345;                                      \
        asm volatile("" : "+r"(state));                                     \
    }

APART void decode_frame(Problem problem) { COMPUTE(problem.is_fixed ? 0 : 1500000UL * problem.size) }
APART void write_log(int size) { COMPUTE(500000UL * size) }
APART void track_objects(int size) { COMPUTE(500001UL * size) }

APART void upload_frame(float *device, const void *host, size_t bytes, cudaStream_t stream) {
    CHECK(cudaMemcpyAsync(device, host, bytes, cudaMemcpyHostToDevice, stream));
}

APART void use_scratch(Problem problem) {
    for (int count = 0; count < 4 * problem.size && !problem.is_fixed; count++) {
        void *scratch;
        CHECK(cudaMalloc(&scratch, 64 * MB));
        CHECK(cudaFree(scratch));
    }
}

APART void normalise(Problem problem, float *frame, cudaStream_t stream) {
    const int rows = 600 * problem.size;
    if (problem.is_fixed) scale_rows<<<rows, ROW, 0, stream>>>(frame);
    for (int row = 0; row < rows && !problem.is_fixed; row++) scale_rows<<<1, ROW, 0, stream>>>(frame + row * ROW);
    CHECK(cudaGetLastError());
}

APART void clean_frame(Problem problem, cudaStream_t stream) {
    denoise<<<1, 1, 0, stream>>>(1500 * problem.size);
    if (!problem.is_fixed) CHECK(cudaStreamSynchronize(stream));
}

APART void find_objects(Problem problem, cudaStream_t stream) {
    detect<1><<<1, 1, 0, stream>>>(problem.is_fixed ? 0 : 3000 * problem.size);
    detect<2><<<1, 1, 0, stream>>>(100);
    CHECK(cudaGetLastError());
}

APART void fetch_results(void *host, const float *device, cudaStream_t stream) {
    CHECK(cudaMemcpyAsync(host, device, 4096, cudaMemcpyDeviceToHost, stream));
    CHECK(cudaStreamSynchronize(stream));
}

int main(int count, char **arguments) {
    switches.insert(arguments + 1, arguments + count);
    const Problem decode("decode"), pageable("pageable"), allocation("allocation"), launches("launches"), sync("sync"),
        kernel("kernel");
    const size_t bytes = 16 * MB * pageable.size;
    void *picture = malloc(bytes), *results;
    float *frame;
    cudaStream_t stream;
    CHECK(cudaStreamCreate(&stream));
    CHECK(cudaMalloc(&frame, bytes));
    CHECK(cudaMallocHost(&results, 4096));
    if (pageable.is_fixed) CHECK(cudaMallocHost(&picture, bytes));
    memset(picture, 1, bytes);

    const double start = seconds();
    for (int number = 0; number < FRAMES; number++) {
        decode_frame(decode);
        use_scratch(allocation);
        upload_frame(frame, picture, bytes, stream);
        normalise(launches, frame, stream);
        clean_frame(sync, stream);
        write_log(sync.size);
        track_objects(sync.size);
        find_objects(kernel, stream);
        fetch_results(results, frame, stream);
    }
    printf("%.4f\n", seconds() - start);
}
