// The memory of memory/sdnc.py. No gradient passes through the links, so the backward pass has
// none.
#pragma once

#include <numeric>

#include "sam.h"

namespace dnc {

// A weighting for each slot.
class LinkTable {
 public:
  LinkTable(const Storage& storage, Index slots, Index links, bool needs_scratch)
      : links_(links),
        slots_(storage, slots, links, needs_scratch),
        values_(storage, slots, links, needs_scratch) {}

  SparseWeights row(Index s, Index slot) const {
    return {as_slots(slots_.row(s, slot)), values_.row(s, slot), links_};
  }

  void list_leaves(std::vector<Leaf>& leaves) const {
    leaves.push_back(slots_.leaf(Leaf::kWhole)), leaves.push_back(values_.leaf(Leaf::kConstant));
  }

 private:
  Index links_;
  SlotTable slots_, values_;
};

class SDNCMemory : public SAMMemory {
 public:
  SDNCMemory(const Config& c, const Storage& storage)
      : SAMMemory(c, storage, false),
        links_(c.num_links),
        before_(storage, slots_, links_, in_scratch_),
        after_(storage, slots_, links_, in_scratch_),
        precedence_(storage.tape, storage.rows, 1, links_),
        room_(storage.scratch, 2, 1, (2 * entries_ + 2) * (links_ + 1)) {
    modes_ = fields.add(reads_, 3, kSoftmax);
    followed_ = storage.tape.rows(storage.rows, 2 * entries_ * near_);
    totals_ = storage.tape.rows(storage.rows, reads_);
    d_found_ = storage.scratch.rows(1, entries_);
  }

  void initial_state() const override { SAMMemory::initial_state(), precedence_[0].clear(); }

  void list_leaves(std::vector<Leaf>& leaves) const override {
    SAMMemory::list_leaves(leaves);
    before_.list_leaves(leaves), after_.list_leaves(leaves);
    precedence_.list_leaves(leaves, nullptr);
  }

 private:
  enum Mode { kBackwardMode, kForwardMode, kContentMode };

  void blank(Index s, Index from, Index to) const override {
    SAMMemory::blank(s, from, to);
    if (!backward_) before_.row(s, from).clear(to - from), after_.row(s, from).clear(to - from);
  }

  void write(Step t, const float* gates) const override {
    SAMMemory::write(t, gates);
    const SparseWeights written = write_[t.row], precedence = precedence_[t.previous];
    update_after(t.sequence, written, precedence);  // first, as it needs the old `before_`
    update_before(t.sequence, written, precedence);
    update_precedence(t.sequence, written, precedence, precedence_[t.row]);
  }

  void update_before(Index s, SparseWeights written, SparseWeights precedence) const {
    for (Index e = 0; e < written.count; ++e)
      link(s, before_, written.slots[e], 1 - written.values[e], written.values[e], precedence);
  }

  void update_after(Index s, SparseWeights written, SparseWeights precedence) const {
    const SparseWeights named = room_[1];
    Index count = 0;
    {
      Merged rows = sum_in(s, room_[0]);
      for (Index e = 0; e < written.count; ++e)
        if (written.slots[e] != kNone) rows.add(before_.row(s, written.slots[e]));
      rows.add(precedence);
      rows.each([&](Slot slot, float) { named.slots[count++] = slot; });
    }
    {
      Merged weights = sum_in(s, room_[0]);
      weights.add(written);
      for (Index i = 0; i < count; ++i) {
        const SparseWeights row = after_.row(s, named.slots[i]);
        for (Index l = 0; l < links_; ++l) row.values[l] *= 1 - weights.weight_at(row.slots[l]);
      }
    }
    for (Index l = 0; l < links_; ++l)
      link(s, after_, precedence.slots[l], 1, precedence.values[l], written);
  }

  // `_linked`, for the row of one slot, of which the share `kept` stays.
  void link(Index s, const LinkTable& table, Slot slot, float kept, float share,
            SparseWeights to) const {
    if (!exists(slot)) return;
    Merged row = sum_in(s, room_[0]);
    row.add(table.row(s, slot), kept), row.add(to, share);
    row.largest(table.row(s, slot), slot);
  }

  void update_precedence(Index s, SparseWeights written, SparseWeights old,
                         SparseWeights updated) const {
    Merged whole = sum_in(s, room_[0]);
    whole.add(old, 1 - total(written)), whole.add(written);
    whole.largest(updated);
  }

  // Calls `visit` with each direction, each entry that a head last read, and that slot's links.
  template <class Visit>
  DNC_INLINE void each_link_row(Step t, Index head, Visit visit) const {
    const SparseWeights previous = read_[t.previous][head];
    for (const Mode mode : {kBackwardMode, kForwardMode})
      for (Index j = 0; j < near_; ++j)
        if (exists(previous.slots[j]))
          visit(mode, j,
                (mode == kForwardMode ? after_ : before_).row(t.sequence, previous.slots[j]));
  }

  // The links from the head's last entry j to each of its new entries.
  float* followed(Step t, Index head, Mode mode, Index j) const {
    return followed_[t.row] + ((2 * head + mode) * near_ + j) * near_;
  }

  void read_weighting(Step t, const float* gates) const override {
    SAMMemory::read_weighting(t, gates);
    followed_.from(t.row).zero();
    for (Index h = 0; h < reads_; ++h) {
      const SparseWeights previous = read_[t.previous][h], read = read_[t.row][h];
      const float* modes = gates + modes_ + 3 * h;
      {
        Merged mixture = sum_in(t.sequence, room_[0]);
        each_link_row(t, h, [&](Mode mode, Index j, SparseWeights links) {
          mixture.add(links, modes[mode] * previous.values[j]);
        });
        mixture.add(found_[t.row][h], modes[kContentMode]);
        mixture.largest(read);
      }
      const float sum = totals_[t.row][h] = total(read);
      for (Index k = 0; k < near_ && sum > 1; ++k) read.values[k] /= sum;

      Merged chosen = sum_in(t.sequence, room_[0]);
      chosen.add(read);
      each_link_row(t, h, [&](Mode mode, Index j, SparseWeights links) {
        for (Index l = 0; l < links_; ++l)
          if (const Slot k = chosen.entry_of(links.slots[l]); k != kNone)
            followed(t, h, mode, j)[k] += links.values[l];
      });
    }
  }

  void read_weighting_backward(Step t, const float* gates, float* d,
                               float* d_gates) const override {
    for (Index h = 0; h < reads_; ++h, d += near_) {
      const SparseWeights previous = read_[t.previous][h], read = read_[t.row][h];
      const SparseWeights found = found_[t.row][h];
      const float *modes = gates + modes_ + 3 * h, sum = totals_[t.row][h];
      float *d_modes = d_gates + modes_ + 3 * h, *d_found = d_found_[0] + h * near_;
      const float mean = dot(d, read.values, near_);
      for (Index k = 0; k < near_; ++k)
        d[k] = read.slots[k] == kNone ? 0 : sum > 1 ? (d[k] - mean) / sum : d[k];

      std::fill_n(d_modes, 3, 0.f);
      for (Index j = 0; j < near_; ++j) {
        for (const Mode mode : {kBackwardMode, kForwardMode}) {
          const float along = dot(d, followed(t, h, mode, j), near_);
          d_modes[mode] += previous.values[j] * along;
          d_previous_[0][h * near_ + j] += modes[mode] * along;
        }
        const Index k = std::find(read.slots, read.slots + near_, found.slots[j]) - read.slots;
        const float d_entry = k < near_ ? d[k] : 0;
        d_modes[kContentMode] += found.values[j] * d_entry;
        d_found[j] = modes[kContentMode] * d_entry;
      }
    }
    SAMMemory::read_weighting_backward(t, gates, d_found_[0], d_gates);
  }

  static float total(SparseWeights weights) {
    return std::accumulate(weights.values, weights.values + weights.count, 0.f);
  }

  Index links_, modes_;
  LinkTable before_, after_;
  SparseRows precedence_, room_;
  Rows followed_, totals_, d_found_;
};

}  // namespace dnc
