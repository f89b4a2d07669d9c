// What XLA and library.py call: a whole model's two passes, and the table of all entry points.
#include <optional>

#include "batch.h"
#include "support/boundary.h"
#include "models/link_stage.h"
#include "support/race.h"

namespace dnc {
namespace {

using Integers = ffi::Buffer<ffi::S32>;
using Lengths = Integers;
using Flags = ffi::Buffer<ffi::PRED>;
// JAX sees the tape as integers, and so neither differentiates it nor searches it for NaNs.
using Tape = ffi::Buffer<ffi::U32>;

constexpr char kMissing[] = "this setting is missing, or of the wrong type: ";

Config in_range(const Config& c) {
  auto within = [](std::initializer_list<int64_t> sizes, int64_t least, int64_t most) {
    return std::min(sizes) >= least && std::max(sizes) <= most;
  };
  const auto memory = {c.word_size, c.num_read_heads, c.num_write_heads};
  const bool is_sparse = c.model >= kSAM;
  require(within({c.model}, kLSTM, kSDNC) && within({c.batch, c.time}, 1, INT32_MAX) &&
              within({c.input_size, c.output_size, c.hidden_size}, 1, 1 << 24) &&
              within({c.num_layers, c.max_shift + 1, c.threads}, 1, 1 << 16) &&
              within({c.given_state, c.keep_state}, 0, 1) && c.clip_value > 0 &&
              (c.model == kLSTM ? within(memory, 0, 0) : within(memory, 1, 1 << 16)) &&
              within({c.memory_size}, c.model != kLSTM, is_sparse ? INT32_MAX : 1 << 16) &&
              within({c.num_neighbours}, is_sparse, 256) &&
              within({c.num_links}, c.model == kSDNC, 64) &&
              (!is_sparse || c.num_read_heads <= 256),
          "a size is out of range");
  return c;
}

Config read_attributes(const ffi::Dictionary& attributes) {
  return in_range(Config::from([&](const char* name, auto& field) {
    const auto value = attributes.get<std::decay_t<decltype(field)>>(name);
    require(value.has_value(), kMissing, name);
    field = *value;
  }));
}

// Hands out a call's further arguments, or its further results, in order.
template <class Remaining>
class Arrays {
 public:
  explicit Arrays(Remaining arrays) : arrays_(arrays) {}

  template <class Buffer = Floats>
  auto* next(double size, const char* name) {
    auto buffer = arrays_.template get<Buffer>(taken_++);
    require(buffer.has_value(), "this is missing, or is of the wrong type: ", name);
    if constexpr (std::is_same_v<Remaining, ffi::RemainingRets>)
      return checked(**buffer, size, name);
    else return checked(*buffer, size, name);
  }

  // What is left is every leaf of a state, or nothing. The gradient of integers is an empty array.
  std::vector<float*> state(const Plan& plan, Index batch, Pass pass) {
    std::vector<float*> leaves;
    if (taken_ == arrays_.size()) return leaves;
    for (const auto [each, is_whole] : plan.state) {
      const double size = double(each) * batch;
      if (!is_whole || pass == kBackward) leaves.push_back(next(is_whole ? 0 : size, "the state"));
      else leaves.push_back(reinterpret_cast<float*>(next<Integers>(size, "the state")));
    }
    require(taken_ == arrays_.size(), "the state has too many arrays");
    return leaves;
  }

 private:
  Remaining arrays_;
  size_t taken_ = 0;
};

// Each thread keeps its last plan for each pass, since a loop makes the same call again and again.
const Plan& plan_for(const Config& c, Pass pass) {
  thread_local std::optional<Plan> last[kBackward + 1];
  if (!last[pass] || !last[pass]->is_for(c)) last[pass].emplace(c, pass);
  return *last[pass];
}

struct Call {
  Config c;
  Pass pass;
  const Plan& plan;
  Batch batch{};

  Call(const ffi::Dictionary& attributes, Pass pass)
      : c(read_attributes(attributes)), pass(pass), plan(plan_for(c, pass)) {}

  template <class Buffer>
  auto* steps(const Buffer& buffer, Index channels, const char* name) const {
    return checked(buffer, double(c.batch) * c.time * channels, name);
  }

  // Steps past a sequence's length are never visited, so results start as zeros.
  float* zeroed_steps(const Floats& buffer, Index channels, const char* name) const {
    std::fill_n(steps(buffer, channels, name), buffer.element_count(), 0.f);
    return buffer.typed_data();
  }

  void run(ffi::ThreadPool pool, Lengths lengths, Flags resets, Floats dropout, Tape tape,
           Arrays<ffi::RemainingArgs> arguments, Arrays<ffi::RemainingRets> results) {
    batch.lengths = checked(lengths, c.batch, "the lengths");
    batch.resets = resets.element_count() ? steps(resets, 1, "the resets") : nullptr;
    batch.dropout = steps(dropout, c.dropout ? c.num_layers * c.hidden_size : 0, "the dropout");
    for (const auto& [w, b] : plan.parameters) {
      Weights layer{arguments.next(w, "a parameter"), arguments.next(b, "a parameter")};
      if (pass == kBackward)
        layer.d_w = results.next(w, "a gradient"), layer.d_b = results.next(b, "a gradient");
      batch.weights.push_back(layer);
    }
    batch.state_in = arguments.state(plan, c.batch, pass);
    batch.state_out = results.state(plan, c.batch, pass);
    require(pass == kBackward ? c.given_state || batch.state_out.empty()
                              : c.given_state == !batch.state_in.empty(),
            "the state does not agree with given_state");
    require(pass == kBackward || c.keep_state == !batch.state_out.empty(),
            "the state does not agree with keep_state");
    float* on_tape = reinterpret_cast<float*>(checked(tape, plan.tape_floats(), "the tape"));
    if (pass == kForward) ask_for_huge_pages(on_tape, plan.tape_floats());

    const Scratch scratch(plan.scratch_floats());
    const Team team;
    recruit(team, pool, c.threads);
    plan.run(batch, on_tape, scratch.data, team);
  }
};

// `arguments` are the parameters, then any state to start from. `results` are the final state, if
// it is wanted. An empty tape asks for no gradient to be prepared.
ffi::Error forward(ffi::ThreadPool pool, ffi::Dictionary attributes, Lengths lengths, Flags resets,
                   Floats dropout, Floats inputs, ffi::RemainingArgs arguments,
                   ffi::Result<Tape> tape, ffi::Result<Floats> outputs,
                   ffi::RemainingRets results) {
  return guarded([&] {
    Call call(attributes, tape->element_count() ? kForward : kOutputsOnly);
    call.batch.inputs = call.steps(inputs, call.c.input_size, "the inputs");
    call.batch.outputs = call.zeroed_steps(*outputs, call.c.output_size, "the outputs");
    call.run(pool, lengths, resets, dropout, *tape, Arrays(arguments), Arrays(results));
  });
}

// `arguments` are the parameters, then any gradient of the final state. `results` are their
// gradients, then that of the given state, if it is wanted. An empty `d_inputs` is not wanted.
ffi::Error backward(ffi::ThreadPool pool, ffi::Dictionary attributes, Lengths lengths, Flags resets,
                    Floats dropout, Tape tape, Floats d_outputs, ffi::RemainingArgs arguments,
                    ffi::Result<Floats> d_inputs, ffi::RemainingRets results) {
  return guarded([&] {
    Call call(attributes, kBackward);
    call.batch.d_outputs = call.steps(d_outputs, call.c.output_size, "the outputs' gradient");
    if (d_inputs->element_count())
      call.batch.d_inputs = call.zeroed_steps(*d_inputs, call.c.input_size, "the inputs' gradient");
    call.run(pool, lengths, resets, dropout, tape, Arrays(arguments), Arrays(results));
  });
}

auto binding() {
  return ffi::Ffi::Bind().Ctx<ffi::ThreadPool>().Attrs().Arg<Lengths>().Arg<Flags>().Arg<Floats>();
}

}  // namespace
}  // namespace dnc

#pragma GCC visibility push(default)

XLA_FFI_DEFINE_HANDLER_SYMBOL(dnc_forward, dnc::forward,
                              dnc::binding()
                                  .Arg<dnc::Floats>()
                                  .RemainingArgs()
                                  .Ret<dnc::Tape>()
                                  .Ret<dnc::Floats>()
                                  .RemainingRets());

XLA_FFI_DEFINE_HANDLER_SYMBOL(dnc_backward, dnc::backward,
                              dnc::binding()
                                  .Arg<dnc::Tape>()
                                  .Arg<dnc::Floats>()
                                  .RemainingArgs()
                                  .Ret<dnc::Floats>()
                                  .RemainingRets());

XLA_FFI_DEFINE_HANDLER_SYMBOL(
    dnc_links_forward, dnc::follow_links,
    dnc::link_binding().Ret<dnc::Floats>().Ret<dnc::Floats>().Ret<dnc::Floats>());

XLA_FFI_DEFINE_HANDLER_SYMBOL(dnc_links_backward, dnc::follow_links_backward,
                              dnc::link_binding()
                                  .Arg<dnc::Floats>()
                                  .Arg<dnc::Floats>()
                                  .Arg<dnc::Floats>()
                                  .Ret<dnc::Floats>()
                                  .Ret<dnc::Floats>()
                                  .Ret<dnc::Floats>()
                                  .Ret<dnc::Floats>());

XLA_FFI_DEFINE_HANDLER_SYMBOL(dnc_read, dnc::read_turn,
                              dnc::ffi::Ffi::Bind()
                                  .Arg<dnc::Pointer>()
                                  .Arg<dnc::Number>()
                                  .Ret<dnc::Floats>()
                                  .Ret<dnc::Number>());

XLA_FFI_DEFINE_HANDLER_SYMBOL(
    dnc_read_batch, dnc::read_batch,
    dnc::ffi::Ffi::Bind().Arg<dnc::Pointer>().Arg<dnc::Number>().Ret<dnc::Floats>());

XLA_FFI_DEFINE_HANDLER_SYMBOL(dnc_apply, dnc::apply_turn,
                              dnc::ffi::Ffi::Bind()
                                  .Arg<dnc::Pointer>()
                                  .Arg<dnc::Floats>()
                                  .Arg<dnc::Floats>()
                                  .Ret<dnc::Number>());

extern "C" {

bool dnc_claim(dnc::Turn* turn) { return turn->claim(); }

// Gives the floats of a gradient's tape and scratch, and of the scratch for the outputs alone.
// False if they cannot be had. `setting` returns the value of a setting by its name.
bool dnc_sizes(double (*setting)(const char*), int64_t* floats) {
  auto read = [&](const char* name, auto& field) { field = setting(name); };
  return dnc::guarded([&] {
           const dnc::Config config = dnc::in_range(dnc::Config::from(read));
           const dnc::Plan gradient(config, dnc::kBackward), outputs(config, dnc::kOutputsOnly);
           floats[0] = gradient.tape_floats(), floats[1] = gradient.scratch_floats();
           floats[2] = outputs.scratch_floats();
         })
      .success();
}

// The names of the settings, with a space after each.
const char* dnc_settings() {
#define DNC_NAME(name) #name " "
  return DNC_SETTINGS(DNC_NAME) "clip_value min_sharpness gate_threshold ";
}

// The digest of these files, which the loader looks for in a build before it opens one.
const char* dnc_sources() {
#define DNC_QUOTED(word) #word
#define DNC_TEXT_OF(macro) DNC_QUOTED(macro)
  return DNC_TEXT_OF(DNC_SOURCES);
}

// The widest vectors that this processor and its operating system run, in floats.
int dnc_widest_lanes() {
#if defined(DNC_ANY_WIDTH)  // the sanitizers' builds use no wide instruction
  return 16;
#elif defined(__x86_64__)
  if (__builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma"))
    return __builtin_cpu_supports("avx512f") ? 16 : 8;
#endif
  return 4;
}

}  // extern "C"

#pragma GCC visibility pop
