// Dynamic memory allocation, from addressing.py, under the conventions of addressing.h.
#pragma once

#include "addressing.h"

namespace dnc {

// For slot i. A gradient leaves one head out, as its own factor may be zero and cannot divide.
inline float retention(const float* free_gates, const Weights<kReads>& reads, int i,
                       int apart_from = -1) {
  float product = 1;
  for (int h = 0; h < kReads; ++h)
    if (h != apart_from) product *= 1 - free_gates[h] * reads[h][i];
  return product;
}

inline void retention_backward(const float* free_gates, const Weights<kReads>& reads,
                               const Weighting& d_retained, float* d_free_gates,
                               Weights<kReads>& d_reads) {
  each_warp<kReads>([&](int h) {
    const float d_gate = lane_sum<kSlots>([&](int i) {
      const float d = -d_retained[i] * retention(free_gates, reads, i, h);
      d_reads[h][i] += d * free_gates[h];
      return d * reads[h][i];
    });
    set_once(d_free_gates[h], d_gate);
  });
}

// For slot i.
inline float update_usage(float usage, const Weights<kWrites>& writes, int i, float retained) {
  for (int h = 0; h < kWrites; ++h) usage += (1 - usage) * writes[h][i];
  return usage * retained;
}

// Turns `d_usage` into the gradient of the usage before, and sets `d_writes`.
inline void update_usage_backward(const Weighting& before, const Weights<kWrites>& writes,
                                  const Weighting& retained, Weighting& d_usage,
                                  Weights<kWrites>& d_writes, Weighting& d_retained) {
  each<kSlots>([&](int i) {
    float usage = before[i], d = d_usage[i] * retained[i];
    for (int h = 0; h < kWrites; ++h) {
      d_writes[h][i] = 1 - usage;
      usage += (1 - usage) * writes[h][i];
    }
    d_retained[i] += d_usage[i] * usage;
    for (int h = kWrites - 1; h >= 0; --h) d_writes[h][i] *= d, d *= 1 - writes[h][i];
    d_usage[i] = d;
  });
}

// It compares every pair of slots, as `_allocate_by_comparing` does.
struct Allocation {
  Weighting shifted, products, weights;  // a product is of the usages that come before a slot's

  bool is_before(int j, int i) const {
    const float other = 1 - shifted[j], own = 1 - shifted[i];
    return (other > own) | ((other == own) & (j < i));  // `||` would branch
  }

  void forward(const Weighting& usage) {
    each<kSlots>([&](int i) { shifted[i] = kEpsilon + (1 - kEpsilon) * usage[i]; });
    using Product = Sums<1, Multiply>;
    sum_across<1, kSlots, kSlots>(
        [&](int, int i, int j) { return Product{{{is_before(j, i) ? shifted[j] : 1.f}}}; },
        [&](int, int i, Product product) {
          products[i] = product[0], weights[i] = (1 - shifted[i]) * product[0];
        });
  }

  void backward(const Weighting& d_weights, Weighting& d_usage) const {
    sum_across<1, kSlots, kSlots>(
        [&](int, int j, int i) {
          const float term = d_weights[i] * weights[i];
          return terms(is_before(j, i) ? term : 0.f);
        },
        [&](int, int j, Sums<1> later) {
          d_usage[j] += (1 - kEpsilon) * (later[0] / shifted[j] - d_weights[j] * products[j]);
        });
  }
};

}  // namespace dnc
