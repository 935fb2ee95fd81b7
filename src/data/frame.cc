#include "data/frame.h"

#include <algorithm>
#include <atomic>
#include <map>
#include <mutex>
#include <utility>

#include "base/error.h"
#include "base/interrupt.h"
#include "base/text.h"

namespace rowmill {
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

class Frame::Text final : public ByteStream {
 public:
  Text(std::shared_ptr<Frame> frame, uint64_t bytes) : frame_(std::move(frame)), bytes_(bytes) {
    frame_->text_.AppendHeader(text_);
  }

  size_t Read(std::span<char> out) override {
    while (text_.size() - given_ < out.size() && HasRow()) {
      if (given_ != 0) text_.erase(0, std::exchange(given_, 0));
      frame_->text_.AppendRow(batch_->value, row_++, text_);
      ++rows_done_;
    }
    const size_t count = text_.copy(out.data(), out.size(), given_);
    given_ += count;
    return count;
  }

  uint64_t stored_bytes() const override {
    return static_cast<uint64_t>(__uint128_t{bytes_} * rows_done_ /
                                 std::max({frame_->rows_, rows_done_, uint64_t{1}}));
  }

  std::optional<Format> format() const override { return frame_->text_.format(); }

 private:
  bool HasRow() {
    for (; !ended_ && (batch_ == nullptr || row_ == batch_->value.length); row_ = 0) {
      const auto& kept = frame_->kept_;
      batch_ = !kept                     ? frame_->ReadBatch()
               : batches_ < kept->size() ? (*kept)[batches_++]
                                         : nullptr;
      ended_ = batch_ == nullptr;
    }
    return !ended_;
  }

  std::shared_ptr<Frame> frame_;
  uint64_t bytes_;
  Batch batch_;
  size_t batches_ = 0;
  int64_t row_ = 0;
  uint64_t rows_done_ = 0;
  bool ended_ = false;
  std::string text_;
  size_t given_ = 0;
};

Frame::Frame(ArrowArrayStream& stream, std::string name, uint64_t rows)
    : name_(std::move(name)), rows_(rows), text_(ReadSchema(stream), name_) {}

std::shared_ptr<Frame> Frame::Publish(ArrowArrayStream& stream, bool keeps) {
  // Input is read in order of name, so a list of frames must sort as it was given.
  static std::atomic<uint64_t> count = 0;
  auto frame = std::make_shared<Frame>(stream, fmt::format("<frame {:06}>", ++count));
  if (keeps) {
    std::vector<Batch>& kept = frame->kept_.emplace();
    for (Batch batch; (batch = frame->ReadBatch()) != nullptr; kept.push_back(batch)) {
      ThrowIfInterrupted();
      frame->rows_ += static_cast<uint64_t>(batch->value.length);
    }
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
  return InputFile{name, !frame->kept_, frame->rows_ * kBytesInRow, "", frame};
}

std::unique_ptr<ByteStream> Frame::Open(uint64_t bytes) {
  return std::make_unique<Text>(shared_from_this(), bytes);
}

const ArrowSchema& Frame::ReadSchema(ArrowArrayStream& stream) {
  if (stream.release == nullptr) throw InputError("{}: the stream has been read already", name_);
  stream_.value = std::exchange(stream, {});
  Check(stream_.value.get_schema(&stream_.value, &schema_.value));
  return schema_.value;
}

Frame::Batch Frame::ReadBatch() {
  auto batch = std::make_shared<ArrowOwner<ArrowArray>>();
  Check(stream_.value.get_next(&stream_.value, &batch->value));
  return batch->value.release == nullptr ? nullptr : batch;
}

void Frame::Check(int status) {
  constexpr size_t kLongest = 500;
  if (status == 0) return;
  const char* message = stream_.value.get_last_error(&stream_.value);
  const std::string cause = message == nullptr ? SystemMessage(status) : message;
  throw InputError("{}: cannot read: {}", name_,
                   Printable(cause.substr(0, cause.find(". Detail:")), kLongest));
}

ParquetOpener& TheParquetOpener() {
  static ParquetOpener opener;
  return opener;
}

}  // namespace rowmill
