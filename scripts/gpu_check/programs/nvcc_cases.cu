// Healthy and failing CUDA programs, chosen by name. nvcc links the runtime statically by default.
#include <sched.h>
#include <signal.h>
#include <sys/wait.h>
#include <unistd.h>

#include <chrono>
#include <cstdio>
#include <iostream>
#include <string>

__global__ void store_at(float *values, long long offset) { values[offset] = 1; }

// Keeps this thread to its core for good, and puts a spinning child there.
static pid_t start_busy_child() {
  cpu_set_t core;
  CPU_ZERO(&core);
  CPU_SET(sched_getcpu(), &core);
  sched_setaffinity(0, sizeof core, &core);
  pid_t child = fork();
  for (volatile bool spins = child == 0; spins;) continue;
  return child;
}

// Takes timed turns, as serving.py describes.
static int serve(float *values) {
  using Clock = std::chrono::steady_clock;
  std::cout << "warm" << std::endl;
  for (std::string turn; std::cin >> turn;) {
    pid_t child = turn == "busy" ? start_busy_child() : 0;
    Clock::time_point start = Clock::now();
    double seconds = 0;
    int steps = 0;
    for (; seconds < 0.1; steps++) {
      for (int launch = 0; launch < 20; launch++) store_at<<<1, 1>>>(values, 2);
      if (cudaDeviceSynchronize() != cudaSuccess) return 1;
      seconds = std::chrono::duration<double>(Clock::now() - start).count();
    }
    if (child > 0 && kill(child, SIGKILL) == 0) waitpid(child, nullptr, 0);
    std::cout << turn << ' ' << seconds / steps << std::endl;
  }
  return 0;
}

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
  return serve(values);
}
