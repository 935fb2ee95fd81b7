// Notices when a pipe has gone quiet.
#pragma once

#include <atomic>
#include <cmath>
#include <cstddef>
#include <optional>

namespace rowmill::data {

// Lets training catch up with a pipe. Records are learnt a shuffle window at a time, and a pipe may
// take for ever to fill one. So its reader pauses, when a checkpoint is due and the pipe is slow,
// and for good when the process is interrupted. A pause looks like the end of the input: all that
// came before it is learnt, and can then be saved.
class PipePauses {
 public:
  // Thrown from the file through any decoders, which can all be read from again.
  struct Pause {};

  // `checkpoint_seconds` is the time from one checkpoint to the next, and to the first.
  explicit PipePauses(double checkpoint_seconds);

  // These are for the training loop.

  bool is_paused() const { return is_paused_; }
  bool is_stopped() const { return is_stopped_; }
  void CheckpointSaved();
  // Ends a pause, but not a stop. Not while another thread reads.
  void Continue();

  // These are for the thread that reads.

  // Pauses are off while a stream is being opened, since that step cannot be taken up again.
  void set_enabled(bool enabled) { is_enabled_ = enabled; }
  bool is_enabled() const { return is_enabled_; }
  void BeginWindow() { waited_ = 0; }
  // How many of the `wanted` bytes may be read. After an interrupt, those are the bytes that were
  // already in the pipe; then it throws a Pause.
  size_t Allowance(int descriptor, size_t wanted);
  // Throws a Pause if the pipe has ended because its writer was interrupted too.
  void AfterRead(size_t bytes);
  // Throws a Pause if the wait has been long enough.
  void AfterWait(double seconds);

 private:
  [[noreturn]] void Stop();

  const double checkpoint_seconds_;
  std::atomic<double> due_at_ = HUGE_VAL;
  std::atomic<bool> is_paused_ = false;
  std::atomic<bool> is_stopped_ = false;
  bool is_enabled_ = false;
  double waited_ = 0;  // In this window.
  std::optional<size_t> bytes_before_stop_;
};

}  // namespace rowmill::data
