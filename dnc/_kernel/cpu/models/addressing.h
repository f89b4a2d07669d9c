// The functions of addressing.py, apart from the links, each forward beside its backward.
//
// A weighting is a padded row over the slots, and its padding is zero. Memory is stored
// word-major, one such row for each position in a word, so that every loop runs over slots.
// A backward function adds to the gradients of weightings and memory, and sets those of gates.
#pragma once

#include "layers.h"

namespace dnc {

constexpr float kEpsilon = 1e-6f;

struct Shape {
  Index slots, word;
  Index n;  // vectors in a row

  Shape(Index slots, Index word) : slots(slots), word(word), n(vectors(slots)) {}
  explicit Shape(const Config& c) : Shape(c.memory_size, c.word_size) {}
};

// Normalises logits in place, and zeroes their padding.
inline void softmax_slots(Shape s, Vec* logits) {
  const Part last{0, int(s.slots - (s.n - 1) * kLanes)};
  Vec top = last.keep(logits[s.n - 1], -INFINITY);
  for (Index j = 0; j < s.n - 1; ++j) top = logits[j] > top ? logits[j] : top;
  const float shift = largest(top);
  Vec total = logits[s.n - 1] = last.keep(exp(logits[s.n - 1] - shift));
  for (Index j = 0; j < s.n - 1; ++j) total += logits[j] = exp(logits[j] - shift);
  const float scale = 1 / sum(total);
  for (Index j = 0; j < s.n; ++j) logits[j] *= scale;
}

// Content lookup for one kind of head, with its fields and what its backward pass needs.
class ContentWeights {
 public:
  ContentWeights(const Config& c, const Storage& storage, Fields& fields, Index heads,
                 Activation key_activation)
      : s_(c), heads_(heads), masked_(c.masked_lookup) {
    keys_ = fields.add(heads, s_.word, key_activation);
    strengths_ = fields.add(heads, 1, kSoftplus);
    if (masked_) masks_ = fields.add(heads, s_.word, kMask);
    weights = storage.tape.table(storage.rows, heads, s_.slots);
    cosines_ = storage.tape.table(storage.rows, heads, s_.slots);
    norms_ = storage.tape.table(storage.rows, masked_ ? heads : 1, s_.slots);
    key_norms_ = storage.tape.rows(storage.rows, heads);
    for (Rows* r : {&probes_, &squared_masks_, &d_probes_, &d_squared_masks_})
      *r = storage.scratch.rows(heads, s_.word);
    d_squares_ = storage.scratch.rows(heads, s_.slots);
    squared_ = storage.scratch.rows(masked_ ? s_.word : 0, s_.slots);
  }

  Table weights;

  DNC_FLAT void forward(Index row, const float* gates, Rows memory) const {
    const Shape s = s_;
    const Rows cosines = cosines_[row], norms = norms_[row];
    multiply(kSet, cosines, probes(gates, memory), memory, heads_, s.word, s.slots);
    if (masked_) multiply(kSet, norms, squared_masks_, squared_, heads_, s.word, s.slots);
    else sum_squares(norms.lanes(), memory);
    for (Index j = 0; j < norms_.height * s.n; ++j)
      norms.lanes()[j] = sqrt(norms.lanes()[j] + kEpsilon);
    for (Index h = 0; h < heads_; ++h) {
      Vec squares{};
      for_parts(s.word, [&](Part p) {
        const Vec key = p.load(gates + keys_ + h * s.word) * mask(p, gates, h);
        squares += key * key;
      });
      const float key_norm = key_norms_[row][h] = std::sqrt(sum(squares) + kEpsilon);
      const float strength = gates[strengths_ + h];
      Vec *cosine = cosines.lanes(h), *logits = weights[row].lanes(h);
      const Vec* norm = norms.lanes(masked_ ? h : 0);
      for (Index j = 0; j < s.n; ++j)
        logits[j] = strength * (cosine[j] /= key_norm * norm[j] + kEpsilon);
      softmax_slots(s, logits);
    }
  }

  // Uses up `d_weights`, which becomes the gradient of the dot products.
  DNC_FLAT void backward(Index row, const float* gates, Rows memory, Rows d_weights, float* d_gates,
                         Rows d_memory) const {
    const Shape s = s_;
    const Strided probe = probes(gates, memory);
    d_squares_.zero(norms_.height);
    for (Index h = 0; h < heads_; ++h) {
      const Vec *w = weights[row].lanes(h), *cosine = cosines_[row].lanes(h);
      const Vec* norm = norms_[row].lanes(masked_ ? h : 0);
      Vec *d = d_weights.lanes(h), *d_squares = d_squares_.lanes(masked_ ? h : 0);
      const float mean = dot(d, w, s.n), key_norm = key_norms_[row][h];
      const float strength = gates[strengths_ + h];
      Vec d_strength{}, d_key_norm{};
      for (Index j = 0; j < s.n; ++j) {
        const Vec d_logit = w[j] * (d[j] - mean);
        d_strength += d_logit * cosine[j];
        d[j] = strength * d_logit / (key_norm * norm[j] + kEpsilon);
        d_key_norm -= d[j] * cosine[j] * norm[j];
        d_squares[j] -= d[j] * cosine[j] * key_norm / norm[j];  // twice the true gradient
      }
      d_gates[strengths_ + h] = sum(d_strength);
      d_gates[keys_ + h * s.word] = sum(d_key_norm) / key_norm;  // held here for the loop below
    }
    dot_rows(d_probes_, d_weights, memory, heads_, s.word, s.slots);
    if (masked_) dot_rows(d_squared_masks_, d_squares_, squared_, heads_, s.word, s.slots);
    for (Index h = 0; h < heads_; ++h) {
      const float along = d_gates[keys_ + h * s.word];
      for_parts(s.word, [&](Part p) {
        const Vec key = p.load(gates + keys_ + h * s.word), m = mask(p, gates, h);
        const Vec d_probe = p.load(d_probes_[h]) + along * key;
        p.store(d_gates + keys_ + h * s.word, d_probe * m * m);
        if (!masked_) return;
        const Vec d_squared = (d_probe + p.load(d_probes_[h])) * key + p.load(d_squared_masks_[h]);
        p.store(d_gates + masks_ + h * s.word, d_squared * m);
      });
    }
    multiply(kAdd, d_memory, probe.transposed(), d_weights, s.word, heads_, s.slots);
    if (masked_)
      multiply(kSet, squared_, Strided(squared_masks_).transposed(), d_squares_, s.word, heads_,
               s.slots);
    for (Index w = 0; w < s.word; ++w) {
      const Vec *scale = masked_ ? squared_.lanes(w) : d_squares_.lanes(), *m = memory.lanes(w);
      Vec* d = d_memory.lanes(w);
      for (Index j = 0; j < s.n; ++j) d[j] += scale[j] * m[j];
    }
  }

 private:
  DNC_INLINE Vec mask(Part p, const float* gates, Index head) const {
    return masked_ ? p.load(gates + masks_ + head * s_.word) : splat(1);
  }

  // Returns what the slots are multiplied with. With masks, it squares them and the memory too.
  Strided probes(const float* gates, Rows memory) const {
    if (!masked_) return {gates + keys_, s_.word};
    for (Index h = 0; h < heads_; ++h)
      for_parts(s_.word, [&](Part p) {
        const Vec square = mask(p, gates, h) * mask(p, gates, h);
        p.store(squared_masks_[h], square);
        p.store(probes_[h], square * p.load(gates + keys_ + h * s_.word));
      });
    Vec *squared = squared_.lanes(), *m = memory.lanes();
    for (Index j = 0, n = s_.word * s_.n; j < n; ++j) squared[j] = m[j] * m[j];
    return probes_;
  }

  void sum_squares(Vec* squares, Rows memory) const {
    for (Index j = 0; j < s_.n; ++j) {
      Vec even{}, odd{};  // two chains hide the latency of one
      Index w = 0;
      for (; w + 1 < s_.word; w += 2) {
        even += memory.lanes(w)[j] * memory.lanes(w)[j];
        odd += memory.lanes(w + 1)[j] * memory.lanes(w + 1)[j];
      }
      if (w < s_.word) even += memory.lanes(w)[j] * memory.lanes(w)[j];
      squares[j] = even + odd;
    }
  }

  Shape s_;
  Index heads_, keys_, strengths_, masks_ = 0;
  bool masked_;
  Table cosines_, norms_;
  Rows key_norms_, probes_, squared_masks_, squared_, d_probes_, d_squared_masks_, d_squares_;
};

// Erasing and adding, with their fields.
class WriteMemory {
 public:
  WriteMemory(const Config& c, const Storage& storage, Fields& fields, Activation value_activation)
      : s_(c), heads_(c.num_write_heads) {
    values_ = fields.add(heads_, s_.word, value_activation);
    erases_ = fields.add(heads_, s_.word, kSigmoid);
    partly_erased_ = storage.scratch.table(heads_ - 1, s_.word, s_.slots);
  }

  // `after` may be `before`.
  void forward(const float* gates, Rows weights, Rows before, Rows after) const {
    const float* values = gates + values_;
    const Index last = heads_ - 1;
    for (Index h = 0; h < last; ++h, before = after) erase(gates, weights, h, before, after);
    erase(gates, weights, last, before, after, values + last * s_.word);
    if (last) multiply(kAdd, after, Strided(values, 1, s_.word), weights, s_.word, last, s_.slots);
  }

  // Turns `d_memory` from the gradient after the write into that before it.
  void backward(const float* gates, Rows weights, Rows before, float* d_gates, Rows d_weights,
                Rows d_memory) const {
    const Shape s = s_;
    dot_rows({d_gates + values_, s.word}, weights, d_memory, heads_, s.word, s.slots);
    multiply(kAdd, d_weights, Strided(gates + values_, s.word), d_memory, heads_, s.word, s.slots);
    auto seen_by = [&](Index h) { return h ? partly_erased_[h - 1] : before; };
    for (Index h = 0; h + 1 < heads_; ++h) erase(gates, weights, h, seen_by(h), seen_by(h + 1));
    for (Index h = heads_; h--;) {
      const Vec* weight = weights.lanes(h);
      Vec* d_weight = d_weights.lanes(h);
      for (Index w = 0; w < s.word; ++w) {
        const float e = gates[erases_ + h * s.word + w];
        const Vec* m = seen_by(h).lanes(w);
        Vec *d = d_memory.lanes(w), d_erase{};
        for (Index j = 0; j < s.n; ++j) {
          const Vec g = d[j], weighted = g * weight[j];
          d_erase -= weighted * m[j];
          d_weight[j] -= g * m[j] * e;
          d[j] = g - weighted * e;
        }
        d_gates[erases_ + h * s.word + w] = sum(d_erase);
      }
    }
  }

 private:
  // One head's erasure, and in the same pass its addition if `values` is given.
  void erase(const float* gates, Rows weights, Index head, Rows before, Rows after,
             const float* values = nullptr) const {
    const Shape s = s_;
    const Vec* weight = weights.lanes(head);
    for (Index w = 0; w < s.word; ++w) {
      const float e = gates[erases_ + head * s.word + w], v = values ? values[w] : 0;
      const Vec* m = before.lanes(w);
      Vec* out = after.lanes(w);
      for (Index j = 0; j < s.n; ++j) out[j] = m[j] * (1 - weight[j] * e) + weight[j] * v;
    }
  }

  Shape s_;
  Index heads_, values_, erases_;
  Table partly_erased_;
};

inline void read_memory(Shape s, Index heads, Rows memory, Rows weights, float* words) {
  dot_rows({words, s.word}, weights, memory, heads, s.word, s.slots);
}

inline void read_memory_backward(Shape s, Index heads, Rows memory, Rows weights,
                                 const float* d_words, Rows d_weights, Rows d_memory) {
  const Strided d(d_words, s.word);
  multiply(kAdd, d_weights, d, memory, heads, s.word, s.slots);
  multiply(kAdd, d_memory, d.transposed(), weights, s.word, heads, s.slots);
}

// `out` may be either input.
inline void interpolate(Shape s, const Vec* first, const Vec* second, float gate, Vec* out) {
  for (Index j = 0; j < s.n; ++j) out[j] = gate * first[j] + (1 - gate) * second[j];
}

// Sets the gradients of both weightings, either of which may be `d`. Returns that of the gate.
inline float interpolate_backward(Shape s, const Vec* first, const Vec* second, float gate,
                                  const Vec* d, Vec* d_first, Vec* d_second) {
  Vec d_gate{};
  for (Index j = 0; j < s.n; ++j) {
    const Vec g = d[j];
    d_gate += g * (first[j] - second[j]);
    d_first[j] = gate * g, d_second[j] = (1 - gate) * g;
  }
  return sum(d_gate);
}

DNC_INLINE Vec floored(Vec weights) { return (weights < 0 ? Vec{} : weights) + kEpsilon; }

inline void sharpen(Shape s, const Vec* weights, float exponent, Vec* out) {
  for (Index j = 0; j < s.n; ++j) out[j] = exponent * log(floored(weights[j]));
  softmax_slots(s, out);
}

// Turns `d` from the gradient of `out` into that of the weights. Returns that of the exponent.
inline float sharpen_backward(Shape s, const Vec* weights, float exponent, const Vec* out, Vec* d) {
  const float mean = dot(d, out, s.n);
  Vec d_exponent{};
  for (Index j = 0; j < s.n; ++j) {
    const Vec d_logit = out[j] * (d[j] - mean);
    d_exponent += d_logit * log(floored(weights[j]));
    d[j] = weights[j] < 0 ? Vec{} : exponent * d_logit / floored(weights[j]);
  }
  return sum(d_exponent);
}

}  // namespace dnc
