// A model's state, between JAX's layout and the kernel's own. Gradients take the same way.
#pragma once

#include "link.h"

namespace dnc {

// One array of one sequence's state. In JAX it is `height` rows of `width` floats, unpadded.
struct Leaf {
  enum Home {
    kTape,      // in `values`, by row; its gradient is in `gradients`, by sequence
    kFeatures,  // in a row of features, from column `at`
    kWords,     // in the contents, transposed
    kLinks,     // in the contents, from row `at`, interleaved
    kTable,     // as in JAX, at `in_use`, by sequence; `values` is room for it in scratch
  };
  enum Kind {
    kDifferentiable,
    kConstant,  // no gradient passes through a step
    kWhole,     // int32, which has no gradient at all
  };

  Home home;
  Index height, width, at = 0;
  Table values{}, gradients{};
  Kind kind = kDifferentiable;
  float** in_use = nullptr;

  static Leaf on_tape(Table values, Table gradients, Index width) {
    return {kTape, gradients.height, width, 0, values, gradients};
  }

  Index floats() const { return height * width; }

  // Features are added to, since their gradient has other sources. All else is set.
  void load(Rows to, const float* from) const {
    switch (home) {
      case kTable: return copy_bits(to.data, from);
      case kFeatures: return add(to[0] + at, from, width);
      case kWords: return to.zero(width), transpose(to, from, width, height, width);
      case kTape:
        if (kind == kWhole) return copy_bits(to.data, from);
        for (Index i = 0; i < height; ++i) copy_padded(to.from(i), from + i * width, width);
        return;
      case kLinks:
        each_link_vector(to, link_rows(width), [&](Vec& v, Part p, Index i, Index row) {
          v = i < width ? p.load(from + row * width) : Vec{};
        });
    }
  }

  void store(float* to, Rows from) const {
    switch (home) {
      case kTable: return;  // it was changed where it is wanted
      case kFeatures: return copy(to, from[0] + at, width);
      case kWords: return transpose({to, width}, from.data, from.stride, width, height);
      case kTape:
        if (kind == kWhole) return copy_bits(to, from.data);
        for (Index i = 0; i < height; ++i) copy(to + i * width, from[i], width);
        return;
      case kLinks:
        each_link_vector(from, width,
                         [&](Vec& v, Part p, Index, Index row) { p.store(to + row * width, v); });
    }
  }

 private:
  // For an array with no padding between its rows, which may hold integers.
  void copy_bits(void* to, const void* from) const { std::memcpy(to, from, 4 * floats()); }

  // Gives `visit` each vector of row i of each link, for i below `rows`, and that row in JAX.
  template <class Visit>
  DNC_INLINE void each_link_vector(Rows contents, Index rows, Visit visit) const {
    for (Index head = 0; head < height / width; ++head)
      for (Index i = 0; i < rows; ++i) {
        Vec* lanes = contents.lanes(at + head * link_rows(width) + i / 4 * 4) + i % 4;
        for_parts(width, [&](Part p) { visit(lanes[p.at / kLanes * 4], p, i, head * width + i); });
      }
  }
};

}  // namespace dnc
