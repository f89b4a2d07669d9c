// The baseline of baselines/lstm.py: a controller, with a memory that has nothing in it.
#pragma once

#include "controller.h"

namespace dnc {

using Interface = NoFields;

struct alignas(16) Contents {};
struct MemoryScratch {};

struct MemoryState {
  ReadWords read_words;
};

inline void initial_memory(Contents&, MemoryState&) {}

template <class Leaves>
void list_leaves(Leaves&, Contents&, MemoryState&) {}

struct MemoryStep {
  MemoryState before, after;

  void forward(const float*, Contents&) {}
  void backward(const float*, const Contents&, MemoryScratch&, float*, MemoryState&, Contents&) {}
};

}  // namespace dnc
