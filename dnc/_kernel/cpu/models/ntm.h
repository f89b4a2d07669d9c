// The memory of memory/ntm.py. Its contents are the words.
#pragma once

#include "addressing.h"
#include "memory.h"

namespace dnc {

// The write heads or the read heads: `address` in Python.
class Address {
 public:
  Address(const Config& c, const Storage& storage, Fields& fields, Index heads)
      : s_(c),
        heads_(heads),
        reach_(c.max_shift),
        moves_(2 * reach_ + 1),
        extra_sharpness_(c.min_sharpness - 1),
        content_(c, storage, fields, heads, kTanh) {
    interpolation_ = fields.add(heads, 1, kSigmoid);
    shifts_ = fields.add(heads, moves_, kSoftmax);
    sharpness_ = fields.add(heads, 1, kOneplus);
    for (Table* t : {&weights, &shifted_}) *t = storage.tape.table(storage.rows, heads, s_.slots);
    d_weights = storage.scratch.table(storage.sequences, heads, s_.slots);
    d_content_ = storage.scratch.rows(heads, s_.slots);
    rings_ = storage.scratch.rows(heads, padded(s_.slots) + 2 * reach_);
  }

  Table weights, d_weights;

  void initial_state() const {
    weights.zero();
    for (Index h = 0; h < heads_; ++h) weights[0][h][0] = 1;
  }

  // Every head takes a stage before the next, so that no load waits for the store just before it.
  DNC_FLAT void forward(Step t, const float* gates, Rows memory) const {
    content_.forward(t.row, gates, memory);
    interpolate_into_rings(t, gates);
    for (Index h = 0; h < heads_; ++h)
      shift(gates + shifts_ + h * moves_, rings_.from(h), false, shifted_[t.row].lanes(h));
    sharpen(s_, heads_, shifted_[t.row], gates + sharpness_, extra_sharpness_, weights[t.row]);
  }

  // Turns `d_weights` into the gradient of the step before.
  void backward(Step t, const float* gates, Rows memory, float* d_gates, Rows d_memory) const {
    const Rows d = d_weights[t.sequence];
    interpolate_into_rings(t, gates);
    for (Index h = 0; h < heads_; ++h)
      d_gates[sharpness_ + h] =
          sharpen_backward(s_, shifted_[t.row].lanes(h), gates[sharpness_ + h] + extra_sharpness_,
                           weights[t.row].lanes(h), d.lanes(h));
    for (Index h = 0; h < heads_; ++h) {
      for (Index m = 0; m < moves_; ++m)
        d_gates[shifts_ + h * moves_ + m] =
            dot(d.lanes(h), rings_.from(h, 2 * reach_ - m).lanes(), s_.n);
      copy(rings_[h] + reach_, d[h], padded(s_.slots));
    }
    close_rings();
    for (Index h = 0; h < heads_; ++h) {
      shift(gates + shifts_ + h * moves_, rings_.from(h), true, d.lanes(h));
      d_gates[interpolation_ + h] = interpolate_backward(
          s_, content_.weights[t.row].lanes(h), weights[t.previous].lanes(h),
          gates[interpolation_ + h], d.lanes(h), d_content_.lanes(h), d.lanes(h));
    }
    content_.backward(t.row, gates, memory, d_content_, d_gates, d_memory);
  }

 private:
  // A ring is a weighting with its ends repeated beyond both sides, so a move is just an offset.
  void close_rings() const {
    for (Index h = 0; h < heads_; ++h) {
      float* slots = rings_[h] + reach_;
      for (Index i = -1; i >= -reach_; --i) slots[i] = slots[i + s_.slots];
      for (Index i = s_.slots; i < padded(s_.slots) + reach_; ++i) slots[i] = slots[i - s_.slots];
    }
  }

  void interpolate_into_rings(Step t, const float* gates) const {
    for (Index h = 0; h < heads_; ++h)
      interpolate(s_, content_.weights[t.row].lanes(h), weights[t.previous].lanes(h),
                  gates[interpolation_ + h], rings_.from(h, reach_).lanes());
    close_rings();
  }

  // Shifts a ring; `reversed` is the transpose. What it leaves in the padding meets only zeros.
  DNC_INLINE void shift(const float* shifts, Rows ring, bool reversed, Vec* out) const {
    for (Index m = 0; m < moves_; ++m) {
      const Vec* moved = ring.from(0, reversed ? m : 2 * reach_ - m).lanes();
      const float share = shifts[m];
      for (Index j = 0, n = s_.n; j < n; ++j) out[j] = (m ? out[j] : Vec{}) + share * moved[j];
    }
  }

  Shape s_;
  Index heads_, reach_, moves_, interpolation_, shifts_, sharpness_;
  float extra_sharpness_;
  ContentWeights content_;
  Table shifted_;
  Rows d_content_, rings_;
};

class NTMMemory : public Memory {
 public:
  NTMMemory(const Config& c, const Storage& storage)
      : s_(c),
        reads_(c.num_read_heads),
        // The interface's fields, in order:
        write_memory_(c, storage, fields, kTanh),
        write_(c, storage, fields, c.num_write_heads),
        read_(c, storage, fields, c.num_read_heads) {
    content_rows = s_.word;
  }

  void initial_contents(Rows contents) const override {
    contents.zero(s_.word);
    for (Index w = 0; w < s_.word; ++w) std::fill_n(contents[w], s_.slots, 1e-6f);
  }

  void initial_state() const override { write_.initial_state(), read_.initial_state(); }

  void step(Step t, const float* gates, Rows before, Rows after, float* read_words) const override {
    write_.forward(t, gates, before);
    replay(t, gates, before, after);
    read_.forward(t, gates, after);
    read_memory(s_, reads_, after, read_.weights[t.row], read_words);
  }

  void replay(Step t, const float* gates, Rows before, Rows after) const override {
    write_memory_.forward(gates, write_.weights[t.row], before, after);
  }

  void list_leaves(std::vector<Leaf>& leaves) const override {
    leaves.push_back({Leaf::kWords, s_.slots, s_.word});
    for (const Address* heads : {&write_, &read_})
      leaves.push_back(Leaf::on_tape(heads->weights, heads->d_weights, s_.slots));
  }

  void step_backward(Step t, const Trail&, const float* gates, Rows before, Rows after,
                     const float* d_read_words, float* d_gates, Rows d_contents) const override {
    read_memory_backward(s_, reads_, after, read_.weights[t.row], d_read_words,
                         read_.d_weights[t.sequence], d_contents);
    read_.backward(t, gates, after, d_gates, d_contents);
    write_memory_.backward(gates, write_.weights[t.row], before, d_gates,
                           write_.d_weights[t.sequence], d_contents);
    write_.backward(t, gates, before, d_gates, d_contents);
  }

 private:
  Shape s_;
  Index reads_;
  WriteMemory write_memory_;
  Address write_, read_;
};

}  // namespace dnc
