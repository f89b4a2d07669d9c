// Where the kernel keeps its arrays.
#pragma once

#include <new>

#include "config.h"
#include "simd.h"
#if defined(__SANITIZE_ADDRESS__)
#include <sanitizer/asan_interface.h>
#endif

namespace dnc {

constexpr Index ceiling(Index count, Index each) { return (count + each - 1) / each; }

// A view of a matrix. The rows of one that comes from an Arena are padded to whole vectors.
struct Rows {
  float* data = nullptr;
  Index stride = 0;

  float* operator[](Index row) const { return data + row * stride; }
  Vec* lanes(Index row = 0) const { return reinterpret_cast<Vec*>((*this)[row]); }
  Rows from(Index row, Index column = 0) const { return {(*this)[row] + column, stride}; }
  void zero(Index rows = 1) const { std::memset(data, 0, rows * stride * sizeof(float)); }
};

// One matrix for each step of each sequence, or for each sequence.
struct Table {
  Rows all;
  Index height = 0;

  Rows operator[](Index entry) const { return all.from(entry * height); }
  void zero(Index entries = 1) const { all.zero(entries * height); }
};

// Hands out parts of one buffer. Given no buffer it only counts, which is how buffers get sized.
class Arena {
 public:
  explicit Arena(float* buffer = nullptr) : buffer_(buffer) {}
#if defined(__SANITIZE_ADDRESS__)
  ~Arena() { ASAN_UNPOISON_MEMORY_REGION(buffer_, buffer_ ? used_ * sizeof(float) : 0); }
#endif
  Index used() const { return used_; }

  Rows rows(Index count, Index width) {
    const Index start = used_;
    if (double(count) * double(padded(width)) + double(used_) > kMostFloats) throw std::bad_alloc();
    used_ += count * padded(width);
#if defined(__SANITIZE_ADDRESS__)  // a gap, so that overruns within the buffer are caught too
    if (buffer_) ASAN_POISON_MEMORY_REGION(buffer_ + used_, 64 * sizeof(float));
    used_ += 64;
#endif
    return {buffer_ ? buffer_ + start : nullptr, padded(width)};
  }

  Table table(Index entries, Index height, Index width) {
    return {rows(entries * height, width), height};
  }

 private:
  static constexpr double kMostFloats = 1e14;
  float* buffer_;
  Index used_ = 0;
};

// What a stage needs to lay out its arrays for one group of sequences.
struct Storage {
  Arena& tape;      // kept from the forward pass for the backward pass
  Arena& scratch;   // lasts for one pass
  Arena& shared;    // lasts for one pass, and is the same for every group
  Index sequences;  // in the group, at most
  Index rows;       // one for each step of each sequence, after those of the states to start from
  bool backward, one_step;

  Rows gradient_rows(Index width) const { return scratch.rows(backward ? rows : 0, width); }
};

// One step of one sequence: its place in the group, its row, and the row of the step before.
struct Step {
  Index sequence, row, previous;
};

DNC_INLINE void copy(float* to, const float* from, Index count) {
  for_parts(count, [=](Part p) { p.store(to, p.load(from)); });
}

DNC_INLINE void add(float* to, const float* from, Index count) {
  for_parts(count, [=](Part p) { p.store(to, p.load(to) + p.load(from)); });
}

DNC_INLINE float dot(const Vec* a, const Vec* b, Index count) {
  Vec total{};
  for (Index j = 0; j < count; ++j) total += a[j] * b[j];
  return sum(total);
}

}  // namespace dnc
