// What the calls from XLA share: checks, errors, scratch and helper threads.
#pragma once

#include <algorithm>
#include <stdexcept>
#include <string>
#if defined(__linux__)
#include <sys/mman.h>
#endif

#include "team.h"
#include "xla/ffi/api/ffi.h"

namespace dnc {

namespace ffi = xla::ffi;
using Floats = ffi::Buffer<ffi::F32>;

inline void require(bool holds, const char* what, const char* name = "") {
  if (!holds) throw std::invalid_argument(std::string("dnc kernel: ") + what + name);
}

// The C library may map a large array afresh for each call. In small pages, faulting it in took a
// quarter of a training step, and each is a miss of the TLB. This is only advice, so it may fail.
inline void ask_for_huge_pages([[maybe_unused]] const float* data, [[maybe_unused]] Index floats) {
#if defined(MADV_HUGEPAGE)
  constexpr uintptr_t kPage = 2 << 20, kLeast = 4 * kPage;
  const uintptr_t start = reinterpret_cast<uintptr_t>(data), bytes = floats * sizeof(float);
  const uintptr_t first = (start + kPage - 1) / kPage * kPage,
                  end = (start + bytes) / kPage * kPage;
  if (bytes >= kLeast) madvise(reinterpret_cast<void*>(first), end - first, MADV_HUGEPAGE);
#endif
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
      ask_for_huge_pages(block.lines[0].floats, floats);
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
