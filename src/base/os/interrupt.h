// Orderly stopping on Ctrl-C, SIGTERM and SIGHUP.
#pragma once

namespace rowmill {

// From now on these signals only set the flag below. Ctrl-C again, seconds later, ends the process.
void CatchInterrupts();
// A scheduler may send SIGUSR1 or SIGUSR2 to all of a job's processes, for its tasks' sake. From
// now on they do nothing to this one. Its children get them as usual.
void OutliveWarningSignals();
// For a host that handles signals itself, such as Python: sets or clears the flag.
void SetInterruptRequested(bool requested);
bool InterruptRequested();
void ThrowIfInterrupted();

// Hides the flag for as long as it lives, from work that is part of stopping.
class InterruptsDeferred {
 public:
  InterruptsDeferred();
  InterruptsDeferred(const InterruptsDeferred&) = delete;
  InterruptsDeferred& operator=(const InterruptsDeferred&) = delete;
  ~InterruptsDeferred();
};

}  // namespace rowmill
