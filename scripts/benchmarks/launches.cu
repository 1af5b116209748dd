// Prints the microseconds that an empty kernel's launch takes, with the GPU keeping up.
#include <chrono>
#include <cstdio>

__global__ void empty() {}

static double launch(int times) {
    auto began = std::chrono::steady_clock::now();
    for (int i = 0; i < times; i++) empty<<<1, 1>>>();
    cudaDeviceSynchronize();
    return std::chrono::duration<double, std::micro>(std::chrono::steady_clock::now() - began).count() / times;
}

int main() {
    launch(10000);
    printf("%f\n", launch(100000));
}
