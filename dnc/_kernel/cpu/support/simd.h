// Vectors of floats, and the elementary functions on them. The compiler's flags set their width.
#pragma once

#include <cstddef>
#include <cstdint>
#include <cstring>
#include <utility>
#if defined(__SSE2__)
#include <immintrin.h>
#endif

#define DNC_INLINE inline __attribute__((always_inline))
// For a function whose lambdas are too long for the compiler to inline unasked.
#define DNC_FLAT __attribute__((flatten))
#define DNC_UNROLLED(r, count) _Pragma("GCC unroll 4") for (int r = 0; r < count; ++r)
#define DNC_FOUR(r) DNC_UNROLLED(r, 4)

namespace dnc {

using Index = std::ptrdiff_t;

#if defined(DNC_LANES)  // lets the sanitizers try a width that their machine lacks
constexpr int kLanes = DNC_LANES;
#elif defined(__AVX512F__)
constexpr int kLanes = 16;
#elif defined(__AVX2__)
constexpr int kLanes = 8;
#else
constexpr int kLanes = 4;
#endif

// Aligned like a float, since XLA promises no more about where it puts the tape.
typedef float Vec __attribute__((vector_size(4 * kLanes), aligned(4)));
typedef int32_t Ints __attribute__((vector_size(4 * kLanes), aligned(4)));
typedef uint32_t Bits __attribute__((vector_size(4 * kLanes), aligned(4)));
typedef float Quad __attribute__((vector_size(16), aligned(4)));

constexpr Index vectors(Index floats) { return (floats + kLanes - 1) / kLanes; }
constexpr Index padded(Index floats) { return vectors(floats) * kLanes; }

DNC_INLINE Vec splat(float x) { return x - Vec{}; }
DNC_INLINE Ints lane_numbers() {
  static constexpr int32_t kNumbers[] = {0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15};
  return *reinterpret_cast<const Ints*>(kNumbers);
}

// For a vector that is loaded and then used twice. GCC would load it again for each use, and with
// AVX2 the loads then take longer than the arithmetic.
DNC_INLINE Vec held(Vec v) {
#if defined(__AVX2__)
  asm("" : "+v"(v));
#endif
  return v;
}

// Up to one vector of an array that has no padding. Lanes past its end read as zero.
struct Part {
  Index at;
  int count;

  DNC_INLINE Vec load(const float* array) const {
    if (count == kLanes) return *reinterpret_cast<const Vec*>(array + at);
#if defined(__AVX512F__)
    return _mm512_maskz_loadu_ps((1u << count) - 1, array + at);
#elif defined(__AVX2__)
    return _mm256_maskload_ps(array + at, (__m256i)(lane_numbers() < count));
#else
    Vec v{};
    for (int i = 0; i < count; ++i) v[i] = array[at + i];
    return v;
#endif
  }

  DNC_INLINE void store(float* array, Vec v) const {
    if (count == kLanes) return void(*reinterpret_cast<Vec*>(array + at) = v);
#if defined(__AVX512F__)
    _mm512_mask_storeu_ps(array + at, (1u << count) - 1, v);
#else
    for (int i = 0; i < count; ++i) array[at + i] = v[i];
#endif
  }

  DNC_INLINE Vec keep(Vec v, float otherwise = 0) const {
    return count == kLanes ? v : lane_numbers() < count ? v : splat(otherwise);
  }
};

template <class Body>
DNC_INLINE void for_parts(Index floats, Body body) {
  Index at = 0;
  for (; at + kLanes <= floats; at += kLanes) body(Part{at, kLanes});
  if (at < floats) body(Part{at, int(floats - at)});
}

DNC_INLINE Quad quad(Vec v, int which) {
  Quad q;
  std::memcpy(&q, reinterpret_cast<const char*>(&v) + sizeof q * which, sizeof q);
  return q;
}

DNC_INLINE Quad fold(Vec v) {
  if constexpr (kLanes == 16) return (quad(v, 0) + quad(v, 1)) + (quad(v, 2) + quad(v, 3));
  return kLanes == 8 ? quad(v, 0) + quad(v, 1) : quad(v, 0);
}

DNC_INLINE float sum(Vec v) {
  const Quad q = fold(v);
  return (q[0] + q[2]) + (q[1] + q[3]);
}

// Returns `x` if that is a NaN. GCC would compare and then blend.
DNC_INLINE Vec at_least(Vec low, Vec x) {
#if defined(__AVX512F__)
  return _mm512_maskz_max_ps(0xffff, low, x);
#elif defined(__AVX2__)
  return _mm256_max_ps(low, x);
#else
  return x < low ? low : x;
#endif
}

DNC_INLINE Vec at_most(Vec high, Vec x) {
#if defined(__AVX512F__)
  return _mm512_maskz_min_ps(0xffff, high, x);
#elif defined(__AVX2__)
  return _mm256_min_ps(high, x);
#else
  return x > high ? high : x;
#endif
}

DNC_INLINE float largest(Vec v) {
  Quad q = quad(v, 0);
  for (int i = 1; i < kLanes / 4; ++i) q = quad(v, i) > q ? quad(v, i) : q;
  const float a = q[0] > q[1] ? q[0] : q[1], b = q[2] > q[3] ? q[2] : q[3];
  return a > b ? a : b;
}

// False if any is a NaN.
DNC_INLINE bool all_at_most(Quad q, float bound) {
#if defined(__SSE2__)
  return _mm_movemask_ps(_mm_cmple_ps(q, _mm_set1_ps(bound))) == 15;
#else
  const auto is = q <= bound;
  return is[0] & is[1] & is[2] & is[3];
#endif
}

// In every run of four lanes, takes lanes A and B of `a`, then lanes A and B of `b`.
template <int A, int B, class V, int... Lane>
DNC_INLINE V pick(V a, V b, std::integer_sequence<int, Lane...>) {
#define DNC_SOURCE (Lane / 4 * 4 + (Lane % 2 ? B : A) + (Lane % 4 > 1) * int(sizeof...(Lane)))
#if defined(__clang__)
  return __builtin_shufflevector(a, b, DNC_SOURCE...);
#else
  return __builtin_shuffle(a, b, decltype(a < b){DNC_SOURCE...});
#endif
#undef DNC_SOURCE
}

template <int A, int B, class V>
DNC_INLINE V pick(V a, V b) {
  return pick<A, B>(a, b, std::make_integer_sequence<int, sizeof(V) / 4>{});
}

DNC_INLINE Vec add_neighbours(Vec a, Vec b) { return pick<0, 2>(a, b) + pick<1, 3>(a, b); }

// The sums of four vectors, for little more than the cost of one.
DNC_INLINE Quad sums(Vec a, Vec b, Vec c, Vec d) {
  return fold(add_neighbours(add_neighbours(a, b), add_neighbours(c, d)));
}

// Every comparison from here on is written so that a NaN passes through.
DNC_INLINE Vec clamp(Vec x, float low, float high) {
  return at_most(splat(high), at_least(splat(low), x));
}

DNC_INLINE Vec sqrt(Vec x) {
#if defined(__AVX512F__)
  return _mm512_maskz_sqrt_ps(0xffff, x);
#elif defined(__AVX2__)
  return _mm256_sqrt_ps(x);
#else
  for (int i = 0; i < kLanes; ++i) x[i] = __builtin_sqrtf(x[i]);
  return x;
#endif
}

// Splits e^x into power * (1 + rest), where power is a power of two. The clamp keeps that normal.
DNC_INLINE Vec exp_rest(Vec x, Vec& power) {
  constexpr float kRound = 12582912;  // adding 1.5 * 2^23 leaves an integer in the low bits
  x = clamp(x, -87, 88);
  const Vec shifted = x * 1.44269504f + kRound, n = shifted - kRound;
  power = (Vec)(((Bits)shifted + 127) << 23);
  const Vec r = x - n * 0.693359375f + n * 2.12194440e-4f;  // log 2, in two parts
  // Terms go in pairs, since a short loop is bound by the length of this chain.
  const Vec z = r * r, tail = (1 / 24.f + r * (1 / 120.f)) + z * (1 / 720.f + r * (1 / 5040.f));
  return r + z * ((1 / 2.f + r * (1 / 6.f)) + z * tail);
}

DNC_INLINE Vec exp(Vec x) {
  Vec power;
  const Vec rest = exp_rest(x, power);
  return power + power * rest;
}

DNC_INLINE Vec sigmoid(Vec x) { return 1 / (1 + exp(-x)); }

DNC_INLINE Vec tanh(Vec x) {
  Vec power;
  const Vec rest = exp_rest(2 * clamp(x, -10, 10), power), expm1 = (power - 1) + power * rest;
  return expm1 / (expm1 + 2);
}

// log((1 + s) / (1 - s)) by its series, for |s| up to 1/3.
DNC_INLINE Vec log_ratio(Vec s) {
  const Vec z = s * s, y = z * z, tail = (2 / 9.f + z * (2 / 11.f)) + y * (2 / 13.f);
  return s * ((2 + z * (2 / 3.f)) + y * ((2 / 5.f + z * (2 / 7.f)) + y * tail));
}

// For positive x. The last term brings back a NaN, which the bit operations lose.
DNC_INLINE Vec log(Vec x) {
  const Ints exponent = (Ints)((Bits)x - 0x3f3504f3u) >> 23;  // leaves a factor from sqrt(1/2) up
  const Vec factor = (Vec)((Bits)x - ((Bits)exponent << 23));
  const Vec whole = __builtin_convertvector(exponent, Vec);
  return whole * 0.693147181f + log_ratio((factor - 1) / (factor + 1)) + (x - x);
}

DNC_INLINE Vec softplus(Vec x) {
  const Vec small = exp(x < 0 ? x : -x);
  return (x < 0 ? Vec{} : x) + log_ratio(small / (2 + small));
}

// Allocation weights fall through the denormals, which are slow. This flushes them while it lives.
class FlushDenormals {
 public:
  FlushDenormals() : saved_(get()) { set(saved_ | kFlush); }
  ~FlushDenormals() { set(saved_); }

 private:
#if defined(__SSE2__)
  static constexpr uint64_t kFlush = 0x8040;
  static uint64_t get() { return _mm_getcsr(); }
  static void set(uint64_t mode) { _mm_setcsr(unsigned(mode)); }
#elif defined(__aarch64__)
  static constexpr uint64_t kFlush = 1 << 24;
  static uint64_t get() {
    uint64_t mode;
    asm volatile("mrs %0, fpcr" : "=r"(mode));
    return mode;
  }
  static void set(uint64_t mode) { asm volatile("msr fpcr, %0" : : "r"(mode) : "memory"); }
#else
  static constexpr uint64_t kFlush = 0;
  static uint64_t get() { return 0; }
  static void set(uint64_t) {}
#endif
  uint64_t saved_;
};

}  // namespace dnc
