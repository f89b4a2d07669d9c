// The little of CUDA that the kernel uses, for a CPU. emulator.cc has the other half.
#pragma once

#include <math.h>

#define __device__
#define __global__
#define __launch_bounds__(...)
// This makes `extern __shared__ float4 shared_memory[]` a pointer to each block's own allocation.
#define __shared__
#define shared_memory (*block_memory)
#define CHECKED(index, size) (unsigned(index) < size ? index : out_of_bounds())

struct alignas(16) float4 {
  float x, y, z, w;
};
struct Index {
  unsigned x;
};
extern Index threadIdx, blockIdx;

int out_of_bounds();
void __syncthreads();
float __shfl_xor_sync(unsigned mask, float value, int distance);
template <class T>
T __ldg(const T* address) {
  return *address;
}
