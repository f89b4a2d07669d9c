// The functions of addressing.py that the DNC and the NTM share, each forward beside its backward.
//
// Memory is stored word-major, so that neighbouring threads take neighbouring slots. A backward
// function adds to the gradients of weightings and memory, and sets those of gates.
#pragma once

#include "controller.h"
#include "sweep.h"

namespace dnc {

constexpr float kEpsilon = 1e-6f;

using Weighting = Row<kSlots>;
template <int Heads>
using Weights = Table<Heads, kSlots>;
using Memory = Table<kWord, kSlots>;

// Returns a memory as a function of the element and the slot.
inline auto elements(const Memory& memory) {
  return [&](int w, int i) { return memory[w][i]; };
}

// For one warp. Sets `out` to the softmax of `logit(i)`.
template <class Logit>
void softmax_slots(Weighting& out, Logit logit) {
  const float top = lane_sum<kSlots, Largest>([&](int i) { return out[i] = logit(i); });
  const float total = lane_sum<kSlots>([&](int i) { return out[i] = expf(out[i] - top); });
  each_lane<kSlots>([&, share = 1 / total](int i) { out[i] *= share; });
}

// Content lookup for one kind of head, with what its backward pass needs.
template <class Keys, class Strengths, class Masks = Field<NoFields, 0, 1, Identity>>
struct ContentWeights {
  static constexpr int kHeads = Keys::kHeads;
  Weights<kHeads> weights, cosines, norms;
  Row<kHeads> key_norms;

  static float mask(const float* gates, int h, int w) {
    return Masks::kHeads ? gates[Masks::at(h, w)] : 1;
  }

  void forward(const float* gates, const Memory& memory) {
    sum_across<kHeads, kSlots, kWord>(
        [&](int h, int i, int w) {
          const float m = mask(gates, h, w), value = m * memory[w][i];
          const float key = m * gates[Keys::at(h, w)];
          return terms(key * value, value * value, key * key);
        },
        [&](int h, int i, Sums<3> sums) {
          const float norm = sqrtf(sums[1] + kEpsilon), key_norm = sqrtf(sums[2] + kEpsilon);
          cosines[h][i] = sums[0] / (key_norm * norm + kEpsilon), norms[h][i] = norm;
          if (i == 0) key_norms[h] = key_norm;
        });
    each_warp<kHeads>([&](int h) {
      const float strength = gates[Strengths::at(h)];
      softmax_slots(weights[h], [&](int i) { return strength * cosines[h][i]; });
    });
  }

  // `memory(w, i)` gives what was looked in.
  // To spare shared memory, it keeps two gradients in the places of what it has finished with.
  template <class Words>
  void backward(const float* gates, Words memory, const Weights<kHeads>& d_weights, float* d_gates,
                Memory& d_memory) {
    Weights<kHeads>&d_dots = cosines, &d_squares = norms;  // the second is twice the gradient
    each_warp<kHeads>([&](int h) {
      const float key_norm = key_norms[h], strength = gates[Strengths::at(h)];
      const float mean = lane_sum<kSlots>([&](int i) { return d_weights[h][i] * weights[h][i]; });
      const Sums<2> sums = lane_sums<kSlots>([&](int i) {
        const float cosine = cosines[h][i], norm = norms[h][i];
        const float d_logit = weights[h][i] * (d_weights[h][i] - mean);
        const float d_dot = d_dots[h][i] = strength * d_logit / (key_norm * norm + kEpsilon);
        d_squares[h][i] = -d_dot * cosine * key_norm / norm;
        return terms(d_logit * cosine, -d_dot * cosine * norm);
      });
      set_once(d_gates[Strengths::at(h)], sums[0]);
      // The gradients through the key's own norm, to which the next loop adds.
      each_lane<kWord>([&, d_square = sums[1] / key_norm](int w) {
        const float m = mask(gates, h, w), key = gates[Keys::at(h, w)];
        d_gates[Keys::at(h, w)] = d_square * key * m * m;
        if (Masks::kHeads) d_gates[Masks::at(h, w)] = d_square * key * key * m;
      });
    });
    sweep<kHeads + Masks::kHeads, 0>(
        d_memory,
        [&](int w, int i, auto& along, auto&) {
          const float value = memory(w, i);
          float d = d_memory[w][i];
          for (int h = 0; h < kHeads; ++h) {
            const float m = mask(gates, h, w), d_value = d_squares[h][i] * value;
            d += m * m * (gates[Keys::at(h, w)] * d_dots[h][i] + d_value);
            along[h] += d_dots[h][i] * value;
            if (Masks::kHeads) along[kHeads + h] += d_value * value;
          }
          return d;
        },
        [&](int w, auto sums) {
          for (int h = 0; h < kHeads; ++h) {
            const float m = mask(gates, h, w), key = gates[Keys::at(h, w)];
            d_gates[Keys::at(h, w)] += sums[h] * m * m;
            if (Masks::kHeads)
              d_gates[Masks::at(h, w)] += (2 * sums[h] * key + sums[kHeads + h]) * m;
          }
        });
  }
};

// Erasing and adding. `before(w, i)` gives the memory that is written to.
template <class Values, class Erases>
struct WriteMemory {
  const float* gates;
  const Weights<kWrites>& weights;

  // Returns the share of an element that the heads leave, apart from one of them.
  float kept(int w, int i, int apart_from = -1) const {
    float product = 1;
    for (int h = 0; h < kWrites; ++h)
      if (h != apart_from) product *= 1 - weights[h][i] * gates[Erases::at(h, w)];
    return product;
  }

  // Returns the memory after the write, as a function like `before`. It costs less than a load.
  template <class Before>
  auto written(Before before) const {
    return [*this, before](int w, int i) {
      float value = before(w, i) * kept(w, i);
      for (int h = 0; h < kWrites; ++h) value += weights[h][i] * gates[Values::at(h, w)];
      return value;
    };
  }

  template <class Before>
  void forward(Before before, Memory& after) const {
    sweep<0, 0>(after, [&](int w, int i, auto&, auto&) { return written(before)(w, i); });
  }

  // Turns `d_memory` from the gradient after the write into that before it.
  template <class Before>
  void backward(Before before, float* d_gates, Weights<kWrites>& d_weights,
                Memory& d_memory) const {
    each<kWrites, kWord>(
        [&](int h, int w) { d_gates[Values::at(h, w)] = d_gates[Erases::at(h, w)] = 0; });
    sweep<2 * kWrites, kWrites>(
        d_memory,
        [&](int w, int i, auto& along, auto& down) {
          const float d = d_memory[w][i];
          for (int h = 0; h < kWrites; ++h) {
            const float d_erased = -d * before(w, i) * kept(w, i, h);
            along[h] += d * weights[h][i], along[kWrites + h] += d_erased * weights[h][i];
            down[h] += d * gates[Values::at(h, w)] + d_erased * gates[Erases::at(h, w)];
          }
          return d * kept(w, i);
        },
        [&](int w, auto sums) {
          for (int h = 0; h < kWrites; ++h)
            d_gates[Values::at(h, w)] += sums[h], d_gates[Erases::at(h, w)] += sums[kWrites + h];
        },
        [&](int i, int h, float sum) { d_weights[h][i] += sum; });
  }
};

inline void read_memory(const Memory& memory, const Weights<kReads>& weights, ReadWords& words) {
  zero(words);
  sweep<kReads, 0>(
      memory,
      [&](int w, int i, auto& along, auto&) {
        for (int h = 0; h < kReads; ++h) along[h] += weights[h][i] * memory[w][i];
        return memory[w][i];
      },
      [&](int w, auto sums) {
        for (int h = 0; h < kReads; ++h) words[h][w] += sums[h];
      });
}

template <class Words>
void read_memory_backward(Words memory, const Weights<kReads>& weights, const ReadWords& d_words,
                          Weights<kReads>& d_weights, Memory& d_memory) {
  sweep<0, kReads>(
      d_memory,
      [&](int w, int i, auto&, auto& down) {
        float d = d_memory[w][i];
        for (int h = 0; h < kReads; ++h)
          d += d_words[h][w] * weights[h][i], down[h] += d_words[h][w] * memory(w, i);
        return d;
      },
      Nothing(), [&](int i, int h, float sum) { d_weights[h][i] += sum; });
}

inline float interpolate(float first, float second, float gate) {
  return gate * first + (1 - gate) * second;
}

inline float floored(float weight) { return (weight < 0 ? 0 : weight) + kEpsilon; }

// For one warp.
inline void sharpen(const Weighting& weights, float exponent, Weighting& out) {
  softmax_slots(out, [&](int i) { return exponent * logf(floored(weights[i])); });
}

// For one warp. Sets `d_weights`, which may be `d_out`, and returns the exponent's gradient.
inline float sharpen_backward(const Weighting& weights, float exponent, const Weighting& out,
                              const Weighting& d_out, Weighting& d_weights) {
  const float mean = lane_sum<kSlots>([&](int i) { return d_out[i] * out[i]; });
  return lane_sum<kSlots>([&](int i) {
    const float d_logit = out[i] * (d_out[i] - mean);
    d_weights[i] = weights[i] < 0 ? 0 : exponent * d_logit / floored(weights[i]);
    return d_logit * logf(floored(weights[i]));
  });
}

}  // namespace dnc
