#include "data/columnar/frame.h"

#include <atomic>
#include <map>
#include <mutex>
#include <numeric>
#include <utility>

#include "base/error.h"
#include "base/os/interrupt.h"
#include "data/columnar/columnar_reader.h"

namespace rowmill::data {
namespace {

struct Published {
  std::mutex mutex;
  std::map<std::string, std::weak_ptr<Frame>> frames;
};

Published& ThePublished() {
  static Published published;
  return published;
}

}  // namespace

std::shared_ptr<Frame> Frame::Publish(ArrowArrayStream& stream, bool keeps) {
  static std::atomic<uint64_t> count = 0;
  auto frame = std::make_shared<Frame>();
  frame->name_ = fmt::format("<frame {:06}>", ++count);
  if (stream.release == nullptr)
    throw InputError("{}: the stream has been read already", frame->name_);
  ArrowArrayStream& own = frame->stream_.value = std::exchange(stream, {});
  CheckStream(own, own.get_schema(&own, &frame->schema_.value), frame->name_);
  if (keeps) frame->kept_.emplace();
  while (frame->kept_) {
    ThrowIfInterrupted();
    auto batch = std::make_unique<ArrowOwner<ArrowArray>>();
    CheckStream(own, own.get_next(&own, &batch->value), frame->name_);
    if (batch->value.release == nullptr) break;
    frame->kept_->push_back(std::move(batch));
  }
  const std::lock_guard lock(ThePublished().mutex);
  std::erase_if(ThePublished().frames, [](const auto& entry) { return entry.second.expired(); });
  ThePublished().frames[frame->name_] = frame;
  return frame;
}

std::optional<InputFile> Frame::Find(const std::string& name) {
  // A frame has no size in bytes, so it claims one that a file of as many rows might have.
  constexpr uint64_t kBytesInRow = 64;
  const std::lock_guard lock(ThePublished().mutex);
  const auto found = ThePublished().frames.find(name);
  const auto frame = found == ThePublished().frames.end() ? nullptr : found->second.lock();
  if (frame == nullptr) return std::nullopt;
  const std::vector<uint64_t> sizes = frame->GroupSizes();
  return InputFile{.path = name,
                   .is_pipe = !frame->kept_,
                   .bytes = std::reduce(sizes.begin(), sizes.end()) * kBytesInRow,
                   .frame = frame};
}

std::vector<uint64_t> Frame::GroupSizes() const {
  if (!kept_) return {0};
  std::vector<uint64_t> sizes;
  for (const Batch& batch : *kept_) sizes.push_back(static_cast<uint64_t>(batch->value.length));
  return sizes;
}

const ArrowArray* Frame::KeptBatch(size_t group) const {
  return kept_ ? &(*kept_)[group]->value : nullptr;
}

void Frame::Read(size_t /*group*/, const std::vector<bool>& /*wanted*/, ArrowArrayStream& out) {
  if (stream_.value.release == nullptr)
    throw InputError("{}: the stream has been read already", name_);
  out = std::exchange(stream_.value, {});
}

}  // namespace rowmill::data
