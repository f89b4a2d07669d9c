// Sharing the tasks of one call between its own thread and helpers from XLA's pool.
#pragma once

#include <atomic>
#include <chrono>
#include <condition_variable>
#include <functional>
#include <memory>
#include <mutex>
#include <thread>

#include "simd.h"

namespace dnc {

// The caller takes tasks too, and waits only for those that a helper has begun. So a pool that is
// busy, even with other calls of this kernel, costs speed but cannot cause a deadlock.
class Team {
 public:
  // Takes the number of a task, and that of the member who runs it. It must not throw.
  using Task = std::function<void(Index, Index)>;

  Team() : board_(std::make_shared<Board>()) {}
  ~Team() { board_->post(nullptr, 0); }

  // Returns what to schedule for a helper to join. Members are numbered from the caller's 0.
  auto helper(Index member) const {
    return [board = board_, member, caller = std::this_thread::get_id()] {
      // A pool that is full runs the helper on the caller's thread, where it would wait for ever.
      if (std::this_thread::get_id() != caller) board->help(member);
    };
  }

  // Runs the tasks from 0 to `count`, and returns when all are done.
  void each(Index count, const Task& task) const {
    board_->post(&task, count);
    board_->work(0);
    board_->await([&] { return board_->unfinished == 0; });
  }

 private:
  // It is shared, since a helper may start after the call has ended.
  struct Board {
    std::mutex mutex;
    std::condition_variable changed;
    const Task* task = nullptr;
    Index next = 0, count = 0;
    std::atomic<Index> round{0}, unfinished{0};
    std::atomic<bool> over{false};

    void post(const Task* new_task, Index new_count) {
      const std::lock_guard<std::mutex> lock(mutex);
      task = new_task, next = 0, count = new_count;
      unfinished = new_count, over = !new_task, ++round;
      changed.notify_all();
    }

    void work(Index member) {
      std::unique_lock<std::mutex> lock(mutex);
      while (next < count) {
        const Index number = next++;
        const Task& run = *task;
        lock.unlock();
        run(number, member);
        lock.lock();
        if (--unfinished == 0) changed.notify_all();
      }
    }

    void help(Index member) {
      const FlushDenormals flush;
      while (!over) {
        const Index seen = round;
        work(member);
        await([&] { return round != seen || over; });
      }
    }

    // Most waits are shorter than the time that a sleeping thread takes to wake.
    template <class Ready>
    void await(Ready ready) {
      const auto patience = std::chrono::steady_clock::now() + std::chrono::milliseconds(1);
      while (!ready()) {
        if (std::chrono::steady_clock::now() > patience) {
          std::unique_lock<std::mutex> lock(mutex);
          return changed.wait(lock, ready);
        }
        std::this_thread::yield();
      }
    }
  };

  std::shared_ptr<Board> board_;
};

// One of several equal parts of some work.
struct Share {
  Index number, of;
};

// The threads that work on one group of sequences together. Most often, that is one.
struct Crew {
  const Team* team;
  Index size;

  // Calls `visit` with each member's share.
  template <class Visit>
  DNC_INLINE void share(Visit visit) const {
    if (size == 1) return visit(Share{0, 1});
    team->each(size, [&](Index number, Index) { visit(Share{number, size}); });
  }

  // Calls `visit` for each of `count` sequences. Sequence s falls to share `s % size`.
  template <class Visit>
  DNC_INLINE void each(Index count, Visit visit) const {
    if (count == 1) return visit(0);
    share([&](Share own) {
      for (Index s = own.number; s < count; s += own.of) visit(s);
    });
  }
};

}  // namespace dnc
