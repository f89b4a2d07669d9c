// The two kernels. A block takes one sequence through all of its steps.
//
// The sequences of a call are in batches, each with its own weights, as under a `vmap` of seeds.
// Nothing is written for the steps past a sequence's length.
#include "network.h"

namespace dnc {

// The first argument of either kernel. With these not constants, one build serves every call.
struct Call {
  int batch, time, has_state, keeps_state, is_taped;
};

// So many blocks fit in a multiprocessor's 65,536 registers, at 128 for each thread.
constexpr int kResidentBlocks = most(1, 512 / kThreads);

struct TapeEntry {
  Step step;
  Contents before;
};

struct ForwardShared {
  PartialSums partial_sums;
  Step step;
};

struct BackwardShared {
  PartialSums partial_sums;
  Step step;
  Gradient d;
};

// The contents, or their gradient, follow if they fit. Otherwise they are in a global workspace.
template <class Shared>
struct Storage {
  static constexpr bool kFits = sizeof(Shared) + sizeof(Contents) <= kSharedBytes;
  static constexpr int kBytes = sizeof(Shared) + (kFits ? sizeof(Contents) : 0);
  static constexpr int kWorkspaceFloats = kFits ? 0 : sizeof(Contents) / sizeof(float);

  static Shared& shared() { return *reinterpret_cast<Shared*>(shared_memory); }
  static Contents& contents(float* workspace) {
    if (kFits) return *reinterpret_cast<Contents*>(shared_memory + sizeof(Shared) / sizeof(float4));
    return reinterpret_cast<Contents*>(aligned(workspace))[blockIdx.x];
  }
};
using ForwardStorage = Storage<ForwardShared>;
using BackwardStorage = Storage<BackwardShared>;

// This block's part of the arguments.
struct Sequence {
  long long batch, state, first_step;
  int length;

  Sequence(const Call& call, const int* lengths)
      : batch(blockIdx.x / call.batch),
        state(1LL * blockIdx.x * int(settings::state_size)),
        first_step(1LL * blockIdx.x * call.time),
        length(most(0, least(lengths[blockIdx.x], call.time))) {}
};

}  // namespace dnc

// gpu.py reads these from the compiled text.
extern "C" {
__device__ unsigned dnc_entry_floats = sizeof(dnc::TapeEntry) / sizeof(float);
__device__ unsigned dnc_forward_bytes = dnc::ForwardStorage::kBytes;
__device__ unsigned dnc_forward_workspace = dnc::ForwardStorage::kWorkspaceFloats;
__device__ unsigned dnc_backward_bytes = dnc::BackwardStorage::kBytes;
__device__ unsigned dnc_backward_workspace = dnc::BackwardStorage::kWorkspaceFloats;
}

extern "C" __global__ void __launch_bounds__(dnc::kThreads, dnc::kResidentBlocks)
    dnc_forward(const dnc::Call* arguments, const int* lengths, const int* resets,
                const float* all_weights, const dnc::Units* projections, const float* state,
                float* features, float* final_state, dnc::TapeEntry* tape, float* workspace) {
  using namespace dnc;
  const Call call = *arguments;
  const Sequence sequence(call, lengths);
  Step& step = ForwardStorage::shared().step;
  Contents& contents = ForwardStorage::contents(workspace);
  const float* weights = all_weights + sequence.batch * ForwardWeights::kEnd;
  const long long end = sequence.first_step + sequence.length;

  if (call.has_state)
    ReadLeaves{state + sequence.state}.all(step.after, contents, step.memory.after);
  else step.initial_state(contents);

  for (long long t = sequence.first_step; t < end; ++t) {
    if (t + 1 < end) prefetch(projections[t + 1]);
    if (resets[t]) step.initial_state(contents);
    if (call.is_taped) copy(tape[t].before, contents);
    step.forward(weights, projections[t], contents);
    if (call.is_taped) copy(tape[t].step, step);
    each<kFeatures>([&](int i) { features[t * kFeatures + i] = step.features[i]; });
  }

  if (call.keeps_state)
    WriteLeaves{final_state + sequence.state}.all(step.after, contents, step.memory.after);
}

// Here `has_state` says that the final state has a gradient, and `keeps_state` that the gradient
// of the first state is wanted.
extern "C" __global__ void __launch_bounds__(dnc::kThreads, dnc::kResidentBlocks)
    dnc_backward(const dnc::Call* arguments, const int* lengths, const int* resets,
                 const float* all_weights, const dnc::TapeEntry* tape,
                 const dnc::Row<dnc::kFeatures>* d_features, const float* d_final_state,
                 float* deltas, float* d_state, float* workspace) {
  using namespace dnc;
  const Call call = *arguments;
  const Sequence sequence(call, lengths);
  Step& step = BackwardStorage::shared().step;
  Gradient& d = BackwardStorage::shared().d;
  Contents& d_contents = BackwardStorage::contents(workspace);
  const float* weights = all_weights + sequence.batch * BackwardWeights::kEnd;
  const auto forget = [&] { zero(d.controller), zero(d.memory), zero(d_contents); };

  if (call.has_state)
    ReadLeaves{d_final_state + sequence.state}.all(d.controller, d_contents, d.memory);
  else forget();

  for (long long t = sequence.first_step + sequence.length - 1; t >= sequence.first_step; --t) {
    copy(step, tape[t].step);
    prefetch(tape[t].before);
    if (t > sequence.first_step) prefetch(tape[t - 1].step), prefetch(d_features[t - 1]);
    step.backward(weights, aligned(tape + t)->before, &d_features[t][0], d, d_contents,
                  deltas + t * kDeltas);
    if (resets[t]) forget();
  }

  if (call.keeps_state)
    WriteLeaves{d_state + sequence.state}.all(d.controller, d_contents, d.memory);
}
