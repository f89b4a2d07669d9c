// memory/sparse.py: weights on a few of many slots, and tables with a row for each slot.
#pragma once

#include "state.h"

namespace dnc {

using Slot = int32_t;
constexpr Slot kNone = -1;

inline Slot* as_slots(float* storage) { return reinterpret_cast<Slot*>(storage); }

// A view of `count` entries. More weightings of that size may follow it.
struct SparseWeights {
  Slot* slots;
  float* values;
  Index count;

  SparseWeights operator[](Index row) const {
    return {slots + row * count, values + row * count, count};
  }

  void clear(Index rows = 1, float value = 0) const {
    std::fill_n(slots, rows * count, kNone), std::fill_n(values, rows * count, value);
  }

  // Keeps the largest of what it is offered, in order. Only more than what it was cleared to gets
  // in.
  DNC_INLINE void offer(Slot slot, float value) const {
    const auto rank = [](float x) { return x == x ? x : INFINITY; };
    const auto beats = [&](Index at) {
      return rank(value) > rank(values[at]) ||
             (rank(value) == rank(values[at]) && slot < slots[at]);
    };
    Index at = count - 1;
    if (!beats(at)) return;
    for (; at > 0 && beats(at - 1); --at) slots[at] = slots[at - 1], values[at] = values[at - 1];
    slots[at] = slot, values[at] = value;
  }
};

// Some weightings in each row of an arena.
class SparseRows {
 public:
  SparseRows() = default;
  SparseRows(Arena& arena, Index rows, Index heads, Index count)
      : slots_(arena.rows(rows, heads * count)),
        values_(arena.rows(rows, heads * count)),
        heads_(heads),
        count_(count) {}

  SparseWeights operator[](Index row) const {
    return {as_slots(slots_[row]), values_[row], count_};
  }

  // Without `gradients`, which have a row for each sequence, none passes through the values.
  void list_leaves(std::vector<Leaf>& leaves, const Rows* gradients) const {
    const Index width = heads_ * count_;
    leaves.push_back({Leaf::kTape, 1, width, 0, {slots_, 1}, {}, Leaf::kWhole});
    if (gradients) leaves.push_back(Leaf::on_tape({values_, 1}, {*gradients, 1}, width));
    else leaves.push_back({Leaf::kTape, 1, width, 0, {values_, 1}, {}, Leaf::kConstant});
  }

 private:
  Rows slots_, values_;
  Index heads_ = 0, count_ = 0;
};

// `joined` and `merged`: a sum of weights, with each slot's whole weight in its first entry.
//
// `places` has a number for each of the memory's slots, and is all kNone while no sum lives.
class Merged {
 public:
  Merged(SparseWeights room, Slot* places, Index memory_size)
      : room_(room), places_(places), memory_size_(memory_size) {}
  Merged(const Merged&) = delete;
  ~Merged() {
    each([&](Slot slot, float) { places_[slot] = kNone; });
  }

  // Takes one more entry of the room. Returns the entry that has the slot's weight, or kNone.
  DNC_INLINE Slot add(Slot slot, float value) {
    const Slot own = Slot(used_++);
    room_.slots[own] = kNone, room_.values[own] = 0;
    if (!exists(slot)) return kNone;
    const Slot first = places_[slot] = places_[slot] == kNone ? own : places_[slot];
    room_.slots[first] = slot, room_.values[first] += value;
    return first;
  }

  DNC_INLINE void add(SparseWeights weights, float factor = 1, Index rows = 1) {
    for (Index e = 0; e < rows * weights.count; ++e)
      add(weights.slots[e], factor * weights.values[e]);
  }

  DNC_INLINE Slot entry_of(Slot slot) const { return exists(slot) ? places_[slot] : kNone; }

  DNC_INLINE float weight_at(Slot slot) const {
    const Slot entry = entry_of(slot);
    return entry == kNone ? 0 : room_.values[entry];
  }

  template <class Visit>
  DNC_INLINE void each(Visit visit) const {
    for (Index e = 0; e < used_; ++e)
      if (room_.slots[e] != kNone) visit(room_.slots[e], room_.values[e]);
  }

  void largest(SparseWeights into, Slot except = kNone) const {
    into.clear();
    each([&](Slot slot, float value) {
      if (slot != except) into.offer(slot, value);
    });
  }

 private:
  bool exists(Slot slot) const { return slot >= 0 && slot < memory_size_; }

  SparseWeights room_;
  Slot* places_;
  Index memory_size_, used_ = 0;
};

// An array of the state with a row for each slot. It is changed in place: in the caller's result
// if there is one, and otherwise in scratch.
class SlotTable {
 public:
  SlotTable(const Storage& storage, Index slots, Index width, bool needs_scratch)
      : slots_(slots),
        width_(width),
        spare_(storage.scratch.rows(needs_scratch ? storage.sequences : 0, slots * width)),
        in_use_(storage.sequences) {}

  float* row(Index s, Index slot = 0) const { return in_use_[s] + slot * width_; }

  Leaf leaf(Leaf::Kind kind) const {
    return {Leaf::kTable, slots_, width_, 0, {spare_, 1}, {}, kind, in_use_.data()};
  }

 private:
  Index slots_, width_;
  Rows spare_;
  mutable std::vector<float*> in_use_;
};

DNC_INLINE float dot(const float* a, const float* b, Index count) {
  Vec total{};
  for_parts(count, [&](Part p) { total += p.load(a) * p.load(b); });
  return sum(total);
}

DNC_INLINE void add_scaled(float* to, float factor, const float* from, Index count) {
  for_parts(count, [=](Part p) { p.store(to, p.load(to) + factor * p.load(from)); });
}

}  // namespace dnc
