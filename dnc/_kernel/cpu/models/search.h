// The two passes of memory/sam.py over all slots in use. The rest of a step touches only a few.
#pragma once

#include "addressing.h"
#include "sparse.h"

namespace dnc {

// What `nearest` multiplies a row's dot product by, or 0 for an empty row.
DNC_INLINE float search_scale(const float* row, Index word) {
  const float squares = dot(row, row, word);
  return squares == 0 ? 0 : 1 / std::sqrt(squares + kEpsilon);
}

// Offers every row to some heads, which share each load of it.
template <int Heads>
DNC_FLAT void offer_rows(const float* words, const float* scales, Index begin, Index end,
                         Index word, const float* keys, SparseWeights found) {
  for (Index first = begin; first < end; first += 4) {
    const float* rows[4];
    DNC_FOUR(r) rows[r] = words + std::min(first + r, end - 1) * word;
    Vec dots[Heads][4] = {};
    for_parts(word, [&](Part p) {
      Vec key[Heads];
      DNC_FOUR(h)
        if (h < Heads) key[h] = held(p.load(keys + h * word));
      DNC_FOUR(r) {
        const Vec row = Heads > 1 ? held(p.load(rows[r])) : p.load(rows[r]);
        DNC_FOUR(h)
          if (h < Heads) dots[h][r] += key[h] * row;
      }
    });
    const Quad scale = *reinterpret_cast<const Quad*>(scales + first);
    DNC_FOUR(h)
      if (h < Heads) {
        const Quad closeness = sums(dots[h][0], dots[h][1], dots[h][2], dots[h][3]) * scale;
        const SparseWeights best = found[h];
        if (__builtin_expect(all_at_most(closeness, best.values[best.count - 1]), true)) continue;
        for (Index r = 0; r < std::min<Index>(4, end - first); ++r)
          if (scales[first + r] != 0) best.offer(Slot(first + r), closeness[r]);
      }
  }
}

// Sets the slots of each head's `found`, and uses its values. `scales` is a padded row.
inline void nearest(const float* words, const float* scales, Index slots, Index word,
                    const float* keys, Index heads, SparseWeights found) {
  constexpr Index kBlock = 64;  // rows that stay in the first-level cache for the later heads
  found.clear(heads, -INFINITY);
  for (Index begin = 0; begin < slots; begin += kBlock)
    for (Index h = 0; h < heads; h += 2) {
      const auto offer = h + 1 < heads ? offer_rows<2> : offer_rows<1>;
      offer(words, scales, begin, std::min(slots, begin + kBlock), word, keys + h * word, found[h]);
    }
}

// The first slot with the earliest time of access.
inline Slot least_recently_used(const int32_t* times, Index slots) {
  Slot oldest = 0;
  const auto consider = [&](Slot slot) {
    if (times[slot] < times[oldest] || (times[slot] == times[oldest] && slot < oldest))
      oldest = slot;
  };
  const Index whole = slots / kLanes * kLanes;
  Ints earliest = Ints{} + INT32_MAX, starts{};
  for (Index first = 0; first < whole; first += kLanes) {
    const Ints now = *reinterpret_cast<const Ints*>(times + first), is_earlier = now < earliest;
    earliest = is_earlier ? now : earliest;
    starts = is_earlier ? Ints{} + Slot(first) : starts;
  }
  for (int lane = 0; lane < kLanes && whole; ++lane) consider(starts[lane] + lane);
  for (Index slot = whole; slot < slots; ++slot) consider(Slot(slot));
  return oldest;
}

}  // namespace dnc
