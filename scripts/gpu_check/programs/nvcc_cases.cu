// Healthy and failing CUDA programs, chosen by name. nvcc links the runtime statically by default.
#include <cstdio>
#include <string>

__global__ void store_at(float *values, long long offset) { values[offset] = 1; }

int main(int argc, char **argv) {
  std::string name = argc > 1 ? argv[1] : "";
  float *values, copy[4];
  if (cudaMalloc(&values, sizeof copy) != cudaSuccess) return 2;
  std::puts("ready");
  std::fflush(stdout);

  if (name == "bad_ordinal") return cudaSetDevice(1 << 20) != cudaSuccess;
  long long offset = name == "illegal_address" ? 1LL << 40 : 2;
  size_t shared_bytes = name == "bad_shared_memory" ? 1 << 20 : 0;
  store_at<<<1, 1, shared_bytes>>>(values, offset);
  if (cudaGetLastError() != cudaSuccess) return 1;
  if (cudaMemcpy(copy, values, sizeof copy, cudaMemcpyDeviceToHost) != cudaSuccess) return 1;
  std::printf("%g\n", copy[2]);
}
