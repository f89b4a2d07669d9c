// Temporal memory linkage, from addressing.py, under the conventions of addressing.h.
//
// The link matrix is the largest array. Each function here works on four of its rows, from `i`,
// so that a caller can take them through every stage while they are in the first-level cache.
// The four are interleaved, a vector of each in turn, so that memory is read in order.
#pragma once

#include "addressing.h"

namespace dnc {

constexpr Index link_rows(Index slots) { return (slots + 3) / 4 * 4; }

inline float unwritten(Shape s, const Vec* writes) {
  Vec total{};
  for (Index j = 0; j < s.n; ++j) total += writes[j];
  return 1 - sum(total);
}

inline void update_precedence(Shape s, const Vec* before, const Vec* writes, Vec* after) {
  const float kept = unwritten(s, writes);
  for (Index j = 0; j < s.n; ++j) after[j] = kept * before[j] + writes[j];
}

// Turns `d` into the gradient of the precedence before.
inline void update_precedence_backward(Shape s, const Vec* before, const Vec* writes, Vec* d,
                                       Vec* d_writes) {
  const float kept = unwritten(s, writes), d_kept = dot(d, before, s.n);
  for (Index j = 0; j < s.n; ++j) d_writes[j] += d[j] - d_kept, d[j] *= kept;
}

DNC_INLINE Quad& four(Rows weighting, Index i) {
  return *reinterpret_cast<Quad*>(weighting[0] + i);
}

DNC_INLINE void zero_diagonal(Index i, Rows link) {
  const Ints offsets = lane_numbers() - int(i % kLanes);
  DNC_FOUR(r) {
    Vec& v = link.lanes(i)[i / kLanes * 4 + r];
    v = offsets == r ? Vec{} : v;
  }
}

// `after` may be `before`.
DNC_INLINE void update_link(Shape s, Index i, Rows before, Rows precedence, Rows writes,
                            Rows after) {
  Vec w_i[4], kept[4];
  DNC_FOUR(r) w_i[r] = splat(writes[0][i + r]), kept[r] = 1 - w_i[r];
  for (Index j = 0; j < s.n; ++j) {
    const Vec w_j = writes.lanes()[j], p_j = precedence.lanes()[j];
    DNC_FOUR(r)
      after.lanes(i)[4 * j + r] = (kept[r] - w_j) * before.lanes(i)[4 * j + r] + w_i[r] * p_j;
  }
  zero_diagonal(i, after);
}

// Turns `d_link` into the gradient of the link before.
DNC_INLINE void update_link_backward(Shape s, Index i, Rows before, Rows precedence, Rows writes,
                                     Rows d_link, Rows d_precedence, Rows d_columns, Rows d_rows) {
  zero_diagonal(i, d_link);
  Vec w_i[4], d_w_i[4] = {};
  DNC_FOUR(r) w_i[r] = splat(writes[0][i + r]);
  for (Index j = 0; j < s.n; ++j) {
    const Vec kept = 1 - writes.lanes()[j], p_j = precedence.lanes()[j];
    Vec d_w_j = d_columns.lanes()[j], d_p_j = d_precedence.lanes()[j];
    DNC_FOUR(r) {
      const Vec d = held(d_link.lanes(i)[4 * j + r]), old = held(before.lanes(i)[4 * j + r]);
      d_w_i[r] += d * (p_j - old), d_w_j -= d * old, d_p_j += d * w_i[r];
      d_link.lanes(i)[4 * j + r] = d * (kept - w_i[r]);
    }
    d_columns.lanes()[j] = d_w_j, d_precedence.lanes()[j] = d_p_j;
  }
  four(d_rows, i) += sums(d_w_i[0], d_w_i[1], d_w_i[2], d_w_i[3]);
}

// For one read head. Adds to both results.
DNC_INLINE void directional_weights(Shape s, Index i, Rows link, Rows reads, Rows forward,
                                    Rows backward) {
  Vec reads_i[4], forward_i[4] = {};
  DNC_FOUR(r) reads_i[r] = splat(reads[0][i + r]);
  for (Index j = 0; j < s.n; ++j) {
    const Vec reads_j = held(reads.lanes()[j]);
    Vec backward_j = backward.lanes()[j];
    DNC_FOUR(r) {
      const Vec l = held(link.lanes(i)[4 * j + r]);
      forward_i[r] += l * reads_j, backward_j += l * reads_i[r];
    }
    backward.lanes()[j] = backward_j;
  }
  four(forward, i) += sums(forward_i[0], forward_i[1], forward_i[2], forward_i[3]);
}

// Here and above, sums by row and by column go to two arrays, for the caller to add. In one array,
// each wide load would wait for the narrow store before it.
DNC_INLINE void directional_weights_backward(Shape s, Index i, Rows link, Rows reads,
                                             Rows d_forward, Rows d_backward, Rows d_link,
                                             Rows d_columns, Rows d_rows) {
  Vec reads_i[4], d_forward_i[4], d_reads_i[4] = {};
  DNC_FOUR(r) reads_i[r] = splat(reads[0][i + r]), d_forward_i[r] = splat(d_forward[0][i + r]);
  for (Index j = 0; j < s.n; ++j) {
    const Vec d_backward_j = held(d_backward.lanes()[j]);
    Vec d_reads_j = d_columns.lanes()[j];
    DNC_FOUR(r) {
      const Vec l = held(link.lanes(i)[4 * j + r]);
      d_reads_i[r] += l * d_backward_j, d_reads_j += l * d_forward_i[r];
    }
    d_columns.lanes()[j] = d_reads_j;
    const Vec reads_j = held(reads.lanes()[j]);
    DNC_FOUR(r) {
      Vec& d = d_link.lanes(i)[4 * j + r];
      d = d + d_forward_i[r] * reads_j + reads_i[r] * d_backward_j;
    }
  }
  four(d_rows, i) += sums(d_reads_i[0], d_reads_i[1], d_reads_i[2], d_reads_i[3]);
}

}  // namespace dnc
