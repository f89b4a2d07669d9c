// Hogwild's shared state, for a compiled loop of updates. It mirrors race.py, which owns the
// memory.
//
// The counters are atomic. The parameters are not, on purpose: workers read and add to them at
// once.
#pragma once

#include <atomic>

#include "boundary.h"
#include "storage.h"

namespace dnc {

using Pointer = ffi::Buffer<ffi::U32>;  // of a turn, in two halves
using Number = ffi::Buffer<ffi::S32>;
using Counter = std::atomic<int64_t>;
static_assert(Counter::is_always_lock_free && sizeof(Counter) == sizeof(int64_t));

struct Landed {
  Counter step;  // written last
  int64_t sequences, staleness;
  double loss;
};

struct Board {
  Counter claimed, finished, limit, stage;
  int64_t intervals[3];
  float* parameters;
  int64_t size;
  Landed* log;
  int64_t log_size;
};

struct Turn {
  Board* board;
  const float* batches;
  int64_t count, sequences, stage, done, seen, step;

  bool claim() {
    if (done == count || stage != board->stage) return false;
    for (int64_t claimed = board->claimed; claimed < board->limit;)
      if (board->claimed.compare_exchange_weak(claimed, claimed + 1)) return true;
    return false;
  }

  void read(float* parameters) {
    seen = board->finished;
    std::memcpy(parameters, board->parameters, board->size * sizeof(float));
  }

  // Returns whether the worker has claimed another update.
  bool land(const float* change, float loss) {
    add(board->parameters, change, board->size);
    step = ++board->finished, ++done;
    Landed& entry = board->log[step % board->log_size];
    entry.sequences = sequences, entry.staleness = step - 1 - seen, entry.loss = loss;
    entry.step = step;
    for (int64_t interval : board->intervals)
      if (interval > 0 && step % interval == 0) return false;
    return claim();
  }
};

inline Turn& turn_at(const Pointer& address) {
  Turn* turn;
  std::memcpy(&turn, checked(address, 2, "the turn's address"), sizeof turn);
  return *turn;
}

// Copies out the parameters, and the batch of this number.
inline ffi::Error read_turn(Pointer address, Number number, ffi::Result<Floats> parameters,
                            ffi::Result<Floats> batch) {
  return guarded([&] {
    Turn& turn = turn_at(address);
    const Index floats = batch->element_count(), at = *checked(number, 1, "the batch's number");
    require(at == turn.done && at < turn.count, "an update was run out of turn");
    std::memcpy(batch->typed_data(), turn.batches + at * floats, floats * sizeof(float));
    turn.read(checked(*parameters, turn.board->size, "the parameters"));
  });
}

// Gives the number of the next batch, or -1 if the turn is over.
inline ffi::Error land_turn(Pointer address, Floats change, Floats loss,
                            ffi::Result<Number> number) {
  return guarded([&] {
    Turn& turn = turn_at(address);
    const float* values = checked(change, turn.board->size, "the change");
    const bool goes_on = turn.land(values, *checked(loss, 1, "the loss"));
    *checked(*number, 1, "the batch's number") = goes_on ? int32_t(turn.done) : -1;
  });
}

}  // namespace dnc
