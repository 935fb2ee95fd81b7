#include "base/os/interrupt.h"

#include <atomic>
#include <csignal>
#include <ctime>
#include <initializer_list>

#include "base/error.h"

namespace rowmill {
namespace {

std::atomic<time_t> first_signal_at{-1};
std::atomic<int> deferrals{0};

// Launchers often deliver one request twice, to the process and to its group. Only a signal that
// comes later is a person insisting.
void OnSignal(int number) {
  timespec now{};
  clock_gettime(CLOCK_MONOTONIC, &now);
  time_t first = -1;
  if (first_signal_at.compare_exchange_strong(first, now.tv_sec)) return;
  if (number != SIGINT || now.tv_sec < first + 2) return;
  std::signal(number, SIG_DFL);
  std::raise(number);
}

}  // namespace

void CatchInterrupts() {
  struct sigaction action {};
  action.sa_handler = OnSignal;
  action.sa_flags = SA_RESTART;
  sigaction(SIGINT, &action, nullptr);
  sigaction(SIGTERM, &action, nullptr);
  // Under nohup, the process is meant to outlive its terminal.
  struct sigaction inherited {};
  sigaction(SIGHUP, nullptr, &inherited);
  if (inherited.sa_handler != SIG_IGN) sigaction(SIGHUP, &action, nullptr);
}

void OutliveWarningSignals() {
  for (const int number : {SIGUSR1, SIGUSR2}) std::signal(number, [](int /*number*/) {});
}

void SetInterruptRequested(bool requested) { first_signal_at = requested ? 0 : -1; }

bool InterruptRequested() {
  return first_signal_at.load(std::memory_order_relaxed) >= 0 && deferrals == 0;
}

void ThrowIfInterrupted() {
  if (InterruptRequested()) throw Interrupted("interrupted");
}

InterruptsDeferred::InterruptsDeferred() { ++deferrals; }

InterruptsDeferred::~InterruptsDeferred() { --deferrals; }

}  // namespace rowmill
