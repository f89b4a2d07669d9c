// The memory of memory/sam.py.
//
// The words are changed in place, and the rows that a step reads go on the tape. A write is linear,
// so the backward pass needs no more of them: where the words were, it has their gradient.
#pragma once

#include "memory.h"
#include "search.h"

namespace dnc {

class SAMMemory : public Memory {
 public:
  // `reads_as_found` is false for a model that goes on from the content weights to others.
  SAMMemory(const Config& c, const Storage& storage, bool reads_as_found = true)
      // From an empty memory, each step brings at most one more slot into use.
      : slots_(c.given_state || c.keep_state ? c.memory_size : std::min(c.memory_size, c.time)),
        word_(c.word_size),
        reads_(c.num_read_heads),
        near_(c.num_neighbours),
        entries_(reads_ * near_),
        backward_(storage.backward),
        in_scratch_(!backward_ && !c.keep_state),
        words_(storage, slots_, word_, in_scratch_ || backward_),
        times_(storage, slots_, 1, in_scratch_),
        progress_(storage.sequences) {
    write_vector_ = fields.add(1, word_, kIdentity);
    allocation_gate_ = fields.add(1, 1, kSigmoid);
    write_gate_ = fields.add(1, 1, kSigmoid);
    keys_ = fields.add(reads_, word_, kIdentity);
    strengths_ = fields.add(reads_, 1, kSoftplus);
    own_floats = slots_ * word_;

    Arena &tape = storage.tape, &scratch = storage.scratch;
    write_ = SparseRows(tape, storage.rows, 1, 1 + entries_);
    found_ = SparseRows(tape, storage.rows, reads_, near_);
    found_rows_ = tape.table(storage.rows, entries_, word_);
    read_ = reads_as_found ? found_ : SparseRows(tape, storage.rows, reads_, near_);
    read_rows_ = reads_as_found ? found_rows_ : tape.table(storage.rows, entries_, word_);
    reads_as_found_ = reads_as_found;
    for (Rows* rows : {&merged_into_, &cosines_, &norms_, &softmax_})
      *rows = tape.rows(storage.rows, entries_);
    for (Rows* rows : {&scales_, &places_})
      *rows = scratch.rows(backward_ ? 0 : storage.sequences, slots_);
    touched_ = SparseRows(scratch, 1, 1, 1 + 2 * entries_);
    d_write_ = scratch.rows(storage.sequences, 1 + entries_);
    d_read_ = scratch.rows(storage.sequences, entries_);
    d_previous_ = scratch.rows(1, entries_);
  }

  void initial_state() const override { write_[0].clear(), read_[0].clear(reads_); }

  void list_leaves(std::vector<Leaf>& leaves) const override {
    leaves.push_back(words_.leaf(Leaf::kDifferentiable));
    leaves.push_back(times_.leaf(Leaf::kWhole));
    write_.list_leaves(leaves, &d_write_), read_.list_leaves(leaves, &d_read_);
  }

  void begin(Index s, bool loaded) const override {
    progress_[s] = {0, 0, loaded};
    if (backward_) return;
    if (!loaded) return reach(s, kNone);
    // Idle steps become the times of the last accesses, so that a step changes only a few.
    int32_t* times = as_slots(times_.row(s));
    const int32_t idle_of_last = times[slots_ - 1];
    Index last_used = kNone;
    for (Index slot = 0; slot < slots_; ++slot) {
      scales_[s][slot] = search_scale(words_.row(s, slot), word_);
      if (scales_[s][slot] != 0 || times[slot] != idle_of_last) last_used = slot;
      times[slot] = -std::max(times[slot], -INT32_MAX);
    }
    std::fill_n(as_slots(places_[s]), slots_, kNone);
    reach(s, last_used);
  }

  void end(Index s) const override {
    reach(s, slots_ - 1);
    if (backward_) return;
    int32_t* times = as_slots(times_.row(s));
    for (Index slot = 0; slot < slots_; ++slot)
      times[slot] = int32_t(std::min<Index>(progress_[s].clock - times[slot], INT32_MAX));
  }

  DNC_FLAT void step(Step t, const float* gates, Rows, Rows, float* read_words) const override {
    if (t.previous == 0) begin(t.sequence, false);
    write(t, gates);
    read_weighting(t, gates);
    const SparseWeights read = read_[t.row];
    if (!reads_as_found_) take(t.sequence, read, read_rows_[t.row]);
    std::fill_n(read_words, reads_ * word_, 0.f);
    for (Index h = 0, e = 0; h < reads_; ++h)
      for (Index k = 0; k < near_; ++k, ++e)
        add_scaled(read_words + h * word_, read.values[e], read_rows_[t.row][e], word_);
    update_idle_steps(t);
  }

  DNC_FLAT void step_backward(Step t, const Trail&, const float* gates, Rows, Rows,
                              const float* d_read_words, float* d_gates, Rows) const override {
    const SparseWeights read = read_[t.row];
    float* d_read = d_read_[t.sequence];
    for (Index h = 0, e = 0; h < reads_; ++h)
      for (Index k = 0; k < near_; ++k, ++e) {
        if (!exists(read.slots[e])) continue;
        const float* d_word = d_read_words + h * word_;
        d_read[e] += dot(d_word, read_rows_[t.row][e], word_);
        add_scaled(row(t.sequence, read.slots[e]), read.values[e], d_word, word_);
      }
    d_previous_.zero();
    read_weighting_backward(t, gates, d_read, d_gates);
    write_backward(t, gates, d_gates);
    copy(d_read, d_previous_[0], entries_);
  }

 protected:
  // Gives these rows of every table their first values.
  virtual void blank(Index s, Index from, Index to) const {
    std::fill(words_.row(s, from), words_.row(s, to), 0.f);
    if (backward_) return;
    std::fill(as_slots(times_.row(s, from)), as_slots(times_.row(s, to)), 0);
    std::fill(scales_[s] + from, scales_[s] + to, 0.f);
    std::fill(as_slots(places_[s]) + from, as_slots(places_[s]) + to, kNone);
  }

  virtual void write(Step t, const float* gates) const {
    const Index s = t.sequence;
    const Slot oldest = least_recently_used(as_slots(times_.row(s)), progress_[s].extent);
    const float gate = gates[write_gate_], allocation = gates[allocation_gate_];
    const SparseWeights previous = read_[t.previous];
    Merged weights = sum_in(s, write_[t.row]);
    weights.add(oldest, gate * allocation);
    for (Index e = 0; e < entries_; ++e) {
      const float share = gate * ((1 - allocation) * (previous.values[e] / reads_));
      as_slots(merged_into_[t.row])[e] = weights.add(previous.slots[e], share);
    }
    std::fill_n(row(s, oldest), word_, 0.f);
    weights.each([&](Slot slot, float weight) {
      float* words = row(s, slot);
      add_scaled(words, weight, gates + write_vector_, word_);
      scales_[s][slot] = search_scale(words, word_);
    });
  }

  // Adds to `d_previous_`, the gradient of the read weights of the step before.
  void write_backward(Step t, const float* gates, float* d_gates) const {
    const SparseWeights weights = write_[t.row], previous = read_[t.previous];
    float* d_weights = d_write_[t.sequence];
    std::fill_n(d_gates + write_vector_, word_, 0.f);
    for (Index e = 0; e < weights.count; ++e) {
      if (!exists(weights.slots[e])) continue;
      float* d_row = row(t.sequence, weights.slots[e]);
      d_weights[e] += dot(d_row, gates + write_vector_, word_);
      add_scaled(d_gates + write_vector_, weights.values[e], d_row, word_);
      if (e == 0) std::fill_n(d_row, word_, 0.f);  // the oldest slot was cleared
    }
    const float gate = gates[write_gate_], allocation = gates[allocation_gate_];
    float along_reads = 0;
    for (Index e = 0; e < entries_; ++e) {
      const Slot entry = as_slots(merged_into_[t.row])[e];
      const float d = entry == kNone ? 0 : d_weights[entry] / reads_;
      along_reads += d * previous.values[e];
      d_previous_[0][e] += d * gate * (1 - allocation);
    }
    d_gates[write_gate_] = allocation * d_weights[0] + (1 - allocation) * along_reads;
    d_gates[allocation_gate_] = gate * (d_weights[0] - along_reads);
    std::fill_n(d_weights, weights.count, 0.f);  // no step uses the last one's write weights
  }

  // Sets `found_`.
  virtual void read_weighting(Step t, const float* gates) const {
    const Index s = t.sequence;
    const SparseWeights found = found_[t.row];
    nearest(words_.row(s), scales_[s], progress_[s].extent, word_, gates + keys_, reads_, found);
    take(s, found, found_rows_[t.row]);
    float *cosines = cosines_[t.row], *norms = norms_[t.row], *weights = softmax_[t.row];
    for (Index h = 0; h < reads_; ++h) {
      const float *key = gates + keys_ + h * word_, key_norm = norm(key);
      for (Index e = h * near_; e < (h + 1) * near_; ++e) {
        norms[e] = norm(found_rows_[t.row][e]);
        cosines[e] = dot(key, found_rows_[t.row][e], word_) / (key_norm * norms[e] + kEpsilon);
        weights[e] = gates[strengths_ + h] * cosines[e];
      }
      softmax(weights + h * near_, weights + h * near_, near_);
    }
    for (Index e = 0; e < entries_; ++e) found.values[e] = found.slots[e] == kNone ? 0 : weights[e];
  }

  // Uses up `d`, the gradient of the weights.
  virtual void read_weighting_backward(Step t, const float* gates, float* d, float* d_gates) const {
    const Slot* slots = found_[t.row].slots;
    const float *cosines = cosines_[t.row], *norms = norms_[t.row];
    for (Index e = 0; e < entries_; ++e) d[e] = slots[e] == kNone ? 0 : d[e];
    for (Index h = 0; h < reads_; ++h) {
      const float *key = gates + keys_ + h * word_, key_norm = norm(key);
      float *d_key = d_gates + keys_ + h * word_, d_key_norm = 0;
      softmax_backward(d + h * near_, softmax_[t.row] + h * near_, near_);
      d_gates[strengths_ + h] = dot(d + h * near_, cosines + h * near_, near_);
      std::fill_n(d_key, word_, 0.f);
      for (Index e = h * near_; e < (h + 1) * near_; ++e) {
        if (!exists(slots[e])) continue;
        const float d_dot = gates[strengths_ + h] * d[e] / (key_norm * norms[e] + kEpsilon);
        const float* seen = found_rows_[t.row][e];
        float* d_row = row(t.sequence, slots[e]);
        d_key_norm -= d_dot * cosines[e] * norms[e];
        add_scaled(d_key, d_dot, seen, word_);
        add_scaled(d_row, d_dot, key, word_);
        add_scaled(d_row, -d_dot * cosines[e] * key_norm / norms[e], seen, word_);
      }
      add_scaled(d_key, d_key_norm / key_norm, key, word_);
    }
  }

  // A state that was given may name any slot.
  bool exists(Slot slot) const { return slot >= 0 && slot < slots_; }

  Merged sum_in(Index s, SparseWeights room) const { return {room, as_slots(places_[s]), slots_}; }

  Index slots_, word_, reads_, near_, entries_;
  bool backward_, in_scratch_;
  SparseRows write_, found_, read_;
  Rows d_previous_;

 private:
  // How far a sequence has come. The slots from `extent` on are all alike, and are not searched.
  // Unless they were `loaded`, they hold nothing yet: so a large memory costs nothing until used.
  struct Progress {
    Index extent, clock;
    bool loaded;
  };

  // Brings a slot within the extent, and the next, which then stands for all that are left.
  void reach(Index s, Index slot) const {
    Progress& own = progress_[s];
    const Index extent = std::min(slots_, slot + 2);
    if (extent <= own.extent) return;
    if (!own.loaded) blank(s, own.extent, extent);
    own.extent = extent;
  }

  // A slot's word or, backward, its gradient.
  float* row(Index s, Slot slot) const { return reach(s, slot), words_.row(s, slot); }

  void take(Index s, SparseWeights weights, Rows rows) const {
    for (Index e = 0; e < entries_; ++e)
      if (weights.slots[e] == kNone) rows.from(e).zero();
      else copy(rows[e], row(s, weights.slots[e]), word_);
  }

  float norm(const float* x) const { return std::sqrt(dot(x, x, word_) + kEpsilon); }

  void update_idle_steps(Step t) const {
    const Index s = t.sequence, now = ++progress_[s].clock;
    Merged touched = sum_in(s, touched_[0]);
    touched.add(write_[t.row]), touched.add(read_[t.row], 1, reads_);
    touched.each([&](Slot slot, float weight) {
      if (weight > kAccessedAbove) as_slots(times_.row(s))[slot] = int32_t(now);
    });
  }

  static constexpr float kAccessedAbove = 0.005f;
  SlotTable words_, times_;
  mutable std::vector<Progress> progress_;
  bool reads_as_found_;
  Index write_vector_, allocation_gate_, write_gate_, keys_, strengths_;
  Table found_rows_, read_rows_;
  SparseRows touched_;
  Rows merged_into_, cosines_, norms_, softmax_, scales_, places_, d_write_, d_read_;
};

}  // namespace dnc
