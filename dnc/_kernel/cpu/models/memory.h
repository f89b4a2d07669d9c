// What the time loop asks of a model's memory. This base is the LSTM baseline's: none at all.
#pragma once

#include "state.h"

namespace dnc {

// The latest steps of a sequence, and the contents before the first of them.
struct Trail {
  Rows contents;
  Step steps[kLongestTrail];
  int count;
};

// A memory's large arrays, its "contents", are rows over the slots. They are too large to keep for
// every step, so the backward pass replays them from checkpoints. All else goes on the tape.
// A sparse memory has no contents, but tables that it changes in place.
class Memory {
 public:
  virtual ~Memory() = default;

  // These fill the contents before the first step, and row 0 of the tape.
  virtual void initial_contents(Rows) const {}
  virtual void initial_state() const {}

  // For tables. A pass begins a sequence, from a state that was `loaded` or from nothing, and ends
  // it if the state is wanted. The backward pass begins again at a reset.
  virtual void begin(Index /*sequence*/, bool /*loaded*/) const {}
  virtual void end(Index /*sequence*/) const {}

  // Here and in `replay`, `after` may be `before`.
  virtual void step(Step, const float* /*gates*/, Rows /*before*/, Rows /*after*/,
                    float* /*read_words*/) const {}

  // Makes the words that `step` made, from the tape.
  virtual void replay(Step, const float* /*gates*/, Rows /*before*/, Rows /*after*/) const {}

  // Links are replayed only once in a trail's length, which saves passes over the cache.
  virtual void replay_links(const Trail&, Rows /*after*/) const {}

  // Appends the arrays of the state in Python's order, up to the read words.
  virtual void list_leaves(std::vector<Leaf>&) const {}

  // Sets `d_gates`, and turns `d_contents` from the gradient of `after` into that of `before`.
  virtual void step_backward(Step, const Trail&, const float* /*gates*/, Rows /*before*/,
                             Rows /*after*/, const float* /*d_read_words*/, float* /*d_gates*/,
                             Rows /*d_contents*/) const {}

  Fields fields;  // filled in the order of the model's `interface_fields`
  Index content_rows = 0;
  Index own_floats = 0;  // in the tables that each step goes over
};

}  // namespace dnc
