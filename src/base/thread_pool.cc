#include "base/thread_pool.h"

#include <cstdint>
#include <system_error>
#include <utility>

#include "base/error.h"
#include "base/os/clock.h"

#if defined(__x86_64__)
#include <xmmintrin.h>
#endif

namespace rowmill {
namespace {

constexpr double kSpinSeconds = 200e-6;

// Optimizer state decays into denormals, which some CPUs handle a hundred times slower. The mode
// changes results, so it is set around every loop body, whichever thread runs it.
class FlushDenormals {
 public:
#if defined(__x86_64__)
  FlushDenormals() { _mm_setcsr(saved_ | 0x8040); }
  ~FlushDenormals() { _mm_setcsr(saved_); }

 private:
  unsigned saved_ = _mm_getcsr();
#endif
};

}  // namespace

struct ThreadPool::Job::State {
  std::function<void()> work;
  std::exception_ptr error;
  std::atomic<bool> done{false};
};

struct ThreadPool::Loop {
  Loop(size_t total, FunctionRef<void(size_t)> function) : count(total), body(function) {}

  // Takes indices until none is left. Returns how many it took.
  size_t Work() {
    [[maybe_unused]] const FlushDenormals flush;
    size_t taken = 0;
    for (size_t i = next++; i < count; i = next++, ++taken) {
      try {
        body(i);
      } catch (...) {
        const std::lock_guard lock(mutex);
        if (i < error_index) std::tie(error, error_index) = std::pair(std::current_exception(), i);
      }
    }
    finished += taken;
    return taken;
  }

  const size_t count;
  const FunctionRef<void(size_t)> body;
  std::atomic<size_t> next{0};
  std::atomic<size_t> finished{0};
  std::mutex mutex;
  std::exception_ptr error;
  size_t error_index = SIZE_MAX;
};

ThreadPool::ThreadPool(int threads) {
  try {
    for (int i = 1; i < threads; ++i) helpers_.emplace_back([this] { Serve(); });
  } catch (const std::system_error& error) {
    Stop();
    throw Error("cannot start {} threads: {}. Lower --threads", threads, error.code().message());
  }
}

ThreadPool::~ThreadPool() { Stop(); }

void ThreadPool::Stop() {
  stopping_ = true;
  Announce();
  for (std::thread& helper : helpers_) helper.join();
}

void ThreadPool::ForEach(size_t count, FunctionRef<void(size_t)> body) {
  const auto loop = std::make_shared<Loop>(count, body);
  if (!helpers_.empty() && count > 1) {
    {
      const std::lock_guard lock(mutex_);
      loop_ = loop;
    }
    Announce();
  }
  loop->Work();
  for (uint64_t seen = news_; loop->finished != count; seen = news_) AwaitNews(seen);
  if (loop->error) std::rethrow_exception(std::exchange(loop->error, nullptr));
}

ThreadPool::Job ThreadPool::Start(std::function<void()> work) {
  Job job;
  job.pool_ = this;
  job.state_ = std::make_shared<Job::State>();
  job.state_->work = std::move(work);
  {
    const std::lock_guard lock(mutex_);
    queue_.push_back(job.state_);
  }
  Announce();
  return job;
}

void ThreadPool::Serve() {
  for (uint64_t seen = news_; !stopping_; seen = news_) {
    // Jobs first: their queue is bounded, and only they can overlap the owner's serial work.
    if (!RunQueuedJob() && !HelpWithLoop()) AwaitNews(seen);
  }
}

void ThreadPool::Announce() {
  const std::lock_guard lock(mutex_);
  ++news_;
  if (sleepers_ > 0) wake_.notify_all();
}

void ThreadPool::AwaitNews(uint64_t seen) {
  for (const double until = Now() + kSpinSeconds; Now() < until;) {
    if (news_ != seen) return;
    std::this_thread::yield();
  }
  std::unique_lock lock(mutex_);
  ++sleepers_;
  wake_.wait(lock, [&] { return news_ != seen; });
  --sleepers_;
}

bool ThreadPool::HelpWithLoop() {
  std::unique_lock lock(mutex_);
  const std::shared_ptr<Loop> loop = loop_;
  lock.unlock();
  if (loop == nullptr || loop->Work() == 0) return false;
  Announce();
  return true;
}

bool ThreadPool::RunQueuedJob() {
  std::unique_lock lock(mutex_);
  if (queue_.empty()) return false;
  const std::shared_ptr<Job::State> state = std::move(queue_.front());
  queue_.pop_front();
  lock.unlock();
  Run(*state);
  return true;
}

bool ThreadPool::Claim(const std::shared_ptr<Job::State>& state) {
  const std::lock_guard lock(mutex_);
  return std::erase(queue_, state) != 0;
}

void ThreadPool::Run(Job::State& state) {
  try {
    state.work();
  } catch (...) {
    state.error = std::current_exception();
  }
  state.work = nullptr;
  state.done = true;
  Announce();
}

ThreadPool::Job& ThreadPool::Job::operator=(Job&& other) noexcept {
  Cancel();
  pool_ = other.pool_;
  state_ = std::move(other.state_);
  return *this;
}

void ThreadPool::Job::Wait() {
  const std::shared_ptr<State> state = std::move(state_);
  if (pool_->Claim(state)) pool_->Run(*state);
  for (uint64_t seen = pool_->news_; !state->done; seen = pool_->news_) {
    if (!pool_->RunQueuedJob()) pool_->AwaitNews(seen);
  }
  if (state->error) std::rethrow_exception(std::exchange(state->error, nullptr));
}

void ThreadPool::Job::Cancel() {
  const std::shared_ptr<State> state = std::move(state_);
  if (state == nullptr || pool_->Claim(state)) return;
  for (uint64_t seen = pool_->news_; !state->done; seen = pool_->news_) pool_->AwaitNews(seen);
}

}  // namespace rowmill
