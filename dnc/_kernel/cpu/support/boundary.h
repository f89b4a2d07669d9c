// What the calls from XLA share: checks, errors, scratch and helper threads.
#pragma once

#include <algorithm>
#include <stdexcept>
#include <string>

#include "team.h"
#include "xla/ffi/api/ffi.h"

namespace dnc {

namespace ffi = xla::ffi;
using Floats = ffi::Buffer<ffi::F32>;

inline void require(bool holds, const char* what, const char* name = "") {
  if (!holds) throw std::invalid_argument(std::string("dnc kernel: ") + what + name);
}

// Each thread keeps its scratch, unless that is large: fresh pages cost more than a small call.
class Scratch {
 public:
  explicit Scratch(Index floats) {
    thread_local Block kept;
    Block& block = floats > kMostKept ? own_ : kept;
    if (block.size < floats) {
      block = {};
      block = {std::unique_ptr<Line[]>(new Line[floats / 16 + 1]), floats};
    }
    data = reinterpret_cast<float*>(block.lines.get());
  }

  float* data;

 private:
  static constexpr Index kMostKept = 16 << 20;
  struct alignas(64) Line {
    float floats[16];
  };
  struct Block {
    std::unique_ptr<Line[]> lines;
    Index size = 0;
  };
  Block own_;
};

template <class Buffer>
auto* checked(const Buffer& buffer, double size, const char* name) {
  require(double(buffer.element_count()) == size, "this has the wrong shape: ", name);
  return buffer.typed_data();
}

template <class Body>
ffi::Error guarded(Body body) {
  try {
    body();
    return ffi::Error::Success();
  } catch (const std::invalid_argument& error) {
    return ffi::Error::InvalidArgument(error.what());
  } catch (const std::exception&) {
    return {ffi::ErrorCode::kResourceExhausted,
            "dnc kernel: out of memory; lower the batch size, the length or memory_size"};
  }
}

// Asks XLA's pool for helpers, so that a team has at most so many members.
inline void recruit(const Team& team, ffi::ThreadPool pool, int64_t threads) {
  const Index members = threads > 1 ? std::min(threads, pool.num_threads()) : 1;
  for (Index member = 1; member < members; ++member) pool.Schedule(team.helper(member));
}

}  // namespace dnc
