#include "base/thread_pool.h"

#include <algorithm>
#include <array>
#include <atomic>
#include <bit>
#include <condition_variable>
#include <cstdint>
#include <deque>
#include <exception>
#include <mutex>
#include <system_error>
#include <thread>
#include <utility>
#include <vector>

#include "base/error.h"
#include "base/memory.h"
#include "base/os/clock.h"
#include "base/os/cpu_sockets.h"
#include "base/trace.h"

#if defined(__x86_64__)
#include <xmmintrin.h>
#endif

namespace rowmill {
namespace {

// Optimizer state decays into denormals, which some CPUs handle a hundred times slower. The mode
// changes results, so it is set around every loop body, whichever thread runs it.
class FlushDenormals {
 public:
#if defined(__x86_64__)
  FlushDenormals() { _mm_setcsr(saved_ | 0x8040); }
  ~FlushDenormals() { _mm_setcsr(saved_); }

 private:
  unsigned saved_ = _mm_getcsr();
#elif defined(__aarch64__)
  FlushDenormals() { __builtin_aarch64_set_fpcr(saved_ | (1U << 24)); }
  ~FlushDenormals() { __builtin_aarch64_set_fpcr(saved_); }

 private:
  unsigned saved_ = __builtin_aarch64_get_fpcr();
#endif
};

// Where threads wait for a condition. While none sleeps, it takes no lock and no system call.
class WaitingRoom {
 public:
  // Spins briefly, since the next piece of work is usually microseconds away, and then sleeps.
  void Await(FunctionRef<bool()> condition) {
    constexpr double kSpinSeconds = 200e-6;
    for (const double until = Now() + kSpinSeconds; Now() < until; std::this_thread::yield()) {
      if (condition()) return;
    }
    std::unique_lock lock(mutex_);
    ++sleepers_;
    changed_.wait(lock, condition);
    --sleepers_;
  }

  // For after a change that may have met so many threads' conditions.
  void Wake(size_t threads = SIZE_MAX) {
    if (sleepers_ == 0) return;
    const std::lock_guard lock(mutex_);
    if (threads >= sleepers_) return changed_.notify_all();
    for (size_t i = 0; i < threads; ++i) changed_.notify_one();
  }

 private:
  std::mutex mutex_;
  std::condition_variable changed_;
  std::atomic<size_t> sleepers_ = 0;
};

// One call of ForEach. It lives on its caller's stack.
class Loop {
 public:
  Loop(const char* name, size_t count, FunctionRef<void(size_t)> body)
      : name_(name), count_(count), body_(body) {}

  size_t count() const { return count_; }
  uint64_t trace_id() const { return trace_id_; }
  bool has_ended() const { return ended_ == count_; }

  void Run(size_t index) {
    const trace::Event event(name_, trace::Kind::kTask, trace_id_);
    try {
      body_(index);
    } catch (...) {
      const std::lock_guard lock(mutex_);
      if (index > error_index_) return;
      error_ = std::current_exception();
      error_index_ = index;
    }
  }

  // Returns whether these were the last. The loop may be gone as soon as they are counted.
  bool CountEnded(size_t tasks) {
    const size_t count = count_;
    return (ended_ += tasks) == count;
  }

  void Rethrow() const {
    if (error_) std::rethrow_exception(error_);
  }

 private:
  const char* const name_;
  const size_t count_;
  const FunctionRef<void(size_t)> body_;
  const uint64_t trace_id_ = trace::NewId();
  std::atomic<size_t> ended_ = 0;
  std::mutex mutex_;
  std::exception_ptr error_;
  size_t error_index_ = SIZE_MAX;
};

// Where other threads find a loop. Whoever has taken a task may follow `loop`, which cannot end
// without that task.
struct alignas(kCacheLine) LoopSlot {
  // The number of the loop in the high half, and how many of its tasks are left in the low half.
  std::atomic<uint64_t> ticket = 0;
  // The slots of this loop and of those around it, as a mask.
  std::atomic<uint64_t> path = 0;
  Loop* loop = nullptr;
};

// The loops of one pool that the current thread is within.
struct Nesting {
  const void* pool = nullptr;
  uint64_t path = 0;
};
thread_local Nesting nesting;

}  // namespace

struct ThreadPool::Job::State {
  const char* name;
  std::function<void()> work;
  uint64_t trace_id = trace::NewId();
  std::exception_ptr error;
  std::atomic<bool> done = false;
};

// Loops are frequent and short, so they take no lock. Jobs are few, and wait in a plain queue.
class ThreadPool::Scheduler {
 public:
  using JobState = std::shared_ptr<Job::State>;

  ~Scheduler() {
    stopping_ = true;
    idle_.Wake();
    for (std::thread& helper : helpers_) helper.join();
  }

  void StartHelpers(int threads) {
    const std::vector<CpuSocket> sockets = threads > 1 ? UsableSockets() : std::vector<CpuSocket>();
    for (int i = 1; i < threads; ++i) {
      std::thread& helper =
          helpers_.emplace_back([this] { WorkUntil(idle_, [&] { return stopping_.load(); }); });
      if (sockets.size() > 1) Pin(helper, SocketOfThread(sockets, i));
    }
  }

  bool is_alone() const { return helpers_.empty(); }

  void Run(Loop& loop) {
    const size_t slot = helpers_.empty() || loop.count() < 2 ? kSlots : TakeFreeSlot();
    if (slot == kSlots) {
      [[maybe_unused]] const FlushDenormals flush;
      for (size_t i = 0; i < loop.count(); ++i) loop.Run(i);
      return;
    }
    const uint64_t bit = uint64_t{1} << slot;
    LoopSlot& own = slots_[slot];
    own.loop = &loop;
    own.path = bit | (nesting.pool == this ? nesting.path : 0);
    offered_ |= bit;
    own.ticket = ((own.ticket >> 32) + 1) << 32 | loop.count();
    idle_.Wake(loop.count() - 1);
    waiting_.Wake();
    while (!loop.has_ended()) {
      if (!Help(own, bit) && !HelpWithAny(bit))
        waiting_.Await([&] { return loop.has_ended() || IsAnyOffered(bit); });
    }
    used_ &= ~bit;
  }

  void Queue(JobState job) {
    {
      const std::lock_guard lock(mutex_);
      queue_.push_back(std::move(job));
      queued_ = queue_.size();
    }
    idle_.Wake(1);
  }

  // True if the job was still queued, and is now the caller's.
  bool Claim(const JobState& job) {
    const std::lock_guard lock(mutex_);
    const bool was_queued = std::erase(queue_, job) != 0;
    queued_ = queue_.size();
    return was_queued;
  }

  void Run(Job::State& job) {
    try {
      const trace::Event event(job.name, trace::Kind::kJob, job.trace_id);
      job.work();
    } catch (...) {
      job.error = std::current_exception();
    }
    job.work = nullptr;
    job.done = true;
    waiting_.Wake();
  }

  bool RunQueuedJob() {
    if (queued_ == 0) return false;
    std::unique_lock lock(mutex_);
    if (queue_.empty()) return false;
    const JobState job = std::move(queue_.front());
    queue_.pop_front();
    queued_ = queue_.size();
    lock.unlock();
    Run(*job);
    return true;
  }

  void WorkUntilDone(const Job::State& job) {
    WorkUntil(waiting_, [&] { return job.done.load(); });
  }
  void AwaitDone(const Job::State& job) {
    waiting_.Await([&] { return job.done.load(); });
  }

 private:
  // A loop that finds them all in use runs on its caller's thread.
  static constexpr size_t kSlots = 64;
  static constexpr uint64_t kTasksLeft = UINT32_MAX;

  size_t TakeFreeSlot() {
    for (uint64_t used = used_; used != UINT64_MAX;) {
      if (used_.compare_exchange_weak(used, used | (used + 1)))
        return static_cast<size_t>(std::countr_one(used));
    }
    return kSlots;
  }

  // Jobs come first: their queue is bounded, and only they can overlap the owner's serial work.
  void WorkUntil(WaitingRoom& room, FunctionRef<bool()> is_over) {
    while (!is_over()) {
      if (!RunQueuedJob() && !HelpWithAny(0))
        room.Await([&] { return is_over() || queued_ != 0 || offered_ != 0; });
    }
  }

  // These three are for the loops whose paths have the bits of `within`.

  bool IsAnyOffered(uint64_t within) const {
    for (uint64_t offered = offered_; offered != 0; offered &= offered - 1) {
      if ((slots_[static_cast<size_t>(std::countr_zero(offered))].path & within) == within)
        return true;
    }
    return false;
  }

  bool HelpWithAny(uint64_t within) {
    for (uint64_t offered = offered_; offered != 0; offered &= offered - 1) {
      if (Help(slots_[static_cast<size_t>(std::countr_zero(offered))], within)) return true;
    }
    return false;
  }

  // Runs tasks of the slot's loop until none is left. False if it got none.
  bool Help(LoopSlot& slot, uint64_t within) {
    uint64_t ticket = slot.ticket;
    const uint64_t path = slot.path;
    const uint64_t number = ticket >> 32;
    if ((path & within) != within || (ticket & kTasksLeft) == 0) return false;
    [[maybe_unused]] const FlushDenormals flush;
    const Nesting outer = std::exchange(nesting, {.pool = this, .path = path});
    size_t taken = 0;
    while (ticket >> 32 == number && (ticket & kTasksLeft) != 0) {
      if (!slot.ticket.compare_exchange_weak(ticket, ticket - 1)) continue;
      const size_t left = ticket & kTasksLeft;
      if (left == 1) offered_ &= ~(uint64_t{1} << (&slot - slots_.data()));
      slot.loop->Run(slot.loop->count() - left);
      ++taken;
      ticket = slot.ticket;
    }
    nesting = outer;
    if (taken != 0 && slot.loop->CountEnded(taken)) waiting_.Wake();
    return taken != 0;
  }

  std::array<LoopSlot, kSlots> slots_;
  // Masks of slots: those in use, and those with tasks left. Idle threads watch the second.
  alignas(kCacheLine) std::atomic<uint64_t> used_ = 0;
  alignas(kCacheLine) std::atomic<uint64_t> offered_ = 0;
  std::atomic<size_t> queued_ = 0;
  std::atomic<bool> stopping_ = false;

  alignas(kCacheLine) std::mutex mutex_;
  std::deque<JobState> queue_;
  WaitingRoom idle_;     // For helpers without work.
  WaitingRoom waiting_;  // For threads that wait for a loop or a job.
  std::vector<std::thread> helpers_;
};

ThreadPool::ThreadPool(int threads, int planned_threads)
    : size_(planned_threads != 0 ? planned_threads : std::max(threads, 1)),
      scheduler_(std::make_unique<Scheduler>()) {
  try {
    scheduler_->StartHelpers(threads);
  } catch (const std::system_error& error) {
    throw Error("cannot start {} threads: {}. Lower --threads", threads, error.code().message());
  }
}

ThreadPool::~ThreadPool() = default;

ThreadPool& ThreadPool::InPlace() {
  // It is never destroyed, since other threads may outlive the statics.
  static ThreadPool& pool = *new ThreadPool(1);
  return pool;
}

void ThreadPool::ForEach(const char* name, size_t count, FunctionRef<void(size_t)> body) {
  ROWMILL_CHECK(count <= UINT32_MAX);
  Loop loop(name, count, body);
  const trace::Event event(name, trace::Kind::kLoop, loop.trace_id());
  scheduler_->Run(loop);
  loop.Rethrow();
}

void ThreadPool::ForEachRange(const char* name, size_t count, size_t least,
                              FunctionRef<void(size_t, size_t)> body) {
  constexpr size_t kRangesForAThread = 4;
  const size_t most = size_ == 1 ? 1 : kRangesForAThread * static_cast<size_t>(size_);
  const size_t ranges = std::clamp<size_t>(count / least, 1, most);
  if (ranges == 1) {
    [[maybe_unused]] const FlushDenormals flush;
    return body(0, count);
  }
  ForEach(name, ranges, [&](size_t i) {
    const size_t first = count * i / ranges;
    body(first, count * (i + 1) / ranges - first);
  });
}

ThreadPool::Job ThreadPool::Start(const char* name, std::function<void()> work) {
  Job job;
  job.pool_ = this;
  job.state_ = std::make_shared<Job::State>();
  job.state_->name = name;
  job.state_->work = std::move(work);
  {
    const trace::Event event(name, trace::Kind::kStart, job.state_->trace_id);
    scheduler_->Queue(job.state_);
  }
  // One of the planned threads would begin it now.
  if (size_ > 1 && scheduler_->is_alone()) RunQueuedJob();
  return job;
}

void ThreadPool::RunQueuedJob() { scheduler_->RunQueuedJob(); }

ThreadPool::Job& ThreadPool::Job::operator=(Job&& other) noexcept {
  Cancel();
  pool_ = other.pool_;
  state_ = std::move(other.state_);
  return *this;
}

void ThreadPool::Job::Wait() {
  const std::shared_ptr<State> state = std::move(state_);
  const trace::Event event(state->name, trace::Kind::kWait, state->trace_id);
  Scheduler& scheduler = *pool_->scheduler_;
  if (scheduler.Claim(state)) scheduler.Run(*state);
  scheduler.WorkUntilDone(*state);
  if (state->error) std::rethrow_exception(std::exchange(state->error, nullptr));
}

void ThreadPool::Job::Cancel() {
  const std::shared_ptr<State> state = std::move(state_);
  if (state != nullptr && !pool_->scheduler_->Claim(state)) pool_->scheduler_->AwaitDone(*state);
}

}  // namespace rowmill
