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

struct LogEntry {
  Counter step;  // written last
  int64_t sequences, staleness;
  double loss;
};

struct SharedState {
  Counter claimed, finished, limit, stage;
  int64_t intervals[3];
  float* parameters;
  int64_t size;
  LogEntry* log;
  int64_t log_size;
};

struct Turn {
  struct Batch {
    const float* data;
    int64_t bytes, sequences, shape;  // the last is a number among the loop's shapes
  };
  SharedState* shared;
  const Batch* batches;
  int64_t count, stage, done, read_step, step;

  bool claim() {
    if (done == count || stage != shared->stage) return false;
    for (int64_t claimed = shared->claimed; claimed < shared->limit;)
      if (shared->claimed.compare_exchange_weak(claimed, claimed + 1)) return true;
    return false;
  }

  void read(float* parameters) {
    read_step = shared->finished;
    std::memcpy(parameters, shared->parameters, shared->size * sizeof(float));
  }

  // Returns whether the worker has claimed another update.
  bool apply_update(const float* change, float loss) {
    add(shared->parameters, change, shared->size);
    const int64_t sequences = batches[done++].sequences;
    step = ++shared->finished;
    LogEntry& entry = shared->log[step % shared->log_size];
    entry.sequences = sequences, entry.staleness = step - 1 - read_step, entry.loss = loss;
    entry.step = step;
    for (int64_t interval : shared->intervals)
      if (interval > 0 && step % interval == 0) return false;
    return claim();
  }
};

inline Turn& turn_at(const Pointer& address) {
  Turn* turn;
  std::memcpy(&turn, checked(address, 2, "the turn's address"), sizeof turn);
  return *turn;
}

inline const Turn::Batch& batch_of(const Turn& turn, const Number& number) {
  const Index at = *checked(number, 1, "the batch's number");
  require(at == turn.done && at < turn.count, "an update was run out of turn");
  return turn.batches[at];
}

// Copies out the parameters, and gives the shape of the batch of this number.
inline ffi::Error read_turn(Pointer address, Number number, ffi::Result<Floats> parameters,
                            ffi::Result<Number> shape) {
  return guarded([&] {
    Turn& turn = turn_at(address);
    *checked(*shape, 1, "the batch's shape") = int32_t(batch_of(turn, number).shape);
    turn.read(checked(*parameters, turn.shared->size, "the parameters"));
  });
}

inline ffi::Error read_batch(Pointer address, Number number, ffi::Result<Floats> floats) {
  return guarded([&] {
    const Turn::Batch& batch = batch_of(turn_at(address), number);
    std::memcpy(checked(*floats, batch.bytes / sizeof(float), "the batch"), batch.data,
                batch.bytes);
  });
}

// Gives the number of the next batch, or -1 if the turn is over.
inline ffi::Error apply_turn(Pointer address, Floats change, Floats loss,
                             ffi::Result<Number> number) {
  return guarded([&] {
    Turn& turn = turn_at(address);
    const float* values = checked(change, turn.shared->size, "the change");
    const bool continues = turn.apply_update(values, *checked(loss, 1, "the loss"));
    *checked(*number, 1, "the batch's number") = continues ? int32_t(turn.done) : -1;
  });
}

}  // namespace dnc
