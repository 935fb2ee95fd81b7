#include "train/report/event_log.h"

#include <utility>

#include "base/error.h"
#include "base/log.h"
#include "base/os/clock.h"
#include "data/formats/tfrecord.h"
#include "io/protobuf.h"

namespace rowmill::train {
namespace {

constexpr std::string_view kPrefix = "events.out.tfevents.";

using protobuf::Bytes;
using protobuf::RawBytes;

std::string WithMaskedCrc(const std::string& bytes) {
  return bytes + RawBytes(data::MaskedCrc(bytes));
}

std::string Event(double wall_time, const std::string& fields) {
  const std::string event = protobuf::Double(1, wall_time) + fields;
  return WithMaskedCrc(RawBytes<uint64_t>(event.size())) + WithMaskedCrc(event);
}

}  // namespace

std::string ScalarEvent(double wall_time, uint64_t step, std::string_view tag, float value) {
  const std::string summary = Bytes(1, Bytes(1, tag) + protobuf::Float(2, value));
  return Event(wall_time, protobuf::Integer(2, step) + Bytes(5, summary));
}

EventLog::EventLog(io::FileSystem& files, std::string folder, uint64_t run)
    : files_(files),
      folder_(std::move(folder)),
      run_suffix_(fmt::format(".{}.rowmill", run)),
      name_(fmt::format("{}{:.6f}{}", kPrefix, WallTime(), run_suffix_)),
      pending_(Event(WallTime(), Bytes(3, "brain.Event:2"))) {}

void EventLog::Add(uint64_t step, std::string_view tag, double value) {
  if (!failed_) pending_ += ScalarEvent(WallTime(), step, tag, static_cast<float>(value));
}

void EventLog::Flush() {
  if (failed_) return;
  try {
    // An object cannot grow, so it is written anew.
    if (io::IsUrl(folder_)) return files_.WriteAtomically(io::JoinPath(folder_, name_), pending_);
    if (file_ == nullptr) file_ = files_.Create(io::JoinPath(folder_, name_));
    file_->Append(std::exchange(pending_, {}));
  } catch (const Error& error) {
    failed_ = true;
    log::Warning("{}. Going on without TensorBoard events", error.what());
  }
}

void EventLog::RemoveOtherRuns() const {
  for (const std::string& name : files_.List(folder_)) {
    if (name.starts_with(kPrefix) && name.ends_with(".rowmill") && !name.ends_with(run_suffix_))
      files_.Remove(io::JoinPath(folder_, name));
  }
}

}  // namespace rowmill::train
