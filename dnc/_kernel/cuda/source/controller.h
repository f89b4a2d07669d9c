// The controller of controller.py. XLA multiplies the inputs by their weights beforehand, so a
// layer here sees only the read words, the layer below and its own hidden units.
#pragma once

#include "layers.h"

namespace dnc {

constexpr float kForgetBias = 1;
constexpr int kUnits = kRecurrent ? 4 * kHidden : kHidden;  // of a layer, before its activations
constexpr int kWords = kReads * kWord, kOwn = kRecurrent ? kHidden : 0;

constexpr int seen_size(bool is_above) { return kWords + (is_above ? kHidden : 0) + kOwn; }
constexpr int seen_before(int layer) {
  return layer ? seen_size(false) + (layer - 1) * seen_size(true) : 0;
}

// The floats of a layer's weights, or of their transpose, and where they start.
constexpr int layer_size(int inputs, int outputs, bool is_transposed) {
  return is_transposed ? matrix_size(outputs, inputs) : matrix_size(inputs, outputs);
}
constexpr int weights_before(int layer, bool is_transposed) {
  const int first = layer_size(seen_size(false), kUnits, is_transposed);
  return layer ? first + (layer - 1) * layer_size(seen_size(true), kUnits, is_transposed) : 0;
}

using Hiddens = Table<kLayers, kHidden>;
using ReadWords = Table<kReads, kWord>;
using Units = Table<kLayers, kUnits>;

struct LSTMState {
  Row<kHidden> hidden, cell;
};
using ControllerState = Array<LSTMState, kRecurrent ? kLayers : 0>;

// One unit of an LSTM, before clipping.
struct LSTM {
  float input, candidate, forget, output, cell, squashed, hidden;

  LSTM(const Row<kUnits>& units, int i, float previous_cell)
      : input(sigmoid(units[i])),
        candidate(tanhf(units[kHidden + i])),
        forget(sigmoid(units[2 * kHidden + i] + kForgetBias)),
        output(sigmoid(units[3 * kHidden + i])),
        cell(forget * previous_cell + input * candidate),
        squashed(tanhf(cell)),
        hidden(output * squashed) {}
};

struct alignas(16) Controller {    // program.py finds `seen` at the quad after the features
  Row<seen_before(kLayers)> seen;  // what multiplies each layer's weights, one layer after another
  Units units;

  void forward(const float* weights, const Units& projections, ReadWords& words,
               ControllerState& before, ControllerState& after, Hiddens& hiddens) {
    layer<false>(0, weights, projections, words, before, after, hiddens);
    for (int l = 1; l < kLayers; ++l)
      layer<true>(l, weights, projections, words, before, after, hiddens);
  }

  // Turns `d_state` into the gradient of the state before, and `units` into their own gradient.
  // It sets `d_words`, and uses up `d_hiddens`.
  void backward(const float* weights, const ControllerState& before, ControllerState& d_state,
                Hiddens& d_hiddens, ReadWords& d_words) {
    zero(d_words);
    for (int l = kLayers - 1; l > 0; --l)
      layer_backward<true>(l, weights, before, d_state, d_hiddens, d_words);
    layer_backward<false>(0, weights, before, d_state, d_hiddens, d_words);
  }

 private:
  // Returns where element i of what a layer sees comes from, or where its gradient goes.
  template <bool IsAbove>
  static float& source(int l, int i, ReadWords& words, Hiddens& hiddens, ControllerState& state) {
    if (i < kWords) return words[i / most(kWord, 1)][i % most(kWord, 1)];
    if (IsAbove && i < kWords + kHidden) return hiddens[l - 1][i - kWords];
    return state[l].hidden[i - (seen_size(IsAbove) - kOwn)];
  }

  template <bool IsAbove>
  void layer(int l, const float* weights, const Units& projections, ReadWords& words,
             ControllerState& before, ControllerState& after, Hiddens& hiddens) {
    constexpr int kSeen = seen_size(IsAbove);
    const int first = seen_before(l);
    each<most(kSeen, kUnits)>([&](int i) {
      if (i < kUnits) units[l][i] = projections[l][i];
      if (i < kSeen) seen[first + i] = source<IsAbove>(l, i, words, hiddens, before);
    });
    dense<kSeen, kUnits>(weights + weights_before(l, false), &seen[first],
                         [&](int j, float y) { units[l][j] += y; });
    each<kHidden>([&](int i) {
      if constexpr (kRecurrent) {
        const LSTM lstm(units[l], i, before[l].cell[i]);
        after[l].cell[i] = clip(lstm.cell);
        after[l].hidden[i] = hiddens[l][i] = clip(lstm.hidden);
      } else {
        hiddens[l][i] = clip(tanhf(units[l][i]));
      }
    });
  }

  template <bool IsAbove>
  void layer_backward(int l, const float* weights, const ControllerState& before,
                      ControllerState& d_state, Hiddens& d_hiddens, ReadWords& d_words) {
    Row<kUnits>& d_units = units[l];
    each<kHidden>([&](int i) {
      if constexpr (kRecurrent) {
        const float previous_cell = before[l].cell[i];
        const LSTM u(units[l], i, previous_cell);
        const float d_hidden = clip_backward(u.hidden, d_hiddens[l][i] + d_state[l].hidden[i]);
        const float d_cell = clip_backward(u.cell, d_state[l].cell[i]) +
                             d_hidden * u.output * (1 - u.squashed * u.squashed);
        d_units[i] = d_cell * u.candidate * u.input * (1 - u.input);
        d_units[kHidden + i] = d_cell * u.input * (1 - u.candidate * u.candidate);
        d_units[2 * kHidden + i] = d_cell * previous_cell * u.forget * (1 - u.forget);
        d_units[3 * kHidden + i] = d_hidden * u.squashed * u.output * (1 - u.output);
        d_state[l].cell[i] = d_cell * u.forget, d_state[l].hidden[i] = 0;
      } else {
        const float y = tanhf(units[l][i]);
        d_units[i] = clip_backward(y, d_hiddens[l][i]) * (1 - y * y);
      }
    });
    dense<kUnits, seen_size(IsAbove)>(
        weights + weights_before(l, true), &d_units[0],
        [&](int i, float d) { source<IsAbove>(l, i, d_words, d_hiddens, d_state) += d; });
  }
};

}  // namespace dnc
