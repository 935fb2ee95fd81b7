// The interface between cluster logic and the network.
#pragma once

#include <functional>
#include <optional>
#include <string>

#include "base/function_ref.h"
#include "base/wire/message.h"

namespace rowmill::cluster {

// How often a waiting client looks for Ctrl-C, and a server for silent clients.
inline constexpr double kSliceSeconds = 0.1;

struct CallResult {
  std::optional<Message> reply;
  // Without a reply: why not, and whether the peer holds another key.
  std::string failure;
  bool wrong_key = false;
};

// One process's clock, network and background thread. All cluster logic is written against this, so
// that tests can run it over a simulated network, in simulated time.
//
// Callbacks run one at a time, and so need no locks. Only they may call After, Call and Offload.
class Transport {
 public:
  using Callback = std::function<void()>;
  // May be called later, or never.
  using Respond = std::function<void(Message)>;
  using Handler = std::function<void(Message request, Respond respond)>;

  virtual ~Transport() = default;

  // Seconds on a clock that never goes back.
  virtual double Now() const = 0;
  virtual void After(double seconds, Callback callback) = 0;
  // Calls `done` once, within `timeout`. The request may arrive never, late or more than once.
  virtual void Call(const std::string& address, Message request, double timeout,
                    std::function<void(CallResult)> done) = 0;
  // Runs `work` beside the callbacks, after any offloaded before it, and then calls `done`.
  virtual void Offload(Callback work, Callback done) = 0;

  // These are for the process's main thread.

  // Returns the address, with the port filled in if it was 0.
  virtual std::string Listen(const std::string& address, Handler handler) = 0;
  // Runs `start` as a callback, then waits until `done`, also run as one, first returns true.
  // Other threads may do this too.
  virtual void Await(FunctionRef<void()> start, FunctionRef<bool()> done) = 0;
  void RunNow(FunctionRef<void()> action) {
    Await(action, [] { return true; });
  }
  // Await, which also calls `keep_waiting` on this thread about once a slice, provided that
  // callbacks run as often. That may throw to give up, as on Ctrl-C.
  void AwaitInSlices(FunctionRef<void()> start, FunctionRef<bool()> done,
                     FunctionRef<void()> keep_waiting) {
    const auto ends_within_slice = [&](FunctionRef<void()> first) {
      bool is_done = false;
      const double end = Now() + kSliceSeconds / 2;
      Await(first, [&] { return (is_done = done()) || Now() > end; });
      return is_done;
    };
    if (ends_within_slice(start)) return;
    do {
      keep_waiting();
    } while (!ends_within_slice([] {}));
  }
  // No callback or offloaded work runs once this returns.
  virtual void Stop() = 0;
};

// Stops a transport before the objects that its callbacks use are destroyed. Declare it after them.
class StopGuard {
 public:
  explicit StopGuard(Transport& transport) : transport_(transport) {}
  StopGuard(const StopGuard&) = delete;
  StopGuard& operator=(const StopGuard&) = delete;
  ~StopGuard() { transport_.Stop(); }

 private:
  Transport& transport_;
};

}  // namespace rowmill::cluster
