// Launches one kernel with <<<>>> on the device given as the argument, and prints each result.
#include <cstdio>
#include <cstdlib>

__global__ void saxpy(float *values, float factor, int count) {
    int index = blockIdx.x * blockDim.x + threadIdx.x;
    if (index < count) values[index] = factor * values[index] + 1;
}

static void check(const char *step, cudaError_t result) {
    printf("%s %d\n", step, result);
    if (result != cudaSuccess) exit(1);
}

int main(int argc, char **argv) {
    float *values;
    check("select", cudaSetDevice(argc > 1 ? atoi(argv[1]) : 0));
    check("allocate", cudaMalloc(&values, 1000 * sizeof(float)));
    saxpy<<<8, 128>>>(values, 2, 1000);
    check("launch", cudaGetLastError());
    check("synchronise", cudaDeviceSynchronize());
}
