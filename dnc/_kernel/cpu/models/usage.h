// Dynamic memory allocation, from addressing.py, under the conventions of addressing.h.
#pragma once

#include "addressing.h"

namespace dnc {

inline void retention(Shape s, Index heads, const float* free_gates, Rows reads, Vec* retained) {
  for (Index j = 0; j < s.n; ++j) {
    Vec product = splat(1);
    for (Index h = 0; h < heads; ++h) product *= 1 - free_gates[h] * reads.lanes(h)[j];
    retained[j] = product;
  }
}

// Multiplies out the other heads' factors, since a head's own may be zero and cannot be divided by.
inline void retention_backward(Shape s, Index heads, const float* free_gates, Rows reads,
                               const Vec* d_retained, float* d_free_gates, Rows d_reads) {
  for (Index h = 0; h < heads; ++h) {
    Vec d_gate{};
    for (Index j = 0; j < s.n; ++j) {
      Vec d = d_retained[j];
      for (Index other = 0; other < heads; ++other)
        if (other != h) d *= 1 - free_gates[other] * reads.lanes(other)[j];
      d_gate -= d * reads.lanes(h)[j];
      d_reads.lanes(h)[j] -= d * free_gates[h];
    }
    d_free_gates[h] = sum(d_gate);
  }
}

inline void update_usage(Shape s, Index heads, const Vec* before, Rows writes, const Vec* retained,
                         Vec* after) {
  for (Index j = 0; j < s.n; ++j) {
    Vec usage = before[j];
    for (Index h = 0; h < heads; ++h) usage += (1 - usage) * writes.lanes(h)[j];
    after[j] = usage * retained[j];
  }
}

// Turns `d_usage` into the gradient of the usage before, and sets `d_writes`.
inline void update_usage_backward(Shape s, Index heads, const Vec* before, Rows writes,
                                  const Vec* retained, Vec* d_usage, Rows d_writes,
                                  Vec* d_retained) {
  for (Index j = 0; j < s.n; ++j) {
    Vec usage = before[j], d = d_usage[j] * retained[j];
    for (Index h = 0; h < heads; ++h) {
      d_writes.lanes(h)[j] = 1 - usage;
      usage += (1 - usage) * writes.lanes(h)[j];
    }
    d_retained[j] += d_usage[j] * usage;
    for (Index h = heads; h--;) d_writes.lanes(h)[j] *= d, d *= 1 - writes.lanes(h)[j];
    d_usage[j] = d;
  }
}

class Allocation {
 public:
  Allocation(const Config& c, const Storage& storage) : s_(c) {
    for (Table* t : {&weights, &order_, &products_})
      *t = storage.tape.table(storage.rows, c.num_write_heads, s_.slots);
    work_ = storage.scratch.rows(3, s_.slots);
  }

  Table weights;

  void forward(Index row, Index head, const float* usage) const {
    int32_t* order = reinterpret_cast<int32_t*>(order_[row][head]);
    float *out = weights[row][head], *products = products_[row][head], product = 1;
    sort(reinterpret_cast<const Vec*>(usage), order);
    weights[row].from(head).zero();
    for (Index rank = 0; rank < s_.slots; ++rank) {
      if ((products[rank] = product) == 0) break;  // it underflows within a few free slots
      const float u = shifted(usage[order[rank]]);
      out[order[rank]] = (1 - u) * product;
      product *= u;
    }
  }

  // One recurrence from the last rank to the first, with no division.
  void backward(Index row, Index head, const float* usage, const float* d_out,
                float* d_usage) const {
    const int32_t* order = reinterpret_cast<const int32_t*>(order_[row][head]);
    const float* products = products_[row][head];
    float d_product = 0;
    for (Index rank = std::find(products, products + s_.slots, 0.f) - products; rank--;) {
      const Index slot = order[rank];
      const float u = shifted(usage[slot]);
      d_usage[slot] += (1 - kEpsilon) * products[rank] * (d_product - d_out[slot]);
      d_product = d_out[slot] * (1 - u) + d_product * u;
    }
  }

 private:
  template <class T>
  static DNC_INLINE T shifted(T usage) {
    return kEpsilon + (1 - kEpsilon) * usage;
  }

  // A slot's rank is the number of freer slots, counted a vector at a time. Keys are compared as
  // integers, which order even NaNs, so that the ranks are always a permutation.
  void sort(const Vec* usage, int32_t* order) const {
    const Shape s = s_;
    int32_t* keys = reinterpret_cast<int32_t*>(work_[0]);
    int32_t *freer = keys + work_.stride, *ties = freer + work_.stride;
    Ints *key_lanes = reinterpret_cast<Ints*>(keys), *freer_lanes = reinterpret_cast<Ints*>(freer);
    for (Index j = 0; j < s.n; ++j) {
      const Ints bits = (Ints)(1 - shifted(usage[j]));
      key_lanes[j] = bits < 0 ? bits ^ INT32_MAX : bits;
      reinterpret_cast<Ints*>(ties)[j] = Ints{};
    }
    Index j = 0;
    for (; j + 4 <= s.n; j += 4) count_above<4>(keys, key_lanes + j, freer_lanes + j);
    for (; j + 2 <= s.n; j += 2) count_above<2>(keys, key_lanes + j, freer_lanes + j);
    if (j < s.n) count_above<1>(keys, key_lanes + j, freer_lanes + j);
    for (Index i = 0; i < s.slots; ++i) order[freer[i] + ties[freer[i]]++] = int32_t(i);
  }

  template <int Width>
  DNC_INLINE void count_above(const int32_t* keys, const Ints* these, Ints* counts) const {
    Ints above[Width] = {};
    for (Index i = 0; i < s_.slots; ++i)
#pragma GCC unroll 4
      for (int j = 0; j < Width; ++j) {
        // AVX-512 adds under a mask. Elsewhere, a comparison that holds is a lane of -1.
        if constexpr (kLanes == 16) above[j] = keys[i] > these[j] ? above[j] + 1 : above[j];
        else above[j] -= keys[i] > these[j];
      }
    std::copy_n(above, Width, counts);
  }

  Shape s_;
  Table order_, products_;
  Rows work_;
};

}  // namespace dnc
