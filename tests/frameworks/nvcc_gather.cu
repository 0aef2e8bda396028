// Device code with calls that are inlined and one that is not. It is compiled, and never run.
__device__ __forceinline__ float load(const float *from, int at) {
  return from[at];
}

__device__ __forceinline__ float pick(const float *from, const int *index, int at) {
  float sum = 0;
  for (int step = 0; step < index[0]; step++) sum += load(from, index[at + step]);
  return sum;
}

__device__ __noinline__ void store(float *to, int at, float value) {
  to[at] = value + load(to, at + 1);
}

__global__ void gather(float *to, const float *from, const int *index) {
  int at = blockIdx.x * blockDim.x + threadIdx.x;
  store(to, at, pick(from, index, at));
}

extern "C" __global__ void fill(float *to, int *count) {
  atomicAdd(count, 1);
  to[threadIdx.x] = __shfl_down_sync(~0u, load(to, 3), 1);
}
