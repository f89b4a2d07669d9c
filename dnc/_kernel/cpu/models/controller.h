// One layer of _models/controller.py.
#pragma once

#include "state.h"

namespace dnc {

// The sequences of a group that are still running at one time. Their rows are consecutive.
struct Moment {
  Index count, row;
  const Index* previous;  // for each row, the row that it goes on from

  Step operator[](Index s) const { return {s, row + s, previous[row + s]}; }
};

// A row of "features" holds every layer's hidden units, then the read words.
class ControllerLayer {
 public:
  ControllerLayer(const Config& c, const Storage& storage, Index depth)
      : inputs_(c.input_size),
        hidden_(c.hidden_size),
        at_(depth * hidden_),
        recurrent_(c.recurrent),
        bound_(float(c.clip_value)) {
    sources_.push_back({c.num_layers * hidden_, c.num_read_heads * c.word_size, true});
    if (depth) sources_.push_back({at_ - hidden_, hidden_, false});
    if (recurrent_) sources_.push_back({at_, hidden_, true});
    Index rest = 0;
    for (const Source& source : sources_) rest += source.count;
    dense = Dense(storage, inputs_, inputs_ + rest, recurrent_ ? 4 * hidden_ : hidden_);
    seen = storage.tape.rows(storage.rows, dense.inputs());
    gates = storage.tape.rows(storage.rows, dense.outputs());
    for (Rows* rows : {&cell_, &unclipped_, &squashed_})
      *rows = storage.tape.rows(storage.rows, recurrent_ ? hidden_ : 0);
    d_gates = storage.gradient_rows(dense.outputs());
    d_rest_ = storage.scratch.rows(storage.sequences, rest);
    d_cell_ = storage.scratch.rows(storage.sequences, hidden_);
  }

  Dense dense;
  Rows seen, gates, d_gates;

  void initial_state() const { cell_.zero(); }

  void list_leaves(std::vector<Leaf>& leaves) const {
    if (!recurrent_) return;
    leaves.push_back({Leaf::kFeatures, 1, hidden_, at_});
    leaves.push_back(Leaf::on_tape({cell_, 1}, {d_cell_, 1}, hidden_));
  }

  void step(Crew crew, Moment now, Rows features) const {
    for (Index s = 0; s < now.count; ++s) {
      float* to = seen[now[s].row] + inputs_;
      for (const Source& from : sources_)
        copy(to, from.in(features, now[s]), from.count), to += from.count;
    }
    crew.share([&](Share own) {
      dense.forward_rest(own, gates.from(now.row), seen.from(now.row), now.count);
    });
    for (Index s = 0; s < now.count; ++s) {
      float* hidden = features[now[s].row] + at_;
      recurrent_ ? lstm(now[s], hidden) : feedforward(now[s], hidden);
    }
  }

  void step_backward(Crew crew, Moment now, Rows d_features) const {
    for (Index s = 0; s < now.count; ++s) {
      const float* d_hidden = d_features[now[s].row] + at_;
      recurrent_ ? lstm_backward(now[s], d_hidden) : feedforward_backward(now[s], d_hidden);
    }
    crew.share([&](Share own) {
      dense.backward_rest(own, kSet, d_rest_, d_gates.from(now.row), now.count);
    });
    for (Index s = 0; s < now.count; ++s) {
      const float* from = d_rest_[s];
      for (const Source& to : sources_)
        add(to.in(d_features, now[s]), from, to.count), from += to.count;
    }
  }

 private:
  // A stretch of the features that this layer sees.
  struct Source {
    Index start, count;
    bool of_step_before;

    float* in(Rows features, Step t) const {
      return features[of_step_before ? t.previous : t.row] + start;
    }
  };

  // Activates the gates in place. Short loops let the core overlap their long chains.
  DNC_FLAT void lstm(Step t, float* hidden) const {
    const Index n = hidden_;
    const float bound = bound_, *before = cell_[t.previous];
    float *i = gates[t.row], *g = i + n, *f = g + n, *o = f + n;
    float *cell = cell_[t.row], *unclipped = unclipped_[t.row], *squashed = squashed_[t.row];
    for_parts(n, [=](Part p) { p.store(i, sigmoid(p.load(i))), p.store(g, tanh(p.load(g))); });
    for_parts(n,
              [=](Part p) { p.store(f, sigmoid(p.load(f) + 1)), p.store(o, sigmoid(p.load(o))); });
    for_parts(n, [=](Part p) {
      const Vec c = p.load(f) * p.load(before) + p.load(i) * p.load(g), s = tanh(c);
      p.store(unclipped, c), p.store(squashed, s);
      p.store(cell, clip(c, bound)), p.store(hidden, clip(p.load(o) * s, bound));
    });
  }

  DNC_FLAT void lstm_backward(Step t, const float* d_hidden) const {
    const Index n = hidden_;
    const float bound = bound_, *before = cell_[t.previous], *y = gates[t.row];
    const float *cell = unclipped_[t.row], *squashed = squashed_[t.row];
    float *d = d_gates[t.row], *d_cell = d_cell_[t.sequence];
    for_parts(n, [=](Part p) {
      const Vec i = p.load(y), g = p.load(y + n), f = p.load(y + 2 * n), o = p.load(y + 3 * n);
      const Vec s = p.load(squashed), d_h = clip_backward(p.load(d_hidden), o * s, bound);
      const Vec d_c = clip_backward(p.load(d_cell), p.load(cell), bound) + d_h * o * (1 - s * s);
      p.store(d, d_c * g * i * (1 - i));
      p.store(d + n, d_c * i * (1 - g * g));
      p.store(d + 2 * n, d_c * p.load(before) * f * (1 - f));
      p.store(d + 3 * n, d_h * s * o * (1 - o));
      p.store(d_cell, d_c * f);
    });
  }

  DNC_FLAT void feedforward(Step t, float* hidden) const {
    for_parts(hidden_, [&](Part p) {
      const Vec y = tanh(p.load(gates[t.row]));
      p.store(gates[t.row], y), p.store(hidden, clip(y, bound_));
    });
  }

  void feedforward_backward(Step t, const float* d_hidden) const {
    for_parts(hidden_, [&](Part p) {
      const Vec y = p.load(gates[t.row]);
      p.store(d_gates[t.row], clip_backward(p.load(d_hidden), y, bound_) * (1 - y * y));
    });
  }

  Index inputs_, hidden_, at_;
  bool recurrent_;
  float bound_;
  std::vector<Source> sources_;
  Rows cell_, unclipped_, squashed_, d_rest_, d_cell_;
};

}  // namespace dnc
