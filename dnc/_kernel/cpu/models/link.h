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

// With wide vectors, the backward pass is bound by the cache. So it keeps a link only every few
// steps, and remakes the others in registers. With narrow ones, the arithmetic takes longer.
constexpr bool kRemakesLinks = kLanes == 16;
constexpr int kLongestTrail = kRemakesLinks ? 4 : 1;

// What one write head does to its link in one step.
struct LinkUpdate {
  Rows precedence, writes;
};

// Vector j of each of the four rows from i.
struct Tile {
  Vec rows[4];

  Tile() = default;
  DNC_INLINE Tile(Rows link, Index i, Index j) {
    DNC_FOUR(r) rows[r] = held(link.lanes(i)[4 * j + r]);
  }

  DNC_INLINE Vec& operator[](int r) { return rows[r]; }

  DNC_INLINE void store(Rows link, Index i, Index j) const {
    DNC_FOUR(r) link.lanes(i)[4 * j + r] = rows[r];
  }

  // The diagonal affects no other element, so it can be zeroed once after several updates.
  DNC_INLINE void update_link(LinkUpdate update, Index i, Index j) {
    const Vec kept = 1 - update.writes.lanes()[j], p_j = held(update.precedence.lanes()[j]);
    DNC_FOUR(r) {
      const Vec w_i = splat(update.writes[0][i + r]);
      rows[r] = (kept - w_i) * rows[r] + w_i * p_j;
    }
  }

  DNC_INLINE void zero_diagonal(Index i, Index j) {
    if (__builtin_expect(size_t(i) / kLanes != size_t(j), true)) return;
    DNC_FOUR(r) rows[r] = lane_numbers() == int(i % kLanes + r) ? Vec{} : rows[r];
  }
};

// A link as it was `count` updates ago, and those updates.
struct LinkTrail {
  Rows link;
  LinkUpdate updates[kLongestTrail];
  int count;

  DNC_INLINE Tile after(int made, Index i, Index j) const {
    Tile tile(link, i, j);
#pragma GCC unroll 4
    for (int k = 0; k < made; ++k) tile.update_link(updates[k], i, j);
    return tile;
  }

  // Calls `visit` with the count as a constant.
  template <int Count = 1, class Visit>
  DNC_INLINE void with_count(Visit visit) const {
    if constexpr (Count < kLongestTrail)
      if (count > Count) return with_count<Count + 1>(visit);
    visit(std::integral_constant<int, Count>());
  }

  template <int Count>
  DNC_INLINE void replay(Shape s, Index i, Rows to) const {
    for (Index j = 0; j < s.n; ++j) {
      Tile tile = after(Count, i, j);
      tile.zero_diagonal(i, j), tile.store(to, i, j);
    }
  }
};

// The weightings of `directional_weights`, or their gradients, with a row for each read head.
struct Directions {
  Rows reads, forward, backward;
};

// `update_link` and `directional_weights`. It adds to both directions. `after` may be `before`.
DNC_INLINE void follow_link(Shape s, Index heads, Index i, Rows before, LinkUpdate update,
                            Rows after, Directions to) {
  auto follow = [&](Index h, auto link) __attribute__((always_inline)) {
    Vec reads_i[4], forward_i[4] = {};
    DNC_FOUR(r) reads_i[r] = splat(to.reads[h][i + r]);
    for (Index j = 0; j < s.n; ++j) {
      Tile l = link(j);
      const Vec reads_j = held(to.reads.lanes(h)[j]);
      Vec backward_j = to.backward.lanes(h)[j];
      DNC_FOUR(r) forward_i[r] += l[r] * reads_j, backward_j += l[r] * reads_i[r];
      to.backward.lanes(h)[j] = backward_j;
    }
    four(to.forward.from(h), i) += sums(forward_i[0], forward_i[1], forward_i[2], forward_i[3]);
  };
  follow(0, [&](Index j) {
    Tile tile(before, i, j);
    tile.update_link(update, i, j), tile.zero_diagonal(i, j), tile.store(after, i, j);
    return tile;
  });
  for (Index h = 1; h < heads; ++h) follow(h, [&](Index j) { return Tile(after, i, j); });
}

// The gradients that `follow_link_backward` adds to, and its room for work.
struct LinkGradient {
  Directions directions;  // of which `forward` and `backward` are given
  LinkUpdate update;
  // Sums along rows, until `add_rows`: each read head's, then the write head's. In one array
  // with the sums down columns, each wide load would wait for the narrow store before it.
  Rows by_row;
  // The link before and after the step. If links are remade, these are room for four rows of each,
  // with a stride of 0.
  Rows old, current;

  void add_rows(Shape s, Index heads) const {
    for (Index h = 0; h < heads; ++h) add(directions.reads[h], by_row[h], s.slots);
    add(update.writes[0], by_row[heads], s.slots);
  }
};

enum LinkStages { kRemake = 1, kFollow = 2, kUpdate = 4 };

// Some stages of the backward pass, in one loop: making the link again from `Count` updates, and
// the gradients of `directional_weights` for read head h, and of `update_link`.
template <int Stages, int Count>
DNC_INLINE void link_pass_backward(Shape s, Index heads, Index h, Index i, const LinkTrail& trail,
                                   Rows reads, Rows d_link, const LinkGradient& d) {
  const LinkUpdate update = trail.updates[Count - 1];
  Vec w_i[4], reads_i[4], d_forward_i[4], d_reads_i[4] = {}, d_w_i[4] = {};
  DNC_FOUR(r) w_i[r] = splat(update.writes[0][i + r]), reads_i[r] = splat(reads[h][i + r]);
  DNC_FOUR(r) d_forward_i[r] = splat(d.directions.forward[h][i + r]);
  for (Index j = 0; j < s.n; ++j) {
    Tile old, current, g;
    if (Stages & kRemake) {
      current = old = trail.after(Count - 1, i, j);
      current.update_link(update, i, j), current.zero_diagonal(i, j);
      if (!(Stages & kUpdate)) old.store(d.old, i, j), current.store(d.current, i, j);
    }
    g = Tile(d_link, i, j);
    if (Stages & kFollow) {
      if (!(Stages & kRemake)) current = Tile(d.current, i, j);
      const Vec d_backward_j = held(d.directions.backward.lanes(h)[j]);
      Vec d_reads_j = d.directions.reads.lanes(h)[j];
      DNC_FOUR(r)
        d_reads_i[r] += current[r] * d_backward_j, d_reads_j += current[r] * d_forward_i[r];
      d.directions.reads.lanes(h)[j] = d_reads_j;
      const Vec reads_j = held(reads.lanes(h)[j]);
      DNC_FOUR(r) g[r] = g[r] + d_forward_i[r] * reads_j + reads_i[r] * d_backward_j;
    }
    if (Stages & kUpdate) {
      if (!(Stages & kRemake)) old = Tile(d.old, i, j);
      g.zero_diagonal(i, j);
      const Vec kept = 1 - update.writes.lanes()[j], p_j = update.precedence.lanes()[j];
      Vec d_w_j = d.update.writes.lanes()[j], d_p_j = d.update.precedence.lanes()[j];
      DNC_FOUR(r) {
        d_w_i[r] += g[r] * (p_j - old[r]), d_w_j -= g[r] * old[r], d_p_j += g[r] * w_i[r];
        g[r] *= kept - w_i[r];
      }
      d.update.writes.lanes()[j] = d_w_j, d.update.precedence.lanes()[j] = d_p_j;
    }
    g.store(d_link, i, j);
  }
  if (Stages & kFollow)
    four(d.by_row.from(h), i) = sums(d_reads_i[0], d_reads_i[1], d_reads_i[2], d_reads_i[3]);
  if (Stages & kUpdate)
    four(d.by_row.from(heads), i) = sums(d_w_i[0], d_w_i[1], d_w_i[2], d_w_i[3]);
}

// Turns `d_link` into the gradient of the link before the last of `Count` updates.
template <int Count, class... Arrays>
DNC_INLINE void follow_link_backward(Shape s, Index heads, const Arrays&... arrays) {
  if (!kRemakesLinks) {
    for (Index h = 0; h < heads; ++h) link_pass_backward<kFollow, Count>(s, heads, h, arrays...);
    link_pass_backward<kUpdate, Count>(s, heads, 0, arrays...);
  } else if (heads == 1) {
    link_pass_backward<kRemake | kFollow | kUpdate, Count>(s, heads, 0, arrays...);
  } else {
    link_pass_backward<kRemake | kFollow, Count>(s, heads, 0, arrays...);
    for (Index h = 1; h + 1 < heads; ++h)
      link_pass_backward<kFollow, Count>(s, heads, h, arrays...);
    link_pass_backward<kFollow | kUpdate, Count>(s, heads, heads - 1, arrays...);
  }
}

}  // namespace dnc
