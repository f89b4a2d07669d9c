// The layers of _models/layers.py, each forward beside its backward.
#pragma once

#include <cmath>
#include <vector>

#include "../support/matmul.h"

namespace dnc {

// One layer's parameters, and where their gradients go.
struct Weights {
  const float *w, *b;
  float *d_w = nullptr, *d_b = nullptr;
};

// What one step adds to the gradient of a layer's parameters: its input, and its output's gradient.
struct Term {
  const float *x, *d_y;
};

// An affine map. Its first `early` inputs are known before the time loop, so all steps take them
// in one product. So does the weights' gradient, after the loop.
class Dense {
 public:
  Dense() = default;
  Dense(const Storage& storage, Index early, Index inputs, Index outputs)
      : early_(early), inputs_(inputs), outputs_(outputs), backward_(storage.backward) {
    Arena& shared = storage.shared;
    if (backward_) {
      first_ = Packed(shared, outputs, early), rest_ = Packed(shared, outputs, inputs - early);
      total_ = shared.rows(inputs + 1, outputs);
      return;
    }
    // For a single step, packing the weights would cost more than it saves. No crew shares it.
    unpacked_ = storage.one_step ? outputs / kLanes * kLanes : 0;
    first_ = Packed(shared, early, outputs - unpacked_);
    rest_ = Packed(shared, inputs - early, outputs - unpacked_);
  }

  Weights weights{};

  Index inputs() const { return inputs_; }
  Index outputs() const { return outputs_; }

  // Once a pass. The packed weights then serve every group.
  void open(Share share, bool early_gradient) const {
    const Strided first(from_row(0).from(0, unpacked_)), rest(from_row(early_).from(0, unpacked_));
    if (!backward_) return first_.pack(first, share), rest_.pack(rest, share);
    if (early_gradient) first_.pack(first.transposed(), share);
    rest_.pack(rest.transposed(), share);
  }

  // Each of these four products makes a share of its result's columns.
  void forward_early(Share share, Rows y, Rows x, Index rows) const {
    const Columns own(share, outputs_);
    for (Index top = 0; top < rows; top += kChunk) {
      const Index height = std::min(kChunk, rows - top);
      for (Index row = top; row < top + height; ++row)
        copy_padded(y.from(row, own.begin), weights.b + own.begin, own.end - own.begin);
      if (!early_) continue;
      multiply_unpacked(y.from(top), x.from(top), from_row(0), height, early_, unpacked_);
      first_.multiply(kAdd, y.from(top, unpacked_), x.from(top), height, share);
    }
  }

  void backward_early(Share share, Into into, Rows d_x, Rows d_y, Index rows) const {
    first_.multiply(into, d_x, d_y, rows, share);
  }

  void forward_rest(Share share, Rows y, Rows x, Index rows) const {
    multiply_unpacked(y, x.from(0, early_), from_row(early_), rows, inputs_ - early_, unpacked_);
    rest_.multiply(kAdd, y.from(0, unpacked_), x.from(0, early_), rows, share);
  }

  void backward_rest(Share share, Into into, Rows d_rest, Rows d_y, Index rows) const {
    rest_.multiply(into, d_rest, d_y, rows, share);
  }

  // The floats in which `backward_weights` lays out a chunk of its terms.
  static Index bench_floats(Index inputs) { return kChunk * (kPanel + padded(inputs + 1)); }

  // Adds the terms one after another, so that the sum does not depend on how they were cut.
  void backward_weights(Share share, Into into, const std::vector<Term>& terms,
                        float* bench) const {
    const auto [begin, end] = Columns(share, outputs_);
    const Index count = terms.size();
    const Rows d_y{bench, kPanel}, x{d_y[kChunk], padded(inputs_ + 1)};
    if (begin == end) return;
    for (Index top = 0; top < count || into == kSet; top += kChunk, into = kAdd) {
      const Index depth = std::min(kChunk, count - top);
      for (Index k = 0; k < depth; ++k) {
        copy(x[k], terms[top + k].x, inputs_);
        x[k][inputs_] = 1;  // the bias is the weight of one more input
      }
      for (Index first = begin; first < end; first += kPanel) {
        const Index width = std::min(kPanel, end - first);
        for (Index k = 0; k < depth; ++k)
          copy_padded(d_y.from(k), terms[top + k].d_y + first, width);
        multiply(into, total_.from(0, first), Strided(x).transposed(), d_y, inputs_ + 1, depth,
                 width);
      }
    }
  }

  void close(Share share) const {
    const auto [begin, end] = Columns(share, outputs_);
    for (Index i = 0; i < inputs_; ++i)
      copy(weights.d_w + i * outputs_ + begin, total_[i] + begin, end - begin);
    copy(weights.d_b + begin, total_[inputs_] + begin, end - begin);
  }

 private:
  Rows from_row(Index row) const {
    return {const_cast<float*>(weights.w) + row * outputs_, outputs_};
  }

  static constexpr Index kChunk = 96;  // rows of which one panel fits in the first-level cache
  Index early_ = 0, inputs_ = 0, outputs_ = 0, unpacked_ = 0;
  bool backward_ = false;
  Packed first_, rest_;
  Rows total_;
};

DNC_INLINE Vec clip(Vec x, float bound) { return clamp(x, -bound, bound); }
DNC_INLINE Vec clip_backward(Vec d, Vec x, float bound) {
  return (x < 0 ? -x : x) > bound ? Vec{} : d;
}

// Normalises x in place. `unit` keeps the standardised values, then the inverse deviation.
DNC_FLAT inline void layer_norm(const Weights& layer, float* x, float* unit, Index n) {
  Vec total{}, squares{};
  for_parts(n, [&](Part p) { total += p.load(x); });
  const float mean = sum(total) / n;
  for_parts(n, [&](Part p) { squares += p.keep((p.load(x) - mean) * (p.load(x) - mean)); });
  const float scale = unit[n] = 1 / std::sqrt(sum(squares) / n + 1e-5f);
  for_parts(n, [&](Part p) {
    const Vec u = (p.load(x) - mean) * scale;
    p.store(unit, u), p.store(x, u * p.load(layer.w) + p.load(layer.b));
  });
}

DNC_FLAT inline void layer_norm_backward(const Weights& layer, float* d, const float* d_y,
                                         const float* unit, Index n) {
  Vec total{}, along{};
  for_parts(n, [&](Part p) {
    const Vec d_u = p.load(d_y) * p.load(layer.w);
    total += d_u, along += d_u * p.load(unit);
    p.store(d, d_u);
  });
  const float mean = sum(total) / n, slope = sum(along) / n;
  for_parts(n, [&](Part p) { p.store(d, (p.load(d) - mean - slope * p.load(unit)) * unit[n]); });
}

DNC_FLAT inline void layer_norm_backward_weights(const Weights& layer, Into into,
                                                 const std::vector<Term>& terms, Index n) {
  if (into == kSet) std::fill_n(layer.d_w, n, 0.f), std::fill_n(layer.d_b, n, 0.f);
  for (const Term& term : terms)
    for_parts(n, [&](Part p) {
      p.store(layer.d_w, p.load(layer.d_w) + p.load(term.d_y) * p.load(term.x));
      p.store(layer.d_b, p.load(layer.d_b) + p.load(term.d_y));
    });
}

DNC_FLAT inline void softmax(float* y, const float* x, Index n) {
  if (n <= kLanes) {  // as it nearly always is, and then it stays in a register
    const Part p{0, int(n)};
    const Vec logits = p.keep(p.load(x), -INFINITY), v = p.keep(exp(logits - largest(logits)));
    return p.store(y, v * (1 / sum(v)));
  }
  Vec top = splat(-INFINITY), total{};
  for_parts(n, [&](Part p) {
    const Vec v = p.keep(p.load(x), -INFINITY);
    top = v > top ? v : top;
  });
  const float shift = largest(top);
  for_parts(n, [&](Part p) {
    const Vec v = p.keep(exp(p.load(x) - shift));
    p.store(y, v), total += v;
  });
  const float scale = 1 / sum(total);
  for_parts(n, [&](Part p) { p.store(y, p.load(y) * scale); });
}

inline void softmax_backward(float* d, const float* y, Index n) {
  Vec total{};
  for_parts(n, [&](Part p) { total += p.load(d) * p.load(y); });
  const float mean = sum(total);
  for_parts(n, [&](Part p) { p.store(d, p.load(y) * (p.load(d) - mean)); });
}

enum Activation { kIdentity, kSigmoid, kGate, kTanh, kSoftplus, kOneplus, kMask, kSoftmax };

// The parts of an interface vector, in the order in which they were added.
class Fields {
 public:
  // Returns the new field's offset in the vector.
  Index add(Index heads, Index each, Activation activation) {
    const Index start = width_;
    width_ += heads * each;
    if (activation == kSoftmax)
      for (Index h = 0; h < heads; ++h) runs_.push_back({start + h * each, each, activation});
    else if (!runs_.empty() && runs_.back().activation == activation)
      runs_.back().count += heads * each;
    else runs_.push_back({start, heads * each, activation});
    return start;
  }

  Index width() const { return width_; }

  float gate_threshold = 0;

  // A run is short, and shares a vector with the next. Taking it through every row first lets the
  // core overlap the rows, and spares each load a wait for the store before it.
  DNC_FLAT void split(Rows gates, Rows vector, Index rows) const {
    for (const Run run : runs_) {
      const Rows x = vector.from(0, run.start), y = gates.from(0, run.start);
      auto map = [&](auto f) {
        for (Index row = 0; row < rows; ++row)
          for_parts(run.count, [&](Part p) { p.store(y[row], f(p.load(x[row]))); });
      };
      switch (run.activation) {
        case kIdentity: map([](Vec v) { return v; }); break;
        case kSigmoid: map([](Vec v) { return sigmoid(v); }); break;
        case kGate: map([&](Vec v) { return v = sigmoid(v), v < gate_threshold ? 0 : v; }); break;
        case kTanh: map([](Vec v) { return tanh(v); }); break;
        case kSoftplus: map([](Vec v) { return softplus(v); }); break;
        case kOneplus: map([](Vec v) { return 1 + softplus(v); }); break;
        case kMask: map([](Vec v) { return kMaskFloor + (1 - kMaskFloor) * sigmoid(v); }); break;
        case kSoftmax:
          for (Index row = 0; row < rows; ++row) softmax(y[row], x[row], run.count);
      }
    }
  }

  // Turns the gradient of the gates into that of the vector, in place.
  DNC_FLAT void split_backward(Rows d_gates, Rows gates, Rows vector, Index rows) const {
    for (const Run run : runs_) {
      const Rows x = vector.from(0, run.start), y = gates.from(0, run.start);
      const Rows d = d_gates.from(0, run.start);
      auto chain = [&](Rows at, auto slope) {
        for (Index row = 0; row < rows; ++row)
          for_parts(run.count,
                    [&](Part p) { p.store(d[row], p.load(d[row]) * slope(p.load(at[row]))); });
      };
      switch (run.activation) {
        case kIdentity: break;
        case kSigmoid:
        case kGate: chain(y, [](Vec v) { return v * (1 - v); }); break;
        case kTanh: chain(y, [](Vec v) { return 1 - v * v; }); break;
        case kSoftplus:
        case kOneplus: chain(x, [](Vec v) { return sigmoid(v); }); break;
        case kMask:
          chain(y, [](Vec v) { return (v - kMaskFloor) * (1 - v) / (1 - kMaskFloor); });
          break;
        case kSoftmax:
          for (Index row = 0; row < rows; ++row) softmax_backward(d[row], y[row], run.count);
      }
    }
  }

 private:
  static constexpr float kMaskFloor = 0.1f;
  struct Run {
    Index start, count;
    Activation activation;
  };
  std::vector<Run> runs_;
  Index width_ = 0;
};

}  // namespace dnc
