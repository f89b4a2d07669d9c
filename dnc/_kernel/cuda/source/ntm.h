// The memory of memory/ntm.py.
#pragma once

#include "addressing.h"

namespace dnc {

constexpr float kInitialMemory = 1e-6f, kMinSharpness = settings::min_sharpness;
constexpr int kMaxShift = settings::max_shift, kMoves = 2 * kMaxShift + 1;

struct Sharpness : Softplus {
  static float forward(const float* x, int k, int) { return kMinSharpness + softplus(x[k]); }
};

// `address` for one kind of head, with its fields and what its backward pass needs.
template <class Previous, int Heads>
struct Address {
  using Keys = Field<Previous, Heads, kWord, Tanh>;
  using Strengths = Field<Keys, Heads, 1, Softplus>;
  using Interpolation = Field<Strengths, Heads, 1, Sigmoid>;
  using Shifts = Field<Interpolation, Heads, kMoves, Softmax>;
  using Exponents = Field<Shifts, Heads, 1, Sharpness>;

  struct Scratch {
    Weights<Heads> d_shifted, d_content;
  };

  ContentWeights<Keys, Strengths> content;
  Weights<Heads> shifted;

  void forward(const float* gates, const Memory& memory, const Weights<Heads>& previous,
               Weights<Heads>& weights) {
    content.forward(gates, memory);
    each<Heads, kSlots>([&](int h, int i) {
      float sum = 0;
      for (int move = 0; move < kMoves; ++move)
        sum += gates[Shifts::at(h, move)] * gated(gates, previous, h, shift(i, kMaxShift - move));
      shifted[h][i] = sum;
    });
    each_warp<Heads>([&](int h) { sharpen(shifted[h], gates[Exponents::at(h)], weights[h]); });
  }

  // Turns `d` into the gradient of the previous weights.
  template <class Words>
  void backward(const float* gates, Words memory, const Weights<Heads>& previous,
                const Weights<Heads>& weights, Scratch& scratch, float* d_gates, Weights<Heads>& d,
                Memory& d_memory) {
    Weights<Heads>& d_shifted = scratch.d_shifted;
    each_warp<Heads>([&](int h) {
      const int at = Exponents::at(h);
      set_once(d_gates[at],
               sharpen_backward(shifted[h], gates[at], weights[h], d[h], d_shifted[h]));
    });
    each_warp<Heads * kMoves>([&](int item) {
      const int h = item / kMoves, move = item % kMoves;
      const float d_shift = lane_sum<kSlots>([&](int i) {
        return d_shifted[h][i] * gated(gates, previous, h, shift(i, kMaxShift - move));
      });
      set_once(d_gates[Shifts::at(h, move)], d_shift);
    });
    each_warp<Heads>([&](int h) {
      const float gate = gates[Interpolation::at(h)];
      const float d_gate = lane_sum<kSlots>([&](int i) {
        float d_gated = 0;
        for (int move = 0; move < kMoves; ++move)
          d_gated += gates[Shifts::at(h, move)] * d_shifted[h][shift(i, move - kMaxShift)];
        scratch.d_content[h][i] = gate * d_gated, d[h][i] = (1 - gate) * d_gated;
        return d_gated * (content.weights[h][i] - previous[h][i]);
      });
      set_once(d_gates[Interpolation::at(h)], d_gate);
    });
    content.backward(gates, memory, scratch.d_content, d_gates, d_memory);
  }

 private:
  static int shift(int slot, int by) { return (slot + by + kMaxShift * kSlots) % kSlots; }

  float gated(const float* gates, const Weights<Heads>& previous, int h, int i) const {
    return interpolate(content.weights[h][i], previous[h][i], gates[Interpolation::at(h)]);
  }
};

using WriteVectors = Field<NoFields, kWrites, kWord, Tanh>;
using EraseVectors = Field<WriteVectors, kWrites, kWord, Sigmoid>;
using WriteAddress = Address<EraseVectors, kWrites>;
using ReadAddress = Address<WriteAddress::Exponents, kReads>;
using Interface = ReadAddress::Exponents;

struct alignas(16) Contents {
  Memory memory;
};

struct MemoryState {
  Weights<kWrites> write_weights;
  Weights<kReads> read_weights;
  ReadWords read_words;
};

inline void initial_memory(Contents& contents, MemoryState& state) {
  each<kWord, kSlots>([&](int w, int i) { contents.memory[w][i] = kInitialMemory; });
  each<kWrites, kSlots>([&](int h, int i) { state.write_weights[h][i] = i == 0; });
  each<kReads, kSlots>([&](int h, int i) { state.read_weights[h][i] = i == 0; });
  zero(state.read_words);
}

template <class Leaves>
void list_leaves(Leaves& leaves, Contents& contents, MemoryState& state) {
  leaves.transposed(contents.memory);
  leaves.next(state.write_weights), leaves.next(state.read_weights), leaves.next(state.read_words);
}

union MemoryScratch {
  WriteAddress::Scratch write;
  ReadAddress::Scratch read;
};

// One step, with all that its backward pass needs. Its methods are as in dnc.h.
struct MemoryStep {
  MemoryState before, after;
  WriteAddress write_address;
  ReadAddress read_address;

  void forward(const float* gates, Contents& contents) {
    Memory& memory = contents.memory;
    write_address.forward(gates, memory, before.write_weights, after.write_weights);
    write_memory(gates).forward(elements(memory), memory);
    read_address.forward(gates, memory, before.read_weights, after.read_weights);
    read_memory(memory, after.read_weights, after.read_words);
  }

  void backward(const float* gates, const Contents& old, MemoryScratch& scratch, float* d_gates,
                MemoryState& d, Contents& d_contents) {
    const auto unwritten = elements(old.memory);
    const auto written = write_memory(gates).written(unwritten);
    Memory& d_memory = d_contents.memory;

    read_memory_backward(written, after.read_weights, d.read_words, d.read_weights, d_memory);
    read_address.backward(gates, written, before.read_weights, after.read_weights, scratch.read,
                          d_gates, d.read_weights, d_memory);
    write_memory(gates).backward(unwritten, d_gates, d.write_weights, d_memory);
    write_address.backward(gates, unwritten, before.write_weights, after.write_weights,
                           scratch.write, d_gates, d.write_weights, d_memory);
  }

 private:
  WriteMemory<WriteVectors, EraseVectors> write_memory(const float* gates) const {
    return {gates, after.write_weights};
  }
};

}  // namespace dnc
