#include "train/event_log.h"

#include <chrono>
#include <utility>

#include "base/error.h"
#include "base/log.h"
#include "data/tfrecord.h"

// The messages have five fields between them, which is too few to be worth generated code.
namespace rowmill {
namespace {

constexpr std::string_view kPrefix = "events.out.tfevents.";

template <class T>
std::string Bytes(T value) {
  return {reinterpret_cast<const char*>(&value), sizeof value};
}

std::string Varint(uint64_t value) {
  std::string bytes;
  for (; value >= 0x80; value >>= 7) bytes += static_cast<char>(value | 0x80);
  return bytes + static_cast<char>(value);
}

enum Wire : uint64_t { kVarint = 0, kDouble = 1, kBytes = 2, kFloat = 5 };

std::string Field(uint64_t number, Wire wire, std::string_view contents) {
  return Varint(number << 3 | wire) + (wire == kBytes ? Varint(contents.size()) : "") +
         std::string(contents);
}

std::string WithMaskedCrc(const std::string& bytes) { return bytes + Bytes(MaskedCrc(bytes)); }

std::string Event(double wall_time, const std::string& fields) {
  const std::string event = Field(1, kDouble, Bytes(wall_time)) + fields;
  return WithMaskedCrc(Bytes<uint64_t>(event.size())) + WithMaskedCrc(event);
}

double WallTime() {
  return std::chrono::duration<double>(std::chrono::system_clock::now().time_since_epoch()).count();
}

}  // namespace

std::string ScalarEvent(double wall_time, uint64_t step, std::string_view tag, float value) {
  const std::string summary =
      Field(1, kBytes, Field(1, kBytes, tag) + Field(2, kFloat, Bytes(value)));
  return Event(wall_time, Field(2, kVarint, Varint(step)) + Field(5, kBytes, summary));
}

EventLog::EventLog(FileSystem& files, std::string folder)
    : files_(files),
      folder_(std::move(folder)),
      name_(fmt::format("{}{:.6f}.rowmill", kPrefix, WallTime())),
      pending_(Event(WallTime(), Field(3, kBytes, "brain.Event:2"))) {}

void EventLog::Add(uint64_t step, std::string_view tag, double value) {
  if (!failed_) pending_ += ScalarEvent(WallTime(), step, tag, static_cast<float>(value));
}

void EventLog::Flush() {
  if (failed_) return;
  try {
    if (file_ == nullptr) file_ = files_.Create(JoinPath(folder_, name_));
    file_->Append(std::exchange(pending_, {}));
  } catch (const Error& error) {
    failed_ = true;
    log::Warning("{}. Going on without TensorBoard events", error.what());
  }
}

void EventLog::RemoveOthers() const {
  for (const std::string& name : files_.List(folder_)) {
    if (name.starts_with(kPrefix) && name.ends_with(".rowmill") && name != name_)
      files_.Remove(JoinPath(folder_, name));
  }
}

}  // namespace rowmill
