// Runs parallel loops and background work.
#pragma once

#include <atomic>
#include <condition_variable>
#include <cstddef>
#include <deque>
#include <exception>
#include <functional>
#include <memory>
#include <mutex>
#include <thread>
#include <vector>

#include "base/function_ref.h"

namespace rowmill {

// A fixed number of busy threads, the owner's included, shared by two kinds of work: loops that the
// owner waits for, and background jobs such as parsing the next batch. Nobody waits for a thread
// that has not begun a piece of work, so a pool of one thread simply runs everything in place.
//
// One thread at a time may call the methods.
class ThreadPool {
 public:
  // A background job. Destroying the handle cancels the job, or waits if it has begun.
  class Job {
   public:
    Job() = default;
    Job(Job&&) = default;
    Job& operator=(Job&& other) noexcept;
    ~Job() { Cancel(); }

    explicit operator bool() const { return state_ != nullptr; }
    // Runs the job here unless another thread has begun it. Rethrows its exception.
    void Wait();

   private:
    friend class ThreadPool;
    struct State;
    void Cancel();

    ThreadPool* pool_ = nullptr;
    std::shared_ptr<State> state_;
  };

  explicit ThreadPool(int threads);
  ~ThreadPool();

  int size() const { return static_cast<int>(helpers_.size()) + 1; }

  // Calls body(i) once for each i below `count`, with denormal floats flushed to zero. If calls
  // throw, the exception of the lowest i is rethrown once all have ended. A loop of one runs on the
  // caller's thread, and so may start another.
  void ForEach(size_t count, FunctionRef<void(size_t)> body);

  Job Start(std::function<void()> work);

 private:
  struct Loop;

  void Stop();
  void Serve();
  void Announce();
  bool HelpWithLoop();
  bool RunQueuedJob();
  // True if the job was still queued, and is now the caller's.
  bool Claim(const std::shared_ptr<Job::State>& state);
  void Run(Job::State& state);
  // Spins briefly, since the next piece of work is usually microseconds away, then sleeps.
  void AwaitNews(uint64_t seen);

  std::mutex mutex_;
  std::condition_variable wake_;
  std::atomic<uint64_t> news_{0};  // Counts new work and finished work.
  int sleepers_ = 0;
  std::atomic<bool> stopping_{false};
  std::shared_ptr<Loop> loop_;
  std::deque<std::shared_ptr<Job::State>> queue_;
  std::vector<std::thread> helpers_;
};

}  // namespace rowmill
