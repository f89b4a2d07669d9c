// How a block's threads share the loops of one sequence. The models are written in these alone.
//
// Every thread calls each block-wide loop, and each ends with a barrier, so a loop may read
// whatever an earlier one wrote. Sums have a fixed order and no atomics, so a run repeats exactly.
#pragma once

#include "config.h"

namespace dnc {

constexpr int kWarp = 32;
static_assert(kThreads % kWarp == 0, "a block is made of whole warps");

// The tests define this, since a sanitizer misses an index that strays into the next array.
#ifndef CHECKED
#define CHECKED(index, size) (index)
#endif

// A thread can load or store four floats, a quad, with one instruction if they are aligned.
constexpr int kQuad = 4;

template <class T, int N>
struct alignas(N * sizeof(T) % sizeof(float4) ? alignof(T) : sizeof(float4)) Array {
  T items[N];
  T& operator[](int i) { return items[CHECKED(i, N)]; }
  const T& operator[](int i) const { return items[CHECKED(i, N)]; }
};

// What an option leaves out takes no room, and the loops over it never run.
template <class T>
struct Array<T, 0> {
  float unused;
  T& operator[](int i) const { return ((T*)&unused)[CHECKED(i, 0)]; }
};

template <int N>
using Row = Array<float, N>;
template <int Rows, int Columns>
using Table = Array<Row<Columns>, Rows>;

constexpr int least(int a, int b) { return a < b ? a : b; }
constexpr int most(int a, int b) { return a > b ? a : b; }
constexpr int divide_up(int a, int b) { return (a + b - 1) / b; }
constexpr int power_of_two(int at_least) {
  return at_least > 1 ? 2 * power_of_two(divide_up(at_least, 2)) : 1;
}

// The block's shared memory starts with room for partial sums: a few quads from each thread.
extern __shared__ float4 shared_memory[];
constexpr int kPartialQuads = 3;
using PartialSums = Table<kPartialQuads, kQuad * kThreads>;

template <class Layout = PartialSums>
Layout& partial_sums() {
  static_assert(sizeof(Layout) <= sizeof(PartialSums));
  return *reinterpret_cast<Layout*>(shared_memory);
}

// XLA aligns every array, but the compiler moves quads only if it can prove so. This changes no
// address. `__builtin_assume_aligned` does not reach the loads.
template <class T>
T* aligned(T* address) {
  return reinterpret_cast<T*>(reinterpret_cast<unsigned long long>(address) & -sizeof(float4));
}

inline unsigned thread() { return threadIdx.x; }
inline unsigned lane() { return thread() % kWarp; }

struct Add {
  static constexpr float kIdentity = 0;
  static float of(float a, float b) { return a + b; }
};
struct Multiply {
  static constexpr float kIdentity = 1;
  static float of(float a, float b) { return a * b; }
};
struct Largest {
  static constexpr float kIdentity = -3.402823466e38f;
  static float of(float a, float b) { return fmaxf(a, b); }
};

// Several sums that are made in one pass.
template <int Count, class Operation = Add>
struct Sums : Row<Count> {
  static constexpr int kCount = Count;

  static Sums none() {
    Sums sums;
    for (int k = 0; k < Count; ++k) sums[k] = Operation::kIdentity;
    return sums;
  }

  void include(const Sums& other) {
    for (int k = 0; k < Count; ++k) (*this)[k] = Operation::of((*this)[k], other[k]);
  }

  // Leaves the total of each `Lanes` neighbouring lanes in all of them. The whole warp must call.
  template <int Lanes>
  void include_neighbours() {
#pragma unroll
    for (int distance = Lanes / 2; distance > 0; distance /= 2) {
      Sums other;
      for (int k = 0; k < Count; ++k) other[k] = __shfl_xor_sync(~0u, (*this)[k], distance);
      include(other);
    }
  }
};

template <class... Floats>
Sums<sizeof...(Floats)> terms(Floats... values) {
  return {{{values...}}};
}

// Visits `first` and every `Stride`th index after it. A step is bound by latency, and only a loop
// with a constant count is unrolled, so that its loads overlap.
template <int N, int Stride, class Visit>
void strided(int first, Visit visit) {
#pragma unroll 8
  for (int round = 0; round < N / Stride; ++round) visit(round * Stride + first);
  if (first < N % Stride) visit(N / Stride * Stride + first);
}

// Block-wide loops.

template <int N, class Visit>
void each(Visit visit) {
  if constexpr (N > 0) {
    strided<N, kThreads>(thread(), visit);
    __syncthreads();
  }
}

template <int Rows, int Columns, class Visit>
void each(Visit visit) {
  each<Rows * Columns>([&](unsigned i) { visit(i / Columns, i % Columns); });
}

// Calls `store(row, column, the sum over i of term(row, column, i))`. Neighbouring threads take
// neighbouring columns. If there are threads to spare, the terms are cut into parts.
template <int Rows, int Columns, int Terms, class Term, class Store>
void sum_across(Term term, Store store) {
  using Total = decltype(term(0, 0, 0));
  constexpr int kOutputs = Rows * Columns, kLeastTerms = 8;
  constexpr int kParts = most(1, least(kThreads / most(kOutputs, 1), Terms / kLeastTerms));
  const auto part_of_sum = [&](unsigned output, int part) {
    constexpr int kEach = Terms / kParts;
    const int row = Rows > 1 ? output / Columns : 0, column = output - row * Columns;
    Total total = Total::none();
#pragma unroll 16
    for (int i = 0; i < kEach; ++i) total.include(term(row, column, part * kEach + i));
    if (part < Terms % kParts) total.include(term(row, column, kParts * kEach + part));
    return total;
  };
  if constexpr (kParts == 1) {
#pragma unroll 1
    for (unsigned i = thread(); i < kOutputs; i += kThreads)
      store(i / Columns, i % Columns, part_of_sum(i, 0));
    __syncthreads();
  } else {
    auto& partial = partial_sums<Array<Array<Total, kOutputs>, kParts>>();
    each<kParts, kOutputs>([&](int part, int i) { partial[part][i] = part_of_sum(i, part); });
    each<kOutputs>([&](unsigned i) {
      Total total = partial[0][i];
#pragma unroll
      for (int part = 1; part < kParts; ++part) total.include(partial[part][i]);
      store(i / Columns, i % Columns, total);
    });
  }
}

// Gives each of N items to a whole warp, which runs it with the loops for lanes, below.
template <int N, class Visit>
void each_warp(Visit visit) {
  if constexpr (N > 0) {
#pragma unroll 1
    for (int i = thread() / kWarp; i < N; i += kThreads / kWarp) visit(i);
    __syncthreads();
  }
}

// Copies quads, a few at a time from each thread: a load could not start before an earlier store.
template <class T>
void copy(T& to, const T& from) {
  static_assert(alignof(T) == sizeof(float4));
  constexpr int kQuads = sizeof(T) / sizeof(float4), kHeld = least(8, divide_up(kQuads, kThreads));
#pragma unroll 1
  for (int first = thread(); first < kQuads; first += kHeld * kThreads) {
    float4 held[kHeld];
#pragma unroll
    for (int n = 0; n < kHeld; ++n)
      held[n] = reinterpret_cast<const float4*>(&from)[least(first + n * kThreads, kQuads - 1)];
#pragma unroll
    for (int n = 0; n < kHeld; ++n)
      if (const int i = first + n * kThreads; i < kQuads)
        reinterpret_cast<float4*>(&to)[i] = held[n];
  }
  __syncthreads();
}

template <class T>
void zero(T& floats) {
  each<sizeof(T) / sizeof(float)>([&](int i) { reinterpret_cast<float*>(&floats)[i] = 0; });
}

// Starts to bring something from the GPU's memory into its cache. It needs no barrier.
template <class T>
void prefetch(const T& soon_read) {
#ifdef __CUDA_ARCH__
  constexpr int kLineBytes = 128;
  strided<divide_up(sizeof(T), kLineBytes), kThreads>(thread(), [&](int line) {
    asm volatile("prefetch.L2 [%0];" ::"l"((const char*)&soon_read + line * kLineBytes));
  });
#endif
}

// Loops for a warp's lanes. They have no barrier: index i is always the same lane's, and a lane
// may read only what it wrote itself, or what stood before `each_warp`.

template <int N, class Visit>
void each_lane(Visit visit) {
  strided<N, kWarp>(lane(), visit);
}

// Returns the sums of the `terms`, to every lane.
template <int N, class Term>
auto lane_sums(Term term) {
  auto total = decltype(term(0))::none();
  each_lane<N>([&](int i) { total.include(term(i)); });
  total.template include_neighbours<kWarp>();
  return total;
}

template <int N, class Operation = Add, class Term>
float lane_sum(Term term) {
  return lane_sums<N>([&](int i) { return Sums<1, Operation>{{{term(i)}}}; })[0];
}

// Stores a value that every lane holds.
inline void set_once(float& place, float value) {
  if (lane() == 0) place = value;
}

}  // namespace dnc
