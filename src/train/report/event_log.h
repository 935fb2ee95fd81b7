// Writes TensorBoard's event files.
#pragma once

#include <cstdint>
#include <memory>
#include <string>
#include <string_view>

#include "io/file_system.h"

namespace rowmill::train {

// One record of a TensorBoard event file, with one scalar.
std::string ScalarEvent(double wall_time, uint64_t step, std::string_view tag, float value);

// Scalars for TensorBoard, in a file of their own in `folder`. It is made at the first Flush.
class EventLog {
 public:
  EventLog(io::FileSystem& files, std::string folder, uint64_t run);

  void Add(uint64_t step, std::string_view tag, double value);
  // A failure is only a warning: the log is not worth the run.
  void Flush();
  // Removes the event files that other runs left.
  void RemoveOtherRuns() const;

 private:
  io::FileSystem& files_;
  std::string folder_;
  std::string run_suffix_;
  std::string name_;
  std::unique_ptr<io::WritableFile> file_;
  std::string pending_;
  bool failed_ = false;
};

}  // namespace rowmill::train
