// Runs parallel loops and background work.

#pragma once

#include <cstddef>
#include <functional>
#include <memory>

#include "base/function_ref.h"

namespace rowmill {

// A fixed number of busy threads, the owner's included, shared by two kinds of work: loops, whose
// caller takes part and waits, and background jobs such as parsing the next batch. Nobody waits for
// a thread that has not begun a piece of work, so a pool of one thread runs everything in place.
//
// Any thread may call the methods. Names are for the trace, and must be literals.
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
    // Runs the job here unless another thread has begun it, and meanwhile any other work. So it is
    // not for use within a loop or a job. Rethrows the job's exception.
    void Wait();

   private:
    friend class ThreadPool;
    struct State;
    void Cancel();

    ThreadPool* pool_ = nullptr;
    std::shared_ptr<State> state_;
  };

  // If `planned_threads` is not 0, size() gives that. Work is then cut up as it would be for so
  // many threads, which lets a trace from this machine stand for a larger one.
  explicit ThreadPool(int threads, int planned_threads = 0);
  ~ThreadPool();

  int size() const { return size_; }

  // Calls body(i) once for each i below `count`, with denormal floats flushed to zero. Calls begin
  // in order, so the longest should come first. If some throw, the exception of the lowest i is
  // rethrown once all have ended.
  //
  // Loops may nest. Until its own loop ends, a thread helps only with the loops inside that one.
  void ForEach(const char* name, size_t count, FunctionRef<void(size_t)> body);
  // Cuts [0, count) into a few ranges for each thread, but none shorter than `least`.
  void ForEachRange(const char* name, size_t count, size_t least,
                    FunctionRef<void(size_t first, size_t count)> body);

  Job Start(const char* name, std::function<void()> work);
  // For a thread that would otherwise wait: runs the oldest job that has not begun, if any.
  void RunQueuedJob();

  // A pool of one thread, which all may share.
  static ThreadPool& InPlace();

 private:
  class Scheduler;

  const int size_;
  const std::unique_ptr<Scheduler> scheduler_;
};

}  // namespace rowmill
