// Records what each thread of this process does and waits for, in the JSON that Perfetto opens.
// docs/performance.md describes the events.

#pragma once

#include <atomic>
#include <cstdint>
#include <string_view>

#include "base/function_ref.h"

namespace rowmill::trace {

// A recording keeps this many events, and drops any later ones.
inline constexpr uint64_t kMostEvents = 10'000'000;

// Events of these kinds that have one id belong together.
enum class Kind : uint8_t {
  kSpan,  // A stretch of one thread's own work, with a name.
  kLoop,  // From the start of a parallel loop until all its tasks have ended.
  kTask,
  kStart,  // The moment at which a job is queued.
  kJob,
  kWait,  // For a job.
};

inline std::atomic<bool> is_recording = false;

// Forgets any earlier recording.
void Begin();
// Ends the recording, and hands over its text in pieces.
void End(FunctionRef<void(std::string_view)> write);
// 0 unless it is recording.
uint64_t NewId();

// Records its own lifetime. The name must be a literal that JSON can hold as it is.
class Event {
 public:
  explicit Event(const char* name, Kind kind = Kind::kSpan, uint64_t id = 0)
      : name_(is_recording.load(std::memory_order_relaxed) ? name : nullptr), kind_(kind), id_(id) {
    if (name_ != nullptr) Open();
  }
  Event(const Event&) = delete;
  Event& operator=(const Event&) = delete;
  ~Event() {
    if (name_ != nullptr) Close();
  }

 private:
  void Open();
  void Close() const;

  const char* name_;
  Kind kind_;
  uint64_t id_;
  double begin_ = 0;
};

}  // namespace rowmill::trace
