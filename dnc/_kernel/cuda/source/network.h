// A whole step, as in memory/base.py, without the output layer. One of the memories comes first.
#pragma once

namespace dnc {

constexpr int kFeatures = kLayers * kHidden + kWords, kInterface = Interface::kEnd;
constexpr int kNormalised = kLayerNorm ? kInterface : 0;
static_assert(kInterface == settings::interface_size, "the Python has other fields than these");

// Where the weights start that follow the controller's, which lack the inputs' rows.
template <bool IsTransposed>
struct Offsets {
  static constexpr int kMatrix = weights_before(kLayers, IsTransposed);
  static constexpr int kBias = kMatrix + layer_size(kLayers * kHidden, kInterface, IsTransposed);
  static constexpr int kNorm = kBias + matrix_size(1, kInterface);
  static constexpr int kEnd = kNorm + matrix_size(1, 2 * kNormalised);
};
using ForwardWeights = Offsets<false>;
using BackwardWeights = Offsets<true>;

// What one step gives XLA for the weights' gradients: those of the controller's units and of the
// interface vector, and then the step's share of the layer norm's.
constexpr int kDeltas = kLayers * kUnits + kInterface + 2 * kNormalised;

// The gradient of the state, and room for what a step's backward pass works out.
struct Gradient {
  ControllerState controller;
  MemoryState memory;
  Hiddens hiddens;
  Row<kInterface> vector, gates;
  MemoryScratch scratch;
};

// All that a step works out. The tape holds one for each step, and program.py reads its start.
struct alignas(16) Step {
  Row<kFeatures> features;  // the input of the output layer: the hidden units and the read words
  Controller controller;
  ControllerState before, after;
  Row<kInterface> vector, gates;
  LayerNorm<kNormalised> norm;
  MemoryStep memory;

  void initial_state(Contents& contents) { zero(after), initial_memory(contents, memory.after); }

  // Goes on from the state `after`, and replaces it.
  void forward(const float* weights, const Units& projections, Contents& contents) {
    carry(before, after), carry(memory.before, memory.after);
    Hiddens& hiddens = reinterpret_cast<Hiddens&>(features);
    controller.forward(weights, projections, memory.before.read_words, before, after, hiddens);
    if (kInterface == 0) return;

    dense<kLayers * kHidden, kInterface>(
        weights + ForwardWeights::kMatrix, &features[0],
        [&](int i, float y) { vector[i] = y + __ldg(weights + ForwardWeights::kBias + i); });
    if (kLayerNorm) norm.forward(weights + ForwardWeights::kNorm, &vector[0]);
    each<kInterface>([&](int i) { gates[i] = Interface::split(&vector[0], i); });

    memory.forward(&gates[0], contents);
    each<kReads, kWord>([&](int h, int w) {
      features[kLayers * kHidden + h * kWord + w] = memory.after.read_words[h][w];
    });
  }

  // Turns the state's gradient into that before the step, and sets the step's `deltas`.
  void backward(const float* weights, const Contents& old, const float* d_features, Gradient& d,
                Contents& d_contents, float* deltas) {
    each<kFeatures>([&](int i) {
      const float given = d_features[i];
      if (const int word = i - kLayers * kHidden; word < 0)
        d.hiddens[i / kHidden][i % kHidden] = given;
      else d.memory.read_words[word / most(kWord, 1)][word % most(kWord, 1)] += given;
    });
    if (kInterface > 0) {
      memory.backward(&gates[0], old, d.scratch, &d.gates[0], d.memory, d_contents);

      float* d_interface = deltas + kLayers * kUnits;
      each<kInterface>([&](int i) {
        d.vector[i] = Interface::split_backward(&vector[0], &gates[0], &d.gates[0], i);
      });
      if (kLayerNorm)
        norm.backward(weights + BackwardWeights::kNorm, &d.vector[0], d_interface + kInterface);
      each<kInterface>([&](int i) { d_interface[i] = d.vector[i]; });
      dense<kInterface, kLayers * kHidden>(
          weights + BackwardWeights::kMatrix, &d.vector[0],
          [&](int i, float d_unit) { d.hiddens[i / kHidden][i % kHidden] += d_unit; });
    }
    controller.backward(weights, before, d.controller, d.hiddens, d.memory.read_words);
    each<kLayers, kUnits>([&](int l, int i) { deltas[l * kUnits + i] = controller.units[l][i]; });
  }

 private:
  template <class State>
  static void carry(State& to, const State& from) {
    each<sizeof(State) / sizeof(float)>([&](int i) {
      reinterpret_cast<float*>(&to)[i] = reinterpret_cast<const float*>(&from)[i];
    });
  }
};

// Copies a state or its gradient in from, or out to, its leaves in the order of the pytree.
template <class Float>
struct Leaves {
  Float* leaf;

  static void move(float& own, const float& given) { own = given; }
  static void move(float& own, float& wanted) { wanted = own; }

  template <class T>
  void next(T& array) {
    constexpr int kSize = sizeof(T) / sizeof(float);
    each<kSize>([&](int i) { move(reinterpret_cast<float*>(&array)[i], leaf[i]); });
    leaf += kSize;
  }

  template <class Words>
  void transposed(Words& memory) {
    each<kWord, kSlots>([&](int w, int i) { move(memory[w][i], leaf[i * kWord + w]); });
    leaf += kSlots * kWord;
  }

  void all(ControllerState& controller, Contents& contents, MemoryState& memory) {
    if (kRecurrent) next(controller);
    list_leaves(*this, contents, memory);
  }
};
using ReadLeaves = Leaves<const float>;
using WriteLeaves = Leaves<float>;

}  // namespace dnc
