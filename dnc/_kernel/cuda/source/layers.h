// The functions of layers.py, each forward beside its backward.
#pragma once

#include "block.h"

namespace dnc {

inline float sigmoid(float x) { return 1 / (1 + expf(-x)); }
inline float softplus(float x) { return fmaxf(x, 0) + log1pf(expf(-fabsf(x))); }

inline bool is_clipped(float x) { return kClip > 0 && fabsf(x) > kClip; }
inline float clip(float x) { return is_clipped(x) ? copysignf(kClip, x) : x; }
inline float clip_backward(float x, float d) { return is_clipped(x) ? 0 : d; }

// The floats of a matrix of weights, whose rows program.py pads to whole quads.
constexpr int matrix_size(int rows, int columns) {
  return rows * divide_up(columns, kQuad) * kQuad;
}

// Calls `store(j, (x W)[j])`. The weights are in global memory. The backward pass is given their
// transposes, and so has the same product. XLA makes their gradient, for all steps at once.
template <int Inputs, int Outputs, class Store>
void dense(const float* weights, const float* x, Store store) {
  constexpr int kQuads = divide_up(Outputs, kQuad);
  sum_across<1, kQuads, Inputs>(
      [&](int, int quad, int i) {
        const float4 w = __ldg(reinterpret_cast<const float4*>(weights) + i * kQuads + quad);
        return terms(x[i] * w.x, x[i] * w.y, x[i] * w.z, x[i] * w.w);
      },
      [&](int, int quad, Sums<kQuad> y) {
#pragma unroll
        for (int k = 0; k < kQuad; ++k)
          if (const int j = quad * kQuad + k; Outputs % kQuad == 0 || j < Outputs) store(j, y[k]);
      });
}

template <int Width>
struct LayerNorm {
  static constexpr float kEpsilon = 1e-5f;
  Row<Width> normalised;
  float deviation;

  // Works in place. The weights are the scales, then the offsets.
  void forward(const float* weights, float* x) {
    each_warp<1>([&](int) {
      const float mean = lane_sum<Width>([&](int i) { return x[i]; }) / Width;
      const float squares = lane_sum<Width>([&](int i) { return (x[i] - mean) * (x[i] - mean); });
      const float root = sqrtf(squares / Width + kEpsilon);
      set_once(deviation, root);
      each_lane<Width>([&](int i) {
        normalised[i] = (x[i] - mean) / root;
        x[i] = normalised[i] * weights[i] + weights[Width + i];
      });
    });
  }

  // Works in place, and sets this step's share of the weights' gradient.
  void backward(const float* weights, float* d, float* d_weights) const {
    each_warp<1>([&](int) {
      const Sums<2> sums = lane_sums<Width>([&](int i) {
        d_weights[i] = d[i] * normalised[i], d_weights[Width + i] = d[i];
        d[i] *= weights[i];
        return terms(d[i], d[i] * normalised[i]);
      });
      each_lane<Width>(
          [&](int i) { d[i] = (d[i] - (sums[0] + normalised[i] * sums[1]) / Width) / deviation; });
    });
  }
};

// Activations. Each takes one head's part of a field, and gives element k or its gradient.

struct Identity {
  static float forward(const float* x, int k, int) { return x[k]; }
  static float backward(const float*, const float*, const float* d, int k, int) { return d[k]; }
};

struct Sigmoid {
  static float forward(const float* x, int k, int) { return sigmoid(x[k]); }
  static float backward(const float*, const float* y, const float* d, int k, int) {
    return d[k] * y[k] * (1 - y[k]);
  }
};

struct Tanh {
  static float forward(const float* x, int k, int) { return tanhf(x[k]); }
  static float backward(const float*, const float* y, const float* d, int k, int) {
    return d[k] * (1 - y[k] * y[k]);
  }
};

struct Softplus {
  static float forward(const float* x, int k, int) { return softplus(x[k]); }
  static float backward(const float* x, const float*, const float* d, int k, int) {
    return d[k] * sigmoid(x[k]);
  }
};

struct Softmax {
  static float forward(const float* x, int k, int size) {
    float top = x[0], total = 0;
    for (int i = 1; i < size; ++i) top = fmaxf(top, x[i]);
    for (int i = 0; i < size; ++i) total += expf(x[i] - top);
    return expf(x[k] - top) / total;
  }
  static float backward(const float*, const float* y, const float* d, int k, int size) {
    float mean = 0;
    for (int i = 0; i < size; ++i) mean += d[i] * y[i];
    return y[k] * (d[k] - mean);
  }
};

// The interface's fields are a chain of types, in the order of `interface_fields`.
struct NoFields {
  static constexpr int kEnd = 0;
  static float split(const float*, int) { return 0; }
  static float split_backward(const float*, const float*, const float*, int) { return 0; }
};

template <class Previous, int Heads, int Each, class Activation>
struct Field {
  static constexpr int kHeads = Heads, kStart = Previous::kEnd, kEnd = kStart + Heads * Each;

  static int at(int head, int k = 0) { return kStart + head * Each + k; }

  // Returns gate i, of this field or of one before it.
  static float split(const float* vector, int i) {
    if (Heads == 0 || i < kStart) return Previous::split(vector, i);
    const int first = at((i - kStart) / Each);
    return Activation::forward(vector + first, i - first, Each);
  }

  static float split_backward(const float* vector, const float* gates, const float* d, int i) {
    if (Heads == 0 || i < kStart) return Previous::split_backward(vector, gates, d, i);
    const int first = at((i - kStart) / Each);
    return Activation::backward(vector + first, gates + first, d + first, i - first, Each);
  }
};

}  // namespace dnc
