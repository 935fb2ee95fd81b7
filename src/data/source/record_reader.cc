#include "data/source/record_reader.h"

#include <algorithm>
#include <utility>

#include "base/hash.h"
#include "base/os/interrupt.h"
#include "data/columnar/columnar_reader.h"
#include "data/formats/tfrecord.h"
#include "kernels/scan.h"

namespace rowmill::data {
namespace {

// Empties the cells that nothing reads, and says whether those were most of the chunk.
bool DropsMost(RecordChunk& chunk) {
  if (chunk.file->wanted.empty()) return false;
  size_t bytes = 0;
  for (Record& record : chunk.records) {
    DropUnreadCells(record, chunk.bytes);
    bytes += record.text.size();
  }
  return bytes <= chunk.bytes.size() / 4;
}

void CopyTightly(const RecordChunk& chunk, RecordChunk& copy) {
  size_t bytes = 0;
  for (const Record& record : chunk.records) bytes += record.text.size();
  copy = {.bytes = Buffer<char>(bytes + kernels::kScanPadding),
          .records = chunk.records,
          .file = chunk.file};
  char* next = copy.bytes.data();
  for (Record& record : copy.records) {
    record.text.copy(next, record.text.size());
    record.text = {std::exchange(next, next + record.text.size()), record.text.size()};
  }
}

}  // namespace

void RefuseTableAfterKeyed(const FileLayout& table) {
  throw InputError("{}: this is a table, but the files before it are not. Train on one format",
                   table.name);
}

void RefuseEmptyInput(const std::vector<InputFile>& files) {
  throw InputError("{}{}: there are no examples", files.front().name(),
                   files.size() > 1 ? " and the other files" : "");
}

RecordReader::RecordReader(std::vector<InputFile> files, Reading reading)
    : files_(std::move(files)), reading_(std::move(reading)) {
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
    RefuseEmptyInput(files_);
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
    if (file_ == nullptr) OpenFile();
    if (file_ == nullptr) continue;

    std::shared_ptr<Chunk> chunk = chunks_.Take();
    if (!file_->Next(*chunk)) {
      if (!is_paused()) EndFile();
      continue;
    }
    if (DropsMost(*chunk)) {
      // A window keeps its chunks, so it gets a small copy. The large one is used again: if it were
      // freed, small blocks could take a corner of each, and the heap would grow with the file.
      const std::shared_ptr<Chunk> large = std::exchange(chunk, std::make_shared<Chunk>());
      CopyTightly(*large, *chunk);
    }
    const double bytes = static_cast<double>(finished_bytes_) +
                         file_->progress() * static_cast<double>(files_[file_index_].bytes);
    chunk->progress = total_bytes_ == 0 ? -1 : bytes / static_cast<double>(total_bytes_);
    for (Record& record : chunk->records) record.number = records_queued_++;
    queue_.push_back(std::move(chunk));
    return true;
  }
  return false;
}

void RecordReader::OpenFile() {
  const InputFile& input = files_[file_index_];
  std::shared_ptr<const FileLayout> layout;
  if (const auto table = unsniffed_ != nullptr ? nullptr : ColumnarTable::Open(input, reading_)) {
    layout = table->layout;
    file_ = std::make_unique<ColumnarReader>(table);
  } else {
    if (unsniffed_ == nullptr) {
      unsniffed_ = std::make_unique<TextReader>(input, reading_.options.encoding,
                                                PipeWaiting{&abandoned_, pauses_});
    }
    const FileStart start = unsniffed_->Head();
    // A slow pipe is waited for, unless it has stopped or its columns are known.
    if (is_paused() && !start.is_end && !StartsWithFrame(start.text)) {
      const ptrdiff_t lines = pauses_->is_stopped() || reading_.expected ? 2 : 64;
      if (std::ranges::count(start.text, start.line_end()) < lines) return;
    }
    layout = unsniffed_->Sniff([&](const FileStart& head) { return SniffLayout(head, reading_); });
    if (layout == nullptr && !is_paused()) EndFile();
    if (layout == nullptr) return;
    unsniffed_->Start(layout);
    file_ = std::move(unsniffed_);
  }

  if (reading_.expected) return;
  starts_keyed_ |= !layout->is_table();
  if (layout->is_table() && starts_keyed_) RefuseTableAfterKeyed(*layout);
  if (layout->is_table()) reading_.expected = layout->columns;
}

void RecordReader::EndFile() {
  unsniffed_.reset();
  file_.reset();
  finished_bytes_ += files_[file_index_++].bytes;
}

}  // namespace rowmill::data
