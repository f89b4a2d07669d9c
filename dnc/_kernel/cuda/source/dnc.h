// The memory of memory/dnc.py.
#pragma once

#include "link.h"
#include "usage.h"

namespace dnc {

constexpr bool kMasked = settings::masked_lookup, kSharpened = settings::link_sharpening;
constexpr int kLinks = settings::temporal_links ? kWrites : 0;
constexpr int kModes = 2 * kLinks;  // backward along each link, then forward along each

// A gate that is shut is 0, where the sigmoid's slope, y (1 - y), is 0 too.
struct Gate : Sigmoid {
  static float forward(const float* x, int k, int) {
    const float opening = sigmoid(x[k]);
    return opening < float(settings::gate_threshold) ? 0 : opening;
  }
};

struct Mask {
  static constexpr float kFloor = 0.1f;
  static float forward(const float* x, int k, int) { return kFloor + (1 - kFloor) * sigmoid(x[k]); }
  static float backward(const float* x, const float*, const float* d, int k, int) {
    return d[k] * (1 - kFloor) * sigmoid(x[k]) * (1 - sigmoid(x[k]));
  }
};

struct Oneplus : Softplus {
  static float forward(const float* x, int k, int) { return 1 + softplus(x[k]); }
};

using WriteVectors = Field<NoFields, kWrites, kWord, Identity>;
using EraseVectors = Field<WriteVectors, kWrites, kWord, Sigmoid>;
using FreeGate = Field<EraseVectors, kReads, 1, Gate>;
using AllocationGate = Field<FreeGate, kWrites, 1, Sigmoid>;
using WriteGate = Field<AllocationGate, kWrites, 1, Gate>;
using WriteKeys = Field<WriteGate, kWrites, kWord, Identity>;
using WriteStrengths = Field<WriteKeys, kWrites, 1, Softplus>;
using WriteMasks = Field<WriteStrengths, kMasked ? kWrites : 0, kWord, Mask>;
using ReadKeys = Field<WriteMasks, kReads, kWord, Identity>;
using ReadStrengths = Field<ReadKeys, kReads, 1, Softplus>;
using ReadMasks = Field<ReadStrengths, kMasked ? kReads : 0, kWord, Mask>;
using ReadMode = Field<ReadMasks, kLinks ? kReads : 0, kModes + 1, Softmax>;
using LinkSharpness = Field<ReadMode, kSharpened ? kModes : 0, kReads, Oneplus>;
using Interface = LinkSharpness;

struct alignas(16) Contents {
  Memory memory;
  Array<Link, kLinks> link;
};

struct MemoryState {
  Weighting usage;
  Weights<kLinks> precedence;
  Weights<kWrites> write_weights;
  Weights<kReads> read_weights;
  ReadWords read_words;
};

inline void initial_memory(Contents& contents, MemoryState& state) { zero(contents), zero(state); }

template <class Leaves>
void list_leaves(Leaves& leaves, Contents& contents, MemoryState& state) {
  leaves.transposed(contents.memory);
  leaves.next(state.usage);
  if (kLinks) leaves.next(contents.link), leaves.next(state.precedence);
  leaves.next(state.write_weights), leaves.next(state.read_weights), leaves.next(state.read_words);
}

struct MemoryScratch {
  Array<Weights<kReads>, kModes> d_followed;
  Weights<kReads> d_read_content;
  Weights<kWrites> d_write_content;
  Weighting d_retained, d_allocation;
  Weighting d_taken;  // the gradient of the usage that the next write head saw
};

// One step, with all that its backward pass needs.
struct MemoryStep {
  MemoryState before, after;
  Weighting retained;
  Weights<kWrites> usages;  // as each write head sees it
  Array<Allocation, kWrites> allocations;
  ContentWeights<WriteKeys, WriteStrengths, WriteMasks> write_content;
  ContentWeights<ReadKeys, ReadStrengths, ReadMasks> read_content;
  Array<Weights<kReads>, kModes> followed;
  Array<Weights<kReads>, kSharpened ? kModes : 0> sharpened;

  void forward(const float* gates, Contents& contents) {
    each<kSlots>([&](int i) {
      retained[i] = retention(gates + FreeGate::kStart, before.read_weights, i);
      usages[0][i] = update_usage(before.usage[i], before.write_weights, i, retained[i]);
      after.usage[i] = usages[0][i];
    });

    write_weighting(gates, contents.memory);
    write_memory(gates).forward(Deallocated{contents.memory, retained}, contents.memory);

    read_content.forward(gates, contents.memory);
    for (int k = 0; k < kLinks; ++k)
      follow_links(k).forward(contents.link[k], followed[kLinks + k], followed[k]);
    read_weighting(gates);
    each_warp<kLinks>([&](int k) {
      update_precedence(before.precedence[k], after.write_weights[k], after.precedence[k]);
    });
    read_memory(contents.memory, after.read_weights, after.read_words);
  }

  // Turns `d` and `d_contents` into the gradients before the step, all but that of the read words.
  // `old` is the contents before the step.
  void backward(const float* gates, const Contents& old, MemoryScratch& scratch, float* d_gates,
                MemoryState& d, Contents& d_contents) {
    const Deallocated wiped{old.memory, retained};
    const auto written = write_memory(gates).written(wiped);

    read_memory_backward(written, after.read_weights, d.read_words, d.read_weights,
                         d_contents.memory);
    each_warp<kLinks>([&](int k) {
      update_precedence_backward(before.precedence[k], after.write_weights[k], d.precedence[k],
                                 d.write_weights[k]);
    });
    read_weighting_backward(gates, d.read_weights, scratch, d_gates);
    zero(d.read_weights);  // from here on, the gradient of the step before
    for (int k = 0; k < kLinks; ++k)
      follow_links(k).backward(old.link[k], scratch.d_followed[kLinks + k], scratch.d_followed[k],
                               d_contents.link[k], d.precedence[k], d.write_weights[k],
                               d.read_weights);
    read_content.backward(gates, written, scratch.d_read_content, d_gates, d_contents.memory);

    write_memory(gates).backward(wiped, d_gates, d.write_weights, d_contents.memory);
    wiped.backward(d_contents.memory, scratch.d_retained);
    write_weighting_backward(gates, old.memory, scratch, d_gates, d, d_contents.memory);

    update_usage_backward(before.usage, before.write_weights, retained, d.usage, d.write_weights,
                          scratch.d_retained);
    if (settings::stop_usage_gradient) zero(d.write_weights);
    retention_backward(gates + FreeGate::kStart, before.read_weights, scratch.d_retained,
                       d_gates + FreeGate::kStart, d.read_weights);
  }

 private:
  // The memory that the write starts from.
  struct Deallocated {
    const Memory& memory;
    const Weighting& retained;

    float operator()(int w, int i) const {
      return settings::deallocation ? memory[w][i] * retained[i] : memory[w][i];
    }

    // Sets `d_retained`.
    void backward(Memory& d_memory, Weighting& d_retained) const {
      if (!settings::deallocation) return zero(d_retained);
      sweep<0, 1>(
          d_memory,
          [&](int w, int i, auto&, auto& down) {
            down[0] += d_memory[w][i] * memory[w][i];
            return d_memory[w][i] * retained[i];
          },
          Nothing(), [&](int i, int, float sum) { d_retained[i] = sum; });
    }
  };

  WriteMemory<WriteVectors, EraseVectors> write_memory(const float* gates) const {
    return {gates, after.write_weights};
  }

  FollowLinks follow_links(int k) const {
    return {before.precedence[k], after.write_weights[k], before.read_weights};
  }

  void write_weighting(const float* gates, const Memory& memory) {
    write_content.forward(gates, memory);
    for (int k = 0; k < kWrites; ++k) {
      const float allocate = gates[AllocationGate::at(k)], write = gates[WriteGate::at(k)];
      allocations[k].forward(usages[k]);
      each<kSlots>([&](int i) {
        const float a = allocations[k].weights[i], usage = usages[k][i];
        after.write_weights[k][i] = write * interpolate(a, write_content.weights[k][i], allocate);
        if (k + 1 < kWrites) usages[k + 1][i] = usage + (1 - usage) * (allocate * write) * a;
      });
    }
  }

  void write_weighting_backward(const float* gates, const Memory& memory, MemoryScratch& scratch,
                                float* d_gates, MemoryState& d, Memory& d_memory) {
    Weighting& d_taken = scratch.d_taken;
    zero(d_taken);
    for (int k = kWrites - 1; k >= 0; --k) {
      const float allocate = gates[AllocationGate::at(k)], write = gates[WriteGate::at(k)];
      each_warp<1>([&](int) {
        const Sums<2> sums = lane_sums<kSlots>([&](int i) {
          const float a = allocations[k].weights[i], content = write_content.weights[k][i];
          const float d_weight = d.write_weights[k][i], d_used = d_taken[i] * (1 - usages[k][i]);
          scratch.d_allocation[i] = (d_weight + d_used) * allocate * write;
          scratch.d_write_content[k][i] = d_weight * (1 - allocate) * write;
          d_taken[i] *= 1 - allocate * write * a;
          return terms(write * (d_weight * (a - content) + d_used * a),
                       d_weight * interpolate(a, content, allocate) + d_used * a * allocate);
        });
        set_once(d_gates[AllocationGate::at(k)], sums[0]);
        set_once(d_gates[WriteGate::at(k)], sums[1]);
      });
      allocations[k].backward(scratch.d_allocation, d_taken);
    }
    each<kSlots>([&](int i) { d.usage[i] += d_taken[i]; });
    write_content.backward(gates, elements(memory), scratch.d_write_content, d_gates, d_memory);
  }

  // Returns where a read head gets to in a mode. The last mode is by content.
  const Weighting& destination(int mode, int h) const {
    if (mode == kModes) return read_content.weights[h];
    return kSharpened ? sharpened[mode][h] : followed[mode][h];
  }

  static float read_mode(const float* gates, int mode, int h) {
    return kLinks ? gates[ReadMode::at(h, mode)] : 1;
  }

  void read_weighting(const float* gates) {
    each_warp<kSharpened ? kModes * kReads : 0>([&](int item) {
      const int mode = item / kReads, h = item % kReads;
      sharpen(followed[mode][h], gates[LinkSharpness::at(mode, h)], sharpened[mode][h]);
    });
    each<kReads, kSlots>([&](int h, int i) {
      float weight = 0;
      for (int mode = 0; mode <= kModes; ++mode)
        weight += read_mode(gates, mode, h) * destination(mode, h)[i];
      after.read_weights[h][i] = weight;
    });
  }

  // Sets `d_followed` and `d_read_content`.
  void read_weighting_backward(const float* gates, const Weights<kReads>& d_weights,
                               MemoryScratch& scratch, float* d_gates) const {
    each_warp<(kModes + 1) * kReads>([&](int item) {
      const int mode = item / kReads, h = item % kReads;
      Weighting& d = mode == kModes ? scratch.d_read_content[h] : scratch.d_followed[mode][h];
      const float d_mode = lane_sum<kSlots>([&](int i) {
        d[i] = read_mode(gates, mode, h) * d_weights[h][i];
        return d_weights[h][i] * destination(mode, h)[i];
      });
      if (kLinks) set_once(d_gates[ReadMode::at(h, mode)], d_mode);
      if (!kSharpened || mode == kModes) return;
      const int at = LinkSharpness::at(mode, h);
      set_once(d_gates[at],
               sharpen_backward(followed[mode][h], gates[at], sharpened[mode][h], d, d));
    });
  }
};

}  // namespace dnc
