// A whole batch: how it is cut into groups, and how threads share them.
//
// Groups run in waves, one group to a thread. No result depends on the cut: a sequence's own
// arithmetic never meets another's, and the weights' gradients are summed one sequence after
// another, in a fixed order, with the threads sharing columns. So any number of threads gives the
// same bits.
#pragma once

#include <deque>

#include "models/network.h"
#include "support/team.h"

namespace dnc {

// A network, with the parts of the buffers that it is laid out in. Null buffers only count.
struct Group {
  Arena tape, scratch, shared;
  Network network;

  Group(const Config& c, Pass pass, Index sequences, Crew crew, float* on_tape = nullptr,
        float* in_scratch = nullptr, float* in_shared = nullptr)
      : tape(on_tape),
        scratch(in_scratch),
        shared(in_shared),
        network(c, pass, sequences, crew, tape, scratch, shared) {}
};

// How a batch is cut, and the floats that it needs.
class Plan {
 public:
  Plan(const Config& c, Pass pass) : c_(c), pass_(pass) {
    Group one(c, pass, 1, {nullptr, 1});
    Index weights = 0, widest = 0;
    for (const Dense* dense : one.network.dense_layers()) {
      parameters.emplace_back(dense->inputs() * dense->outputs(), dense->outputs());
      weights += parameters.back().first, widest = std::max(widest, dense->inputs());
    }
    if (c.layer_norm) parameters.emplace_back(one.network.width(), one.network.width());
    for (const Leaf& leaf : one.network.leaves(0))
      state.push_back({leaf.floats(), leaf.kind == Leaf::kWhole});

    // More sequences share each read of the weights, but their memories crowd the cache.
    const Index fit = std::max<Index>(weights, 1 << 16) / (one.network.content_floats() + 1);
    const Index most = std::clamp<Index>(fit / 4 * 4, 4, 16);
    // With few sequences and weights too large for a core's cache, reading those takes most of the
    // time. Threads with a group each would all read them all, so they share one group instead.
    const bool together = weights > 1 << 18 && c.batch <= std::min<Index>(most, 8) && c.time > 1;
    crew_ = together ? std::min<Index>(c.threads, 4) : 1;
    across_ = together ? 1 : std::min(c.threads, c.batch);
    waves_ = ceiling(c.batch, across_ * most);
    const Index even = ceiling(c.batch, across_ * waves_);
    sequences_ = waves_ > 1 ? ceiling(even, 4) * 4 : even;  // products take four rows at a time

    const Group group(c, pass, sequences_, {nullptr, crew_});
    tape_ = group.tape.used(), scratch_ = group.scratch.used(), shared_ = group.shared.used();
    bench_ = pass == kBackward ? Dense::bench_floats(widest) : 0;
    if (double(tape_ + scratch_) * double(across_ * waves_) > 1e15) throw std::bad_alloc();
  }

  struct Array {
    Index size;
    bool is_whole;
  };
  std::vector<std::pair<Index, Index>> parameters;  // the floats in each layer's w and b
  std::vector<Array> state;                         // each leaf of one state

  bool is_for(const Config& c) const { return !std::memcmp(&c, &c_, sizeof c); }

  Index tape_floats() const { return pass_ == kOutputsOnly ? 0 : tape_ * across_ * waves_; }

  Index scratch_floats() const {
    const Index own = scratch_ + (pass_ == kOutputsOnly ? tape_ : 0);
    return shared_ + across_ * own + c_.threads * bench_;
  }

  void run(const Batch& batch, float* tape, float* scratch, const Team& team) const {
    const FlushDenormals flush;
    float *own = scratch + shared_, *rest = own + across_ * scratch_;
    const std::vector<Sequence> sorted = by_falling_length(batch);
    for (Index wave = 0; wave < waves_; ++wave) {
      const Index first = wave * across_ * sequences_;
      const Index count = std::min(across_ * sequences_, Index(c_.batch) - first);
      float* tapes = pass_ == kOutputsOnly ? rest : tape + wave * across_ * tape_;

      // Sequences are dealt out in turn, so that the groups have about as many steps.
      const Index dealt = std::min(across_, count);
      std::deque<Group> groups;
      for (Index g = 0; g < dealt; ++g) {
        groups.emplace_back(c_, pass_, sequences_, Crew{&team, crew_}, tapes + g * tape_,
                            own + g * scratch_, scratch);
        std::vector<Sequence> hand;
        for (Index i = g; i < count; i += dealt) hand.push_back(sorted[first + i]);
        groups.back().network.bind(batch, std::move(hand));
      }

      const Network& any = groups[0].network;
      if (wave == 0)
        each_share(team, [&](Index layer, Share share, Index) { any.open(layer, share); });
      if (dealt == 1) any.run();
      else team.each(dealt, [&](Index g, Index) { groups[g].network.run(); });
      if (pass_ != kBackward) continue;

      std::vector<std::vector<Term>> terms(parameters.size());
      for (std::vector<Term>& list : terms) list.reserve(count * sorted[first].length);
      for (Index i = 0; i < count; ++i) groups[i % dealt].network.list_terms(i / dealt, terms);
      each_share(team, [&](Index layer, Share share, Index member) {
        any.add_terms(layer, share, wave ? kAdd : kSet, terms[layer], rest + member * bench_);
        if (wave + 1 == waves_) any.close(layer, share);
      });
    }
  }

 private:
  std::vector<Sequence> by_falling_length(const Batch& batch) const {
    std::vector<Sequence> sequences;
    for (Index i = 0; i < c_.batch; ++i)
      sequences.push_back({i, std::clamp<Index>(batch.lengths[i], 0, c_.time)});
    std::stable_sort(sequences.begin(), sequences.end(),
                     [](Sequence a, Sequence b) { return a.length > b.length; });
    return sequences;
  }

  // Cuts every layer into a share for each thread.
  template <class Visit>
  void each_share(const Team& team, Visit visit) const {
    team.each(parameters.size() * c_.threads, [&](Index task, Index member) {
      visit(task / c_.threads, Share{task % c_.threads, c_.threads}, member);
    });
  }

  Config c_;
  Pass pass_;
  Index waves_, across_, sequences_;  // waves, groups in a wave, and sequences in a group
  Index crew_;                        // threads in a group
  Index tape_, scratch_;              // for each group
  Index shared_, bench_;              // for all groups, and for each thread
};

}  // namespace dnc
