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

// Calls `visit(w, count)` for runs of four of a memory's rows, then for single ones. Rows that go
// together share the loads of a weighting, and the work of their sums.
template <class Visit>
DNC_INLINE void each_run_of_rows(Shape s, Visit visit) {
  Index w = 0;
  for (; w + 4 <= s.word; w += 4) visit(w, std::integral_constant<int, 4>());
  for (; w < s.word; ++w) visit(w, std::integral_constant<int, 1>());
}

template <int Count>
DNC_INLINE void store_sums(float* to, const Vec (&totals)[Count]) {
  if constexpr (Count == 1) *to = sum(totals[0]);
  else *reinterpret_cast<Quad*>(to) = sums(totals[0], totals[1], totals[2], totals[3]);
}

// Normalises each head's logits in place, and zeroes their padding. A head's stages wait for each
// other, so each stage takes several heads.
DNC_FLAT inline void softmax_slots(Shape s, Index heads, Rows logits) {
  const Part last{0, int(s.slots - (s.n - 1) * kLanes)};
  for (; heads > 0; heads -= 4, logits = logits.from(4)) {
    const Index count = std::min<Index>(heads, 4);
    float scalars[4];  // each head's largest logit, and then its scale
    for (Index h = 0; h < count; ++h) {
      const Vec* x = logits.lanes(h);
      Vec top = last.keep(x[s.n - 1], -INFINITY);
      for (Index j = 0; j < s.n - 1; ++j) top = at_least(top, x[j]);
      scalars[h] = largest(top);
    }
    for (Index h = 0; h < count; ++h) {
      Vec *x = logits.lanes(h), total = x[s.n - 1] = last.keep(exp(x[s.n - 1] - scalars[h]));
      for (Index j = 0; j < s.n - 1; ++j) total += x[j] = exp(x[j] - scalars[h]);
      scalars[h] = 1 / sum(total);
    }
    for (Index h = 0; h < count; ++h)
      for (Index j = 0; j < s.n; ++j) logits.lanes(h)[j] *= scalars[h];
  }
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
    multiply(kSet, cosines, probes(gates), memory, heads_, s.word, s.slots);
    if (masked_) multiply(kSet, norms, squared_masks_, squared(memory), heads_, s.word, s.slots);
    else sum_squares(norms.lanes(), memory);
    for (Index j = 0; j < norms_.height * s.n; ++j)
      norms.lanes()[j] = sqrt(norms.lanes()[j] + kEpsilon);
    for (Index h = 0; h < heads_; ++h) {
      Vec squares{};
      for_parts(s.word, [&](Part p) {
        const Vec key = p.load(gates + keys_ + h * s.word) * mask(p, gates, h);
        squares += key * key;
      });
      key_norms_[row][h] = std::sqrt(sum(squares) + kEpsilon);
    }
    for (Index h = 0; h < heads_; ++h) {
      const float key_norm = key_norms_[row][h], strength = gates[strengths_ + h];
      Vec *cosine = cosines.lanes(h), *logits = weights[row].lanes(h);
      const Vec* norm = norms.lanes(masked_ ? h : 0);
      for (Index j = 0; j < s.n; ++j)
        logits[j] = strength * (cosine[j] /= key_norm * norm[j] + kEpsilon);
    }
    softmax_slots(s, heads_, weights[row]);
  }

  // Uses up `d_weights`, which becomes the gradient of the dot products.
  DNC_FLAT void backward(Index row, const float* gates, Rows memory, Rows d_weights, float* d_gates,
                         Rows d_memory) const {
    const Shape s = s_;
    const Strided probe = probes(gates);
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
    each_run_of_rows(s, [&](Index w, auto rows) {
      constexpr int count = rows;
      for (Index h = 0; h < heads_; ++h) {
        const Run run{w, h, probe.data + h * probe.down + w, memory, d_weights, d_memory};
        if (masked_) dots_backward<count, kMasked>(run);
        else if (h == 0) dots_backward<count, kShared>(run);
        else dots_backward<count, kNone>(run);
      }
    });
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
  }

 private:
  struct Run {
    Index w, head;
    const float* probe;
    Rows memory, d_dots, d_memory;
  };
  enum Norms { kNone, kShared, kMasked };  // those whose gradient a head's pass also takes

  template <int Count, Norms Which>
  DNC_INLINE void dots_backward(Run run) const {
    const Rows memory = run.memory.from(run.w), d_memory = run.d_memory.from(run.w);
    const Vec *d_dots = run.d_dots.lanes(run.head), *d_squares = d_squares_.lanes(run.head);
    Vec probe[Count], mask[Count], d_probe[Count] = {}, d_mask[Count] = {};
    DNC_UNROLLED(r, Count) probe[r] = splat(run.probe[r]);
    if (Which == kMasked)
      DNC_UNROLLED(r, Count) mask[r] = splat(squared_masks_[run.head][run.w + r]);
    for (Index j = 0, n = s_.n; j < n; ++j) {
      const Vec d_dot = d_dots[j], d_square = Which == kNone ? Vec{} : d_squares[j];
      DNC_UNROLLED(r, Count) {
        const Vec m = held(memory.lanes(r)[j]);
        Vec d = d_memory.lanes(r)[j] + probe[r] * d_dot;
        d_probe[r] += d_dot * m;
        if (Which == kShared) d += d_square * m;
        if (Which == kMasked) d += mask[r] * (d_square * m), d_mask[r] += (d_square * m) * m;
        d_memory.lanes(r)[j] = d;
      }
    }
    store_sums(d_probes_[run.head] + run.w, d_probe);
    if (Which == kMasked) store_sums(d_squared_masks_[run.head] + run.w, d_mask);
  }

  DNC_INLINE Vec mask(Part p, const float* gates, Index head) const {
    return masked_ ? p.load(gates + masks_ + head * s_.word) : splat(1);
  }

  // Returns what the slots are multiplied with. With masks, it squares those too.
  Strided probes(const float* gates) const {
    if (!masked_) return {gates + keys_, s_.word};
    for (Index h = 0; h < heads_; ++h)
      for_parts(s_.word, [&](Part p) {
        const Vec square = mask(p, gates, h) * mask(p, gates, h);
        p.store(squared_masks_[h], square);
        p.store(probes_[h], square * p.load(gates + keys_ + h * s_.word));
      });
    return probes_;
  }

  Rows squared(Rows memory) const {
    Vec *squared = squared_.lanes(), *m = memory.lanes();
    for (Index j = 0, n = s_.word * s_.n; j < n; ++j) squared[j] = m[j] * m[j];
    return squared_;
  }

  DNC_INLINE void sum_squares(Vec* squares, Rows memory) const {
    const Index n = s_.n;
    each_run_of_rows(s_, [&](Index w, auto rows) {
      constexpr int count = rows;
      for (Index j = 0; j < n; ++j) {
        Vec total{};
        DNC_UNROLLED(r, count) total += held(memory.lanes(w + r)[j]) * memory.lanes(w + r)[j];
        squares[j] = w ? squares[j] + total : total;
      }
    });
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
    const Index last = heads_ - 1;
    auto seen_by = [&](Index h) { return h ? partly_erased_[h - 1] : before; };
    if (last) {
      dot_rows({d_gates + values_, s.word}, weights, d_memory, last, s.word, s.slots);
      multiply(kAdd, d_weights, Strided(gates + values_, s.word), d_memory, last, s.word, s.slots);
    }
    for (Index h = 0; h < last; ++h) erase(gates, weights, h, seen_by(h), seen_by(h + 1));
    erase_backward<true>(gates, weights, last, seen_by(last), d_gates, d_weights, d_memory);
    for (Index h = last; h--;)
      erase_backward<false>(gates, weights, h, seen_by(h), d_gates, d_weights, d_memory);
  }

 private:
  // One head's erasure, and in the same pass its addition if `values` is given.
  DNC_FLAT void erase(const float* gates, Rows weights, Index head, Rows before, Rows after,
                      const float* values = nullptr) const {
    const Shape s = s_;
    const Vec* weight = weights.lanes(head);
    each_run_of_rows(s, [&](Index w, auto rows) {
      constexpr int count = rows;
      Vec e[count], v[count];
      DNC_UNROLLED(r, count) e[r] = splat(gates[erases_ + head * s.word + w + r]);
      DNC_UNROLLED(r, count) v[r] = splat(values ? values[w + r] : 0);
      for (Index j = 0; j < s.n; ++j) {
        const Vec share = held(weight[j]);
        DNC_UNROLLED(r, count)
          after.lanes(w + r)[j] = before.lanes(w + r)[j] * (1 - share * e[r]) + share * v[r];
      }
    });
  }

  template <bool Adds>
  DNC_FLAT void erase_backward(const float* gates, Rows weights, Index head, Rows before,
                               float* d_gates, Rows d_weights, Rows d_memory) const {
    const Shape s = s_;
    const Index erases = erases_ + head * s.word, values = values_ + head * s.word;
    const Vec* weight = weights.lanes(head);
    Vec* d_weight = d_weights.lanes(head);
    each_run_of_rows(s, [&](Index w, auto rows) {
      constexpr int count = rows;
      Vec e[count], v[count], d_e[count] = {}, d_v[count] = {};
      DNC_UNROLLED(r, count) e[r] = splat(gates[erases + w + r]);
      DNC_UNROLLED(r, count) v[r] = splat(Adds ? gates[values + w + r] : 0);
      for (Index j = 0; j < s.n; ++j) {
        const Vec share = weight[j];
        Vec d_share{};
        DNC_UNROLLED(r, count) {
          const Vec d = held(d_memory.lanes(w + r)[j]), m = held(before.lanes(w + r)[j]);
          const Vec weighted = d * share;
          d_v[r] += weighted, d_e[r] -= weighted * m, d_share += d * (v[r] - m * e[r]);
          d_memory.lanes(w + r)[j] = d - weighted * e[r];
        }
        d_weight[j] += d_share;
      }
      store_sums(d_gates + erases + w, d_e);
      if (Adds) store_sums(d_gates + values + w, d_v);
    });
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

DNC_INLINE Vec floored(Vec weights) { return at_least(Vec{}, weights) + kEpsilon; }

// Head h has the exponent `exponents[h] + extra`.
inline void sharpen(Shape s, Index heads, Rows weights, const float* exponents, float extra,
                    Rows out) {
  for (Index h = 0; h < heads; ++h) {
    const float exponent = exponents[h] + extra;
    for (Index j = 0; j < s.n; ++j) out.lanes(h)[j] = exponent * log(floored(weights.lanes(h)[j]));
  }
  softmax_slots(s, heads, out);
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
