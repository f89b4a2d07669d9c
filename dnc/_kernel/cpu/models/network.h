// A whole model over a group of sequences: the time loop, forward and backward.
//
// The sequences of a group advance together, so that they share each product with the weights.
// They are sorted by falling length, and a sequence that has ended takes no rows and no time.
#pragma once

#include <memory>

#include "controller.h"
#include "dnc.h"
#include "ntm.h"
#include "sdnc.h"

namespace dnc {

// The caller's arrays. Those that a pass does not use are null, or empty.
struct Batch {
  const int32_t* lengths;                     // [batch]
  const bool* resets;                         // [batch, time]
  const float *inputs, *dropout, *d_outputs;  // [batch, time, channels]
  float *outputs, *d_inputs;
  std::vector<Weights> weights;  // of the dense layers, then of the layer norm
  // Forward, the state given and the final state. Backward, their gradients, the other way round.
  std::vector<float*> state_in, state_out;
};

struct Sequence {
  Index number, length;
};

enum Pass { kOutputsOnly, kForward, kBackward };

inline std::unique_ptr<Memory> make_memory(const Config& c, const Storage& storage) {
  if (c.model == kDNC) return std::make_unique<DNCMemory>(c, storage);
  if (c.model == kNTM) return std::make_unique<NTMMemory>(c, storage);
  if (c.model == kSAM) return std::make_unique<SAMMemory>(c, storage);
  if (c.model == kSDNC) return std::make_unique<SDNCMemory>(c, storage);
  return std::make_unique<Memory>();
}

// Holds views only: making one for another group leaves the buffers as they are.
//
// Row 0 of the tape is the initial state. Any states given come next, and then the steps.
class Network {
 public:
  Network(const Config& c, Pass pass, Index sequences, Crew crew, Arena& tape, Arena& scratch,
          Arena& shared)
      : c_(c),
        pass_(pass),
        crew_(crew),
        units_(c.num_layers * c.hidden_size),
        bound_(float(c.clip_value)),
        interval_(ceiling(std::ceil(std::sqrt(double(c.time))), kLongestTrail) * kLongestTrail),
        sequences_(sequences),
        first_(1 + c.given_state * sequences) {
    const Index rows = first_ + sequences * c.time;
    const Storage storage{tape, scratch, shared, sequences, rows, pass == kBackward, c.time == 1};
    const Index words = c.num_read_heads * c.word_size, features = units_ + words;
    for (Index member = 1; member < crew.size; ++member) {
      Arena same_tape = tape;
      memories_.push_back(
          make_memory(c, {same_tape, scratch, shared, sequences, rows, storage.backward, false}));
    }
    memories_.push_back(make_memory(c, storage));
    for (Index depth = 0; depth < c.num_layers; ++depth) layers_.emplace_back(c, storage, depth);
    interface_ = Dense(storage, 0, units_, width());
    output_ = Dense(storage, features, features, c.output_size);

    features_ = tape.rows(rows, features), logits_ = tape.rows(rows, c.output_size);
    dropped_ = c.dropout ? tape.rows(rows, features) : features_;
    vector_ = tape.rows(rows, width()), gates_ = tape.rows(rows, width());
    standardised_ = tape.rows(rows, c.layer_norm ? width() + 1 : 0);
    d_features_ = storage.gradient_rows(features), d_logits_ = storage.gradient_rows(c.output_size);
    d_vector_ = storage.gradient_rows(width()), d_inputs_ = storage.gradient_rows(c.input_size);
    d_gates_ = c.layer_norm ? storage.gradient_rows(width()) : d_vector_;

    auto contents = [&](Arena& arena, Index count) {
      return arena.table(count, memory().content_rows, c.memory_size);
    };
    const Index kept = pass == kOutputsOnly ? 0 : c.given_state + c.time / interval_;
    checkpoints_ = contents(tape, kept * sequences);
    between_ = contents(scratch, (storage.backward ? interval_ - 1 : 1) * sequences);
    initial_ = contents(shared, 1), d_contents_ = contents(scratch, storage.backward * sequences);

    for (const auto& memory : memories_) {
      std::vector<Leaf>& leaves = leaves_.emplace_back();
      for (const ControllerLayer& layer : layers_) layer.list_leaves(leaves);
      memory->list_leaves(leaves);
      if (words) leaves.push_back({Leaf::kFeatures, 1, words, units_});
    }
  }

  Index width() const { return memory().fields.width(); }  // of the interface vector
  Index content_floats() const {
    return initial_.height * initial_.all.stride + memory().own_floats;
  }

  // The arrays of a sequence's state, in the order of `jax.tree.leaves`.
  const std::vector<Leaf>& leaves(Index s) const { return leaves_[share_of(s)]; }

  // The dense layers, in the order of their parameters. The layer norm's number is the next.
  std::vector<Dense*> dense_layers() {
    std::vector<Dense*> all;
    for (ControllerLayer& layer : layers_) all.push_back(&layer.dense);
    if (c_.model != kLSTM) all.push_back(&interface_);
    all.push_back(&output_);
    return all;
  }

  // Gives each step its row. All allocation is here, on the calling thread.
  void bind(const Batch& batch, std::vector<Sequence> group) {
    batch_ = &batch, group_ = std::move(group), dense_ = dense_layers();
    for (size_t layer = 0; layer < dense_.size(); ++layer)
      dense_[layer]->weights = batch.weights[layer];
    if (c_.layer_norm) norm_ = batch.weights.back();

    Index count = group_.size();
    moments_.reserve(group_[0].length);
    previous_.resize(first_ + count * group_[0].length);
    for (Index t = 0; t < group_[0].length; ++t) {
      while (group_[count - 1].length <= t) --count;
      moments_.push_back({count, first_ + rows_, previous_.data()});
      for (Index s = 0; s < count; ++s, ++rows_) {
        const bool reset = batch.resets && batch.resets[group_[s].number * c_.time + t];
        previous_[first_ + rows_] = reset ? 0 : row_before(t, s);
      }
    }
  }

  // Prepares a share of one layer, once a pass, for every group.
  void open(size_t layer, Share share) const {
    if (layer == 0 && share.number == 0) memory().initial_contents(initial_[0]);
    if (layer < dense_.size())
      dense_[layer]->open(share, dense_[layer] == &output_ || batch_->d_inputs);
  }

  void run() const { pass_ == kBackward ? backward() : forward(); }

  // After the backward pass, lists what each step of a sequence adds to each layer's gradient.
  void list_terms(Index s, std::vector<std::vector<Term>>& terms) const {
    auto next = terms.begin();
    auto list = [&](Rows x, Rows d_y) {
      for (Index t = 0; t < group_[s].length; ++t)
        next->push_back({x[moments_[t].row + s], d_y[moments_[t].row + s]});
      ++next;
    };
    for (const ControllerLayer& layer : layers_) list(layer.seen, layer.d_gates);
    if (c_.model != kLSTM) list(features_, d_vector_);
    list(dropped_, d_logits_);
    if (c_.layer_norm) list(standardised_, d_gates_);
  }

  void add_terms(size_t layer, Share share, Into into, const std::vector<Term>& terms,
                 float* bench) const {
    if (layer < dense_.size()) dense_[layer]->backward_weights(share, into, terms, bench);
    else if (share.number == 0) layer_norm_backward_weights(norm_, into, terms, width());
  }

  void close(size_t layer, Share share) const {
    if (layer < dense_.size()) dense_[layer]->close(share);
  }

 private:
  Index share_of(Index s) const { return crew_.size == 1 ? 0 : s % crew_.size; }
  const Memory& memory(Index s = 0) const { return *memories_[share_of(s)]; }

  // Calls `visit` with each row, and the number of its step in the caller's arrays.
  template <class Visit>
  void each_row(Visit visit) const {
    for (Index t = 0; t < Index(moments_.size()); ++t)
      for (Index s = 0; s < moments_[t].count; ++s)
        visit(moments_[t].row + s, group_[s].number * c_.time + t);
  }

  // The row of a sequence's state after t steps.
  Index row_before(Index t, Index s) const {
    return t ? moments_[t - 1].row + s : c_.given_state * (1 + s);
  }

  // A sequence's memory contents after t steps. Every `interval_` steps they go on the tape.
  // Between those, the forward pass works in place, and the backward pass replays one interval at a
  // time.
  Rows contents(Index t, Index s) const {
    if (t == 0 && !c_.given_state) return initial_[0];
    if (t % interval_ == 0 && pass_ != kOutputsOnly)
      return checkpoints_[(t / interval_ - !c_.given_state) * sequences_ + s];
    return between_[pass_ == kBackward ? (t % interval_ - 1) * sequences_ + s : s];
  }

  // The contents that step t starts from, which a reset replaces.
  Rows contents_for(Index t, Index s) const {
    return moments_[t][s].previous ? contents(t, s) : initial_[0];
  }

  // The steps up to and including t, since the links were last stored or reset.
  Trail trail(Index t, Index s) const {
    Index first = t;
    for (Index back = t % kLongestTrail; back && moments_[first][s].previous; --back) --first;
    Trail trail{contents_for(first, s), {}, 0};
    for (; first <= t; ++first) trail.steps[trail.count++] = moments_[first][s];
    return trail;
  }

  // Where a leaf of a sequence's state is after t steps or, backward, where its gradient is.
  Rows place(const Leaf& leaf, Index t, Index s) const {
    const bool gradient = pass_ == kBackward;
    switch (leaf.home) {
      case Leaf::kTape: return gradient ? leaf.gradients[s] : leaf.values[row_before(t, s)];
      case Leaf::kFeatures: return (gradient ? d_features_ : features_).from(row_before(t, s));
      case Leaf::kTable: return {leaf.in_use[s], leaf.width};
      default: return gradient ? d_contents_[s] : contents(t, s);
    }
  }

  // A sequence's part of one of the caller's arrays of state, or null if there are none.
  float* part_of(const std::vector<float*>& state, size_t leaf, Index s) const {
    return state.empty() ? nullptr : state[leaf] + group_[s].number * leaves(s)[leaf].floats();
  }

  bool carries(const Leaf& leaf) const {
    return pass_ != kBackward || leaf.kind == Leaf::kDifferentiable;
  }

  // A pass takes in a state at the end of each sequence that it starts from.
  void load_state(Index s) const {
    const Index t = pass_ == kBackward ? group_[s].length : 0;
    for (size_t i = 0; i < leaves(s).size(); ++i) {
      const Leaf& leaf = leaves(s)[i];
      if (!carries(leaf)) continue;
      if (leaf.home == Leaf::kTable) {
        float* result = part_of(batch_->state_out, i, s);
        leaf.in_use[s] = result ? result : leaf.values[s].data;
      }
      if (const float* given = part_of(batch_->state_in, i, s)) leaf.load(place(leaf, t, s), given);
    }
    memory(s).begin(s, !batch_->state_in.empty());
  }

  void store_state(Index s) const {
    if (batch_->state_out.empty()) return;
    memory(s).end(s);
    const Index t = pass_ == kBackward ? 0 : group_[s].length;
    for (size_t i = 0; i < leaves(s).size(); ++i) {
      const Leaf& leaf = leaves(s)[i];
      if (carries(leaf)) leaf.store(part_of(batch_->state_out, i, s), place(leaf, t, s));
      else if (leaf.kind == Leaf::kConstant) store_stopped_gradient(i, s);
    }
  }

  // Only a sequence of no steps lets it through.
  void store_stopped_gradient(size_t leaf, Index s) const {
    float *to = part_of(batch_->state_out, leaf, s), *from = part_of(batch_->state_in, leaf, s);
    if (from && group_[s].length == 0) copy(to, from, leaves(s)[leaf].floats());
    else std::fill_n(to, leaves(s)[leaf].floats(), 0.f);
  }

  // Zeroes the gradients that a sequence carries from step to step.
  void cut_gradient(Index s) const {
    d_contents_[s].zero(d_contents_.height), memory(s).begin(s, false);
    for (const Leaf& leaf : leaves(s))
      if (leaf.home == Leaf::kTape && carries(leaf)) leaf.gradients[s].zero(leaf.height);
  }

  void forward() const {
    const Batch& batch = *batch_;
    const Index inputs = c_.input_size, outputs = c_.output_size, count = group_.size();
    features_.zero(first_), memory().initial_state();
    for (const ControllerLayer& layer : layers_) {
      layer.initial_state();
      each_row(
          [&](Index row, Index at) { copy(layer.seen[row], batch.inputs + at * inputs, inputs); });
      crew_.share([&](Share own) {
        layer.dense.forward_early(own, layer.gates.from(first_), layer.seen.from(first_), rows_);
      });
    }
    for (Index s = 0; s < count; ++s) load_state(s);
    for (Index t = 0; t < Index(moments_.size()); ++t) step(t);
    for (Index s = 0; s < count; ++s) store_state(s);

    if (c_.dropout)
      each_row([&](Index row, Index at) {
        copy(dropped_[row], features_[row], output_.inputs());
        drop(dropped_[row], batch.dropout + at * units_);
      });
    crew_.share([&](Share own) {
      output_.forward_early(own, logits_.from(first_), dropped_.from(first_), rows_);
    });
    each_row([&](Index row, Index at) {
      for_parts(outputs, [&](Part p) {
        p.store(batch.outputs + at * outputs, clip(p.load(logits_[row]), bound_));
      });
    });
  }

  void backward() const {
    const Batch& batch = *batch_;
    const Index inputs = c_.input_size, outputs = c_.output_size, count = group_.size();
    each_row([&](Index row, Index at) {
      for_parts(outputs, [&](Part p) {
        const Vec d = p.load(batch.d_outputs + at * outputs);
        p.store(d_logits_[row], clip_backward(d, p.load(logits_[row]), bound_));
      });
    });
    crew_.share([&](Share own) {
      output_.backward_early(own, kSet, d_features_.from(first_), d_logits_.from(first_), rows_);
    });
    if (c_.dropout)
      each_row([&](Index row, Index at) { drop(d_features_[row], batch.dropout + at * units_); });

    d_features_.zero(first_);
    for (Index s = 0; s < count; ++s) cut_gradient(s), load_state(s);
    for (Index end = moments_.size(), start; end > 0; end = start) {
      start = (end - 1) / interval_ * interval_;
      replay(start);
      for (Index t = end; t-- > start;) step_backward(t);
    }
    for (Index s = 0; s < count; ++s) store_state(s);

    if (!batch.d_inputs) return;
    for (const ControllerLayer& layer : layers_) {
      const Into into = &layer == &layers_[0] ? kSet : kAdd;
      crew_.share([&](Share own) {
        layer.dense.backward_early(own, into, d_inputs_.from(first_), layer.d_gates.from(first_),
                                   rows_);
      });
    }
    each_row(
        [&](Index row, Index at) { copy(batch.d_inputs + at * inputs, d_inputs_[row], inputs); });
  }

  void step(Index t) const {
    const Moment now = moments_[t];
    for (const ControllerLayer& layer : layers_) layer.step(crew_, now, features_);
    crew_.share([&](Share own) {
      interface_.forward_early(own, vector_.from(now.row), features_, now.count);
      interface_.forward_rest(own, vector_.from(now.row), features_.from(now.row), now.count);
    });
    for (Index row = now.row; c_.layer_norm && row < now.row + now.count; ++row)
      layer_norm(norm_, vector_[row], standardised_[row], width());
    memory().fields.split(gates_.from(now.row), vector_.from(now.row), now.count);
    crew_.each(now.count, [&](Index s) {
      const Index row = now.row + s;
      memory(s).step(now[s], gates_[row], contents_for(t, s), contents(t + 1, s),
                     features_[row] + units_);
    });
  }

  void step_backward(Index t) const {
    const Moment now = moments_[t];
    crew_.each(now.count, [&](Index s) {
      const Index row = now.row + s;
      memory(s).step_backward(now[s], trail(t, s), gates_[row], contents_for(t, s),
                              contents(t + 1, s), d_features_[row] + units_, d_gates_[row],
                              d_contents_[s]);
    });
    memory().fields.split_backward(d_gates_.from(now.row), gates_.from(now.row),
                                   vector_.from(now.row), now.count);
    for (Index row = now.row; c_.layer_norm && row < now.row + now.count; ++row)
      layer_norm_backward(norm_, d_vector_[row], d_gates_[row], standardised_[row], width());
    crew_.share([&](Share own) {
      interface_.backward_rest(own, kAdd, d_features_.from(now.row), d_vector_.from(now.row),
                               now.count);
    });
    for (Index depth = layers_.size(); depth--;)
      layers_[depth].step_backward(crew_, now, d_features_);
    for (Index s = 0; s < now.count; ++s)
      if (now[s].previous != row_before(t, s)) cut_gradient(s);  // it was reset
  }

  void replay(Index start) const {
    const Index count = moments_[start].count;
    crew_.each(count, [&](Index number) {
      // Alone, a thread ends with the sequence that it needs first, which is then in its cache.
      const Index s = crew_.size == 1 ? count - 1 - number : number;
      for (Index t = start; t < std::min(group_[s].length, start + interval_ - 1); ++t) {
        const Step at = moments_[t][s];
        memory(s).replay(at, gates_[at.row], contents_for(t, s), contents(t + 1, s));
        if ((t + 1) % kLongestTrail == 0) memory(s).replay_links(trail(t, s), contents(t + 1, s));
      }
    });
  }

  void drop(float* hidden, const float* scale) const {
    for_parts(units_, [=](Part p) { p.store(hidden, p.load(hidden) * p.load(scale)); });
  }

  Config c_;
  Pass pass_;
  Crew crew_;
  Index units_;
  float bound_;
  Index interval_, sequences_;
  Index first_, rows_ = 0;  // the row of the first step, and the steps of all sequences
  std::vector<std::unique_ptr<Memory>> memories_;  // on one tape, with scratch for each share
  std::vector<ControllerLayer> layers_;
  Dense interface_, output_;
  std::vector<Dense*> dense_;
  Weights norm_{};
  Rows features_, dropped_, logits_, vector_, gates_, standardised_;
  Rows d_features_, d_logits_, d_vector_, d_gates_, d_inputs_;
  Table checkpoints_, between_, initial_, d_contents_;
  std::vector<std::vector<Leaf>> leaves_;
  const Batch* batch_ = nullptr;
  std::vector<Sequence> group_;
  std::vector<Moment> moments_;
  std::vector<Index> previous_;
};

}  // namespace dnc
