#include "data/text/pipe_pauses.h"

#include <sys/ioctl.h>

#include <algorithm>

#include "base/os/clock.h"
#include "base/os/interrupt.h"

namespace rowmill::data {

PipePauses::PipePauses(double checkpoint_seconds) : checkpoint_seconds_(checkpoint_seconds) {
  CheckpointSaved();
}

void PipePauses::CheckpointSaved() { due_at_ = Now() + checkpoint_seconds_; }

void PipePauses::Continue() {
  is_paused_ = is_stopped_.load();
  waited_ = 0;
}

size_t PipePauses::Allowance(int descriptor, size_t wanted) {
  if (!InterruptRequested()) return wanted;
  if (!bytes_before_stop_) {
    // No pipe holds more. A file on standard input would count all of its rest.
    constexpr int kLargestPipe = 1 << 20;
    int waiting = 0;
    ioctl(descriptor, FIONREAD, &waiting);
    bytes_before_stop_ = std::clamp(waiting, 0, kLargestPipe);
  }
  if (bytes_before_stop_ == 0U) Stop();
  return std::min(wanted, *bytes_before_stop_);
}

void PipePauses::AfterRead(size_t bytes) {
  if (bytes == 0 && InterruptRequested()) Stop();
  if (bytes_before_stop_) *bytes_before_stop_ -= bytes;
}

// Where a window ends decides the model. A pipe that keeps up is therefore never paused, and gives
// the model that a file would.
void PipePauses::AfterWait(double seconds) {
  waited_ += seconds;
  if (waited_ < std::clamp(checkpoint_seconds_ / 2, 0.5, 10.0) || Now() < due_at_) return;
  is_paused_ = true;
  throw Pause();
}

void PipePauses::Stop() {
  is_stopped_ = true;
  is_paused_ = true;
  throw Pause();
}

}  // namespace rowmill::data
