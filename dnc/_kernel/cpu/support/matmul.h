// Matrix products. Calls are too small and too many for a BLAS, which would repack on every step.
#pragma once

#include <algorithm>

#include "storage.h"
#include "team.h"

namespace dnc {

// Vectors across one tile. Four rows of them, and one more, must fit in the registers.
constexpr int kTile = kLanes == 16 ? 4 : 3;
constexpr Index kPanel = kTile * kLanes;

// A left factor, read one float at a time, so that transposing it is free.
struct Strided {
  const float* data;
  Index down, across;

  Strided(const float* data, Index down, Index across = 1)
      : data(data), down(down), across(across) {}
  Strided(Rows rows) : Strided(rows.data, rows.stride) {}
  Strided transposed() const { return {data, across, down}; }
};

template <int Height, int Width>
DNC_INLINE void multiply_tile(Rows c, const float* a, Index down, Index across, Rows b, Index depth,
                              bool fresh) {
  Vec total[Height][Width];
#pragma GCC unroll 8
  for (int i = 0; i < Height; ++i)
#pragma GCC unroll 4
    for (int j = 0; j < Width; ++j) total[i][j] = fresh ? Vec{} : c.lanes(i)[j];
  for (Index k = 0; k < depth; ++k, a += across) {
    Vec row[Width];
#pragma GCC unroll 4
    for (int j = 0; j < Width; ++j) row[j] = Height > 1 ? held(b.lanes(k)[j]) : b.lanes(k)[j];
#pragma GCC unroll 8
    for (int i = 0; i < Height; ++i)
#pragma GCC unroll 4
      for (int j = 0; j < Width; ++j) total[i][j] += a[i * down] * row[j];
  }
#pragma GCC unroll 8
  for (int i = 0; i < Height; ++i)
#pragma GCC unroll 4
    for (int j = 0; j < Width; ++j) c.lanes(i)[j] = total[i][j];
}

template <int Width>
__attribute__((noinline)) void multiply_strip(Rows c, Strided a, Rows b, Index height, Index depth,
                                              bool fresh) {
  if constexpr (Width == 1)  // four sums would each wait for their own last step
    for (; height >= 8; height -= 8, c = c.from(8), a.data += 8 * a.down)
      multiply_tile<8, Width>(c, a.data, a.down, a.across, b, depth, fresh);
  for (; height >= 4; height -= 4, c = c.from(4), a.data += 4 * a.down)
    multiply_tile<4, Width>(c, a.data, a.down, a.across, b, depth, fresh);
  if (height == 3) multiply_tile<3, Width>(c, a.data, a.down, a.across, b, depth, fresh);
  if (height == 2) multiply_tile<2, Width>(c, a.data, a.down, a.across, b, depth, fresh);
  if (height == 1) multiply_tile<1, Width>(c, a.data, a.down, a.across, b, depth, fresh);
}

enum Into : bool { kAdd, kSet };

// c[height, width] gets a[height, depth] b[depth, width]. The rows of b and c are padded.
inline void multiply(Into into, Rows c, Strided a, Rows b, Index height, Index depth, Index width) {
  for (Index left = vectors(width); left > 0; left -= kTile) {
    if (left >= kTile) multiply_strip<kTile>(c, a, b, height, depth, into);
    else if (left == 3) multiply_strip<3>(c, a, b, height, depth, into);
    else if (left == 2) multiply_strip<2>(c, a, b, height, depth, into);
    else multiply_strip<1>(c, a, b, height, depth, into);
    if (left > kTile) c = c.from(0, kPanel), b = b.from(0, kPanel);
  }
}

// c[i, k] = a[i] . b[k], for padded rows of `width` floats. The rows of c need no padding.
inline void dot_rows(Rows c, Rows a, Rows b, Index height, Index count, Index width) {
  const Index n = vectors(width);
  for (Index k = 0; k < count; k += 4)
    for (Index i = 0; i < height; ++i) {
      const Vec* x = a.lanes(i);
      if (k + 4 > count) {
        for (Index last = k; last < count; ++last) c[i][last] = dot(x, b.lanes(last), n);
        continue;
      }
      Vec total[4] = {};
      for (Index j = 0; j < n; ++j)
#pragma GCC unroll 4
        for (int r = 0; r < 4; ++r) total[r] += x[j] * b.lanes(k + r)[j];
      *reinterpret_cast<Quad*>(c[i] + k) = sums(total[0], total[1], total[2], total[3]);
    }
}

// to[k, j] = from[j, k], in blocks of four by four.
inline void transpose(Rows to, const float* from, Index stride, Index height, Index width) {
  const Index tall = height / 4 * 4, wide = width / 4 * 4;
  for (Index left = 0; left < wide; left += 64)  // so that the rows written stay in cache
    for (Index j = 0; j < tall; j += 4)
      for (Index k = left; k < std::min(wide, left + 64); k += 4) {
        Quad q[4];
        DNC_FOUR(r) q[r] = *reinterpret_cast<const Quad*>(from + (j + r) * stride + k);
        const Quad even[] = {pick<0, 2>(q[0], q[1]), pick<0, 2>(q[2], q[3])};
        const Quad odd[] = {pick<1, 3>(q[0], q[1]), pick<1, 3>(q[2], q[3])};
        q[0] = pick<0, 2>(even[0], even[1]), q[1] = pick<0, 2>(odd[0], odd[1]);
        q[2] = pick<1, 3>(even[0], even[1]), q[3] = pick<1, 3>(odd[0], odd[1]);
        DNC_FOUR(r) *reinterpret_cast<Quad*>(to[k + r] + j) = q[r];
      }
  for (Index j = 0; j < height; ++j)
    for (Index k = j < tall ? wide : 0; k < width; ++k) to[k][j] = from[j * stride + k];
}

// Adds a[height, depth] b[depth, width] to c, for a `b` that is read where it lies. Its width is
// whole vectors. A few rows at a time keep the reading nearly in order.
inline void multiply_unpacked(Rows c, Strided a, Rows b, Index height, Index depth, Index width) {
  constexpr Index kRows = 8;
  for (Index k = 0; k < depth && width; k += kRows, a.data += kRows * a.across)
    multiply(kAdd, c, a, b.from(k), height, std::min(kRows, depth - k), width);
}

// The columns of a matrix that fall to one share, in whole panels.
struct Columns {
  Index begin, end;

  Columns(Share share, Index width) : begin(0), end(width) {
    if (share.of == 1) return;
    const Index panels = ceiling(width, kPanel);
    begin = std::min(width, panels * share.number / share.of * kPanel);
    end = std::min(width, panels * (share.number + 1) / share.of * kPanel);
  }
};

// Copies `width` floats to a padded row, and zeroes its padding.
DNC_INLINE void copy_padded(Rows to, const float* from, Index width) {
  for_parts(width, [=](Part p) { to.lanes()[p.at / kLanes] = p.load(from); });
}

// A right factor, copied into panels one tile wide so that a product reads it in order.
class Packed {
 public:
  Packed() = default;
  Packed(Arena& arena, Index depth, Index width)
      : panels_(arena.table(ceiling(width, kPanel), depth, std::min(width, kPanel))),
        width_(width) {}

  void pack(Strided b, Share share) const {
    const Index depth = panels_.height;
    const Columns own(share, width_);
    for (Index first = own.begin; first < own.end; first += kPanel) {
      const Rows panel = panels_[first / kPanel];
      const Index width = std::min(kPanel, width_ - first);
      const float* source = b.data + first * b.across;
      if (b.across == 1) {
        for (Index k = 0; k < depth; ++k) copy_padded(panel.from(k), source + k * b.down, width);
        continue;
      }
      if (width % kLanes) panel.zero(depth);
      transpose(panel, source, b.across, width, depth);
    }
  }

  // c[height, width] gets a[height, depth] times this.
  void multiply(Into into, Rows c, Strided a, Index height, Share share) const {
    const Columns own(share, width_);
    for (Index first = own.begin; first < own.end; first += kPanel)
      dnc::multiply(into, c.from(0, first), a, panels_[first / kPanel], height, panels_.height,
                    std::min(kPanel, width_ - first));
  }

 private:
  Table panels_;
  Index width_ = 0;
};

}  // namespace dnc
