#include "data/record_reader.h"

#include <algorithm>
#include <mutex>
#include <utility>

#include "base/hash.h"
#include "base/interrupt.h"
#include "base/text.h"
#include "data/delimited.h"
#include "data/tfrecord.h"
#include "kernels/scan.h"

namespace rowmill {
namespace {

// Small enough to be split while it is still in the second-level cache.
constexpr size_t kChunkBytes = 256 << 10;
constexpr std::string_view kByteOrderMark = "\xef\xbb\xbf";

}  // namespace

// Chunks come back here from whichever thread drops them, which saves faulting in new pages.
struct RecordReader::SpareChunks {
  // Shuffled records are read from all over a window, so its text lies in huge pages.
  char* NewUsualRoom() {
    constexpr size_t kRoom = kChunkBytes + kernels::kScanPadding;
    constexpr size_t kSlabBytes = 2 * kHugePage;
    const size_t place = rooms++ % (kSlabBytes / kRoom);
    if (place == 0) slabs.emplace_back(kSlabBytes);
    return slabs.back().as<char>() + place * kRoom;
  }

  std::vector<Region> slabs;
  size_t rooms = 0;
  std::mutex mutex;
  std::vector<std::unique_ptr<Chunk>> chunks;
};

RecordReader::RecordReader(std::vector<InputFile> files, ReadOptions options,
                           std::optional<ColumnNames> expected, std::string label_name)
    : files_(std::move(files)),
      options_(std::move(options)),
      expected_(std::move(expected)),
      label_name_(std::move(label_name)),
      spare_(std::make_shared<SpareChunks>()) {
  for (const InputFile& file : files_) total_bytes_ += file.bytes;
  if (!CanReread(files_)) {
    total_bytes_ = 0;
    progress_ = -1;
  }
}

void RecordReader::PauseBy(PipePauses& pauses, uint64_t fewest_records) {
  pauses_ = &pauses;
  fewest_records_ = fewest_records;
}

void RecordReader::BeginWindow() {
  if (pauses_ != nullptr) pauses_->BeginWindow();
}

void RecordReader::SkipTo(uint64_t records) {
  constexpr uint64_t kPiece = 1024;
  while (mark_.records < records) {
    ThrowIfInterrupted();
    RecordList piece;
    if (Read(std::min(kPiece, records - mark_.records), piece) == 0) ThrowChanged();
  }
}

RecordList RecordReader::Peek(size_t count) {
  RecordList list;
  for (size_t i = 0; list.records.size() < count && (i < queue_.size() || QueueChunk()); ++i) {
    const std::span<const Record> records =
        std::span(queue_[i]->records).subspan(i == 0 ? next_in_chunk_ : 0);
    std::copy_n(records.begin(), std::min(records.size(), count - list.records.size()),
                std::back_inserter(list.records));
    list.storage.push_back(queue_[i]);
  }
  if (list.records.empty()) {
    ThrowIfStopped();
    throw InputError("{}{}: there are no examples", files_.front().name(),
                     files_.size() > 1 ? " and the other files" : "");
  }
  return list;
}

size_t RecordReader::Read(size_t count, RecordList& out) {
  size_t done = 0;
  while (done < count && (!queue_.empty() || QueueChunk())) {
    const Chunk& chunk = *queue_.front();
    if (out.storage.empty() || out.storage.back() != queue_.front())
      out.storage.push_back(queue_.front());
    for (; done < count && next_in_chunk_ < chunk.records.size(); ++done) {
      const Record& record = out.records.emplace_back(chunk.records[next_in_chunk_++]);
      mark_ = {mark_.records + 1, Mix(mark_.hash + HashText(record.text))};
      if (mark_.records == expected_mark_.records && mark_ != expected_mark_) ThrowChanged();
    }
    if (next_in_chunk_ < chunk.records.size()) break;
    progress_ = chunk.progress;
    queue_.pop_front();
    next_in_chunk_ = 0;
  }
  if (done < count && mark_.records < expected_mark_.records) ThrowChanged();
  return done;
}

void RecordReader::ThrowIfStopped() const {
  if (pauses_ != nullptr && pauses_->is_stopped()) throw Interrupted("interrupted");
}

void RecordReader::ThrowChanged() const {
  ThrowIfStopped();
  throw InputChanged(
      "{}: the input has changed since training began on it. To go on from this model on other "
      "data, use --init-from",
      files_.front().name());
}

bool RecordReader::QueueChunk() {
  while (file_index_ < files_.size()) {
    if (is_paused() && records_queued_ < fewest_records_) pauses_->Continue();
    if (is_paused()) return false;
    const InputFile& input = files_[file_index_];
    std::shared_ptr<Chunk> chunk = SpareChunk();
    std::string_view text;
    const bool is_end = ReadText(*chunk, text);
    if (layout_ == nullptr && !Sniff(text, is_end)) {
      left_over_ = text;
      continue;
    }
    SplitText(text, is_end, *chunk);
    chunk->progress = total_bytes_ == 0
                          ? -1
                          : static_cast<double>(finished_bytes_ + stream_->stored_bytes()) /
                                static_cast<double>(total_bytes_);
    if (is_end) {
      stream_.reset();
      layout_.reset();
      line_ = 1;
      finished_bytes_ += input.bytes;
      ++file_index_;
    }
    if (chunk->records.empty()) continue;
    records_queued_ += chunk->records.size();
    queue_.push_back(std::move(chunk));
    return true;
  }
  return false;
}

std::shared_ptr<RecordReader::Chunk> RecordReader::SpareChunk() {
  const std::lock_guard lock(spare_->mutex);
  if (spare_->chunks.empty()) spare_->chunks.push_back(std::make_unique<Chunk>());
  Chunk* chunk = spare_->chunks.back().release();
  spare_->chunks.pop_back();
  chunk->records.clear();
  return {chunk, [spare = spare_](Chunk* dropped) {
            const std::lock_guard returning(spare->mutex);
            spare->chunks.emplace_back(dropped);
          }};
}

bool RecordReader::ReadText(Chunk& chunk, std::string_view& text) {
  // A small file needs only a small chunk. A long record needs a larger one.
  const InputFile& input = files_[file_index_];
  const size_t usual =
      input.is_pipe ? kChunkBytes : std::min<size_t>(kChunkBytes, input.bytes * 8 + 4096);
  const size_t room =
      std::max(usual, std::min(left_over_.size() * 2, kMaxRecordBytes + kChunkBytes));
  if (room != kChunkBytes) {
    chunk.other_room.clear();
    chunk.other_room.resize(room + kernels::kScanPadding);
  } else if (chunk.usual_room == nullptr) {
    chunk.usual_room = spare_->NewUsualRoom();
  }
  char* const bytes = room == kChunkBytes ? chunk.usual_room : chunk.other_room.data();
  size_t size = left_over_.copy(bytes, room);
  size_t got = 1;
  try {
    if (stream_ == nullptr) {
      if (pauses_ != nullptr) pauses_->set_enabled(false);
      stream_ = OpenByteStream(input, abandoned_, pauses_);
      if (pauses_ != nullptr) pauses_->set_enabled(true);
    }
    for (; size < room && got != 0; size += got) got = stream_->Read({bytes + size, room - size});
  } catch (const PipePauses::Pause&) {
    // The text so far is all there is for now.
  } catch (const DamagedStream& damage) {
    const auto lines = static_cast<uint64_t>(std::count(bytes, bytes + size, '\n'));
    throw InputError("{}:{}: {}", input.name(), line_ + lines, damage.what());
  }
  std::fill_n(bytes + size, kernels::kScanPadding, '\0');
  text = {bytes, size};
  return got == 0;
}

bool RecordReader::Sniff(std::string_view& text, bool is_end) {
  const std::string name = files_[file_index_].name();
  const bool framed = StartsWithFrame(text);
  if (!framed && text.starts_with(kByteOrderMark)) text.remove_prefix(kByteOrderMark.size());
  // Very long lines need more than one chunk to show a pattern. A slow pipe is waited for, unless
  // it has stopped or its columns are known.
  const bool is_urgent = is_paused() && (pauses_->is_stopped() || expected_);
  const ptrdiff_t lines = is_urgent ? 2 : is_paused() ? 64 : 8;
  if (!is_end && !framed && text.size() < kMaxRecordBytes &&
      std::ranges::count(text, '\n') < lines && std::ranges::count(text, '\r') < lines) {
    return false;
  }
  // A frame's rows are counted from 1, without the header that its text has.
  if (stream_->format() == Format::kDelimited) line_ = 0;
  layout_ = SniffLayout({name, text, is_end, stream_->format()}, options_,
                        expected_ ? &*expected_ : nullptr, label_name_);
  records_to_drop_ = layout_ != nullptr ? layout_->leading_records : 0;
  if (layout_ == nullptr || expected_) return true;
  if (layout_->format != Format::kDelimited) {
    starts_keyed_ = true;
  } else if (starts_keyed_) {
    throw InputError("{}: this is a table, but the files before it are not. Train on one format",
                     name);
  } else {
    expected_ = layout_->columns;
  }
  return true;
}

void RecordReader::SplitText(std::string_view text, bool is_end, Chunk& chunk) {
  const std::string name = files_[file_index_].name();
  chunk.file = layout_;
  // Text without a layout is cut as it was when sniffed, and so yields no record.
  const Dialect dialect = layout_ != nullptr
                              ? layout_->dialect
                              : Dialect{.line_end = text.find('\n') == text.npos ? '\r' : '\n'};
  RecordSplitter splitter(text, dialect, line_, is_end);
  try {
    for (Record record{.file = layout_.get()}; splitter.Next(record.text, record.line);) {
      if (records_to_drop_ > 0) {
        --records_to_drop_;
      } else {
        chunk.records.push_back(record);
      }
    }
  } catch (const DamagedStream& damage) {
    throw InputError("{}:{}: {}", name, splitter.line(), damage.what());
  }
  line_ = splitter.line();
  left_over_ = splitter.rest();
  if (left_over_.size() <= (is_end ? 0 : kMaxRecordBytes)) return;
  if (is_end && dialect.framing == Dialect::kFrames)
    throw InputError("{}:{}: the TFRecord file is truncated", name, line_);
  if (splitter.in_quotes())
    throw InputError("{}:{}: a quote opens here and is never closed", name, line_);
  throw InputError("{}:{}: the line is longer than {}, which is the limit", name, line_,
                   FormatBytes(kMaxRecordBytes));
}

}  // namespace rowmill
