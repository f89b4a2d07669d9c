// Temporal links, from addressing.py, under the conventions of addressing.h.
#pragma once

#include "addressing.h"

namespace dnc {

using Link = Table<kSlots, kSlots>;

// For one warp.
inline void update_precedence(const Weighting& before, const Weighting& writes, Weighting& after) {
  const float written = lane_sum<kSlots>([&](int i) { return writes[i]; });
  each_lane<kSlots>([&](int i) { after[i] = (1 - written) * before[i] + writes[i]; });
}

// For one warp. Turns `d_precedence` into the gradient of the precedence before.
inline void update_precedence_backward(const Weighting& before, const Weighting& writes,
                                       Weighting& d_precedence, Weighting& d_writes) {
  const Sums<2> sums =
      lane_sums<kSlots>([&](int i) { return terms(writes[i], d_precedence[i] * before[i]); });
  each_lane<kSlots>([&](int i) {
    d_writes[i] += d_precedence[i] - sums[1];
    d_precedence[i] *= 1 - sums[0];
  });
}

// One write head's `update_link` and `directional_weights`, in one pass over the link either way.
struct FollowLinks {
  const Weighting &precedence, &writes;
  const Weights<kReads>& reads;

  float update_link(float before, int i, int j) const {
    const float after = (1 - writes[i] - writes[j]) * before + writes[i] * precedence[j];
    return i == j ? 0 : after;
  }

  void forward(Link& link, Weights<kReads>& forwards, Weights<kReads>& backwards) const {
    zero(forwards);
    sweep<kReads, kReads>(
        link,
        [&](int i, int j, auto& along, auto& down) {
          const float current = update_link(link[i][j], i, j);
          for (int h = 0; h < kReads; ++h)
            along[h] += current * reads[h][j], down[h] += current * reads[h][i];
          return current;
        },
        [&](int i, auto sums) {
          for (int h = 0; h < kReads; ++h) forwards[h][i] += sums[h];
        },
        [&](int j, int h, float sum) { backwards[h][j] = sum; });
  }

  // Turns `d_link` into the gradient of the link before.
  void backward(const Link& before, const Weights<kReads>& d_forwards,
                const Weights<kReads>& d_backwards, Link& d_link, Weighting& d_precedence,
                Weighting& d_writes, Weights<kReads>& d_reads) const {
    sweep<kReads + 1, kReads + 2>(
        d_link,
        [&](int i, int j, auto& along, auto& down) {
          const float old = before[i][j], current = update_link(old, i, j);
          float d = d_link[i][j];
          for (int h = 0; h < kReads; ++h) {
            d += d_forwards[h][i] * reads[h][j];
            d += reads[h][i] * d_backwards[h][j];
            along[h] += current * d_backwards[h][j], down[h] += current * d_forwards[h][i];
          }
          if (i == j) d = 0;
          along[kReads] += d * (precedence[j] - old);
          down[kReads] -= d * old, down[kReads + 1] += d * writes[i];
          return d * (1 - writes[i] - writes[j]);
        },
        [&](int i, auto sums) {
          for (int h = 0; h < kReads; ++h) d_reads[h][i] += sums[h];
          d_writes[i] += sums[kReads];
        },
        [&](int j, int k, float sum) {
          (k < kReads ? d_reads[k] : k == kReads ? d_writes : d_precedence)[j] += sum;
        });
  }
};

}  // namespace dnc
