#include "data/text/text_reader.h"

#include <algorithm>
#include <cstring>
#include <utility>

#include "base/log.h"
#include "base/os/interrupt.h"
#include "base/text.h"
#include "data/formats/keyed_record.h"
#include "data/formats/tfrecord.h"
#include "kernels/scan.h"

namespace rowmill::data {
namespace {

// Small enough to be cut while it is still in the second-level cache.
constexpr size_t kChunkBytes = 256 << 10;
// Every worker of a job reads the start of every file.
constexpr size_t kHeadBytes = 32 << 10;
// How far a range is read beyond its end at first, for the rest of its last line.
constexpr size_t kOverhang = 4 << 10;

uint64_t CountLines(std::string_view text) {
  return static_cast<uint64_t>(
      std::max(std::ranges::count(text, '\n'), std::ranges::count(text, '\r')));
}

void AppendRecords(RecordSplitter& splitter, RecordChunk& chunk) {
  for (Record record{.file = chunk.file.get()}; splitter.Next(record.text, record.line);)
    chunk.records.push_back(record);
}

}  // namespace

TextReader::TextReader(const InputFile& file, const std::string& encoding, PipeWaiting waiting)
    : name_(file.name()), stored_size_(file.bytes), pauses_(waiting.pauses) {
  if (pauses_ != nullptr) pauses_->set_enabled(false);
  try {
    stream_ = OpenByteStream(file, encoding, waiting);
  } catch (const DamagedStream& damage) {
    throw BadFile(name_, 1, damage.what());
  }
  if (pauses_ != nullptr) pauses_->set_enabled(true);
}

TextReader::TextReader(const InputFile& file, std::shared_ptr<const FileLayout> layout,
                       TextRange range)
    : name_(file.name()),
      stored_size_(file.bytes),
      layout_(std::move(layout)),
      offset_(range.begin),
      end_(range.end),
      line_(0) {
  const bool may_be_mid_line = range.begin > layout_->first_byte;
  if (may_be_mid_line) --offset_;
  stream_ = OpenStoredBytes(file, offset_);
  if (may_be_mid_line) SkipToLineStart();
}

void TextReader::SkipToLineStart() {
  while (true) {
    const size_t size = Fill(pending_, 0, kOverhang);
    const size_t line_end = std::string_view(pending_.data(), size).find(layout_->dialect.line_end);
    const size_t skipped = line_end == std::string_view::npos ? size : line_end + 1;
    offset_ += skipped;
    pending_size_ = size - skipped;
    std::memmove(pending_.data(), pending_.data() + skipped, pending_size_);
    if (line_end != std::string_view::npos || is_end_) return;
  }
}

size_t TextReader::Fill(Buffer<char>& bytes, size_t size, size_t room) {
  if (pauses_ == nullptr) ThrowIfInterrupted();
  bytes.resize(std::max(room, size) + kernels::kScanPadding);
  try {
    while (size < room && !is_end_) {
      const size_t got = stream_->Read({bytes.data() + size, room - size});
      size += got;
      is_end_ = got == 0;
    }
  } catch (const PipePauses::Pause&) {
    // The text so far is all there is for now.
  } catch (const DamagedStream& damage) {
    throw BadFile(name_, line_ + CountLines({bytes.data(), size}), damage.what());
  }
  std::fill_n(bytes.data() + size, kernels::kScanPadding, '\0');
  return size;
}

FileStart TextReader::Head(size_t lines) {
  while (true) {
    std::string_view text(pending_.data(), pending_size_);
    const bool is_framed = StartsWithFrame(text);
    const bool is_enough = is_framed || CountLines(text) >= lines ||
                           text.size() >= kMaxRecordBytes ||
                           (text.size() >= 8 * kChunkBytes && CountLines(text) >= 8);
    if (is_end_ || is_enough || is_paused()) {
      const size_t mark = !is_framed && text.starts_with(kUtf8Mark) ? kUtf8Mark.size() : 0;
      return {.name = name_, .text = text.substr(mark), .offset = mark, .is_end = is_end_};
    }
    pending_size_ = Fill(pending_, pending_size_, std::max(kHeadBytes, 2 * pending_size_));
  }
}

std::shared_ptr<FileLayout> TextReader::Sniff(
    FunctionRef<std::shared_ptr<FileLayout>(const FileStart&)> sniff) {
  while (true) {
    std::shared_ptr<FileLayout> layout = sniff(Head());
    if (layout != nullptr || is_end_ || is_paused()) return layout;
    if (pending_size_ >= kMaxRecordBytes) {
      throw BadFile(name_, 1,
                    fmt::format("no record ends within the first {}, which is the limit",
                                FormatBytes(kMaxRecordBytes)));
    }
    pending_size_ = Fill(pending_, pending_size_, 2 * pending_size_);
  }
}

void TextReader::Start(std::shared_ptr<const FileLayout> layout) {
  layout_ = std::move(layout);
  offset_ = layout_->first_byte;
  line_ = layout_->first_line;
  if (pending_size_ < offset_) pending_size_ = Fill(pending_, pending_size_, offset_);
  if (pending_size_ < offset_) throw BadFile(name_, 1, "the file changed while it was being read");
  pending_size_ -= offset_;
  if (offset_ != 0) std::memmove(pending_.data(), pending_.data() + offset_, pending_size_);
}

void TextReader::Start(Dialect::Framing framing) {
  const FileStart start = Head();
  auto layout = std::make_shared<FileLayout>();
  layout->name = name_;
  layout->dialect = {.framing = framing, .separator = "\t", .line_end = start.line_end()};
  layout->first_byte = start.offset;
  Start(std::move(layout));
}

bool TextReader::Read(RecordChunk& chunk, bool must_cut) {
  chunk.records.clear();
  chunk.uncut = {};
  chunk.file = layout_;
  for (bool is_first = true; chunk.records.empty(); is_first = false) {
    if (offset_ >= end_ || (is_end_ && pending_size_ == 0) || (is_paused() && !is_first))
      return false;
    // A long record needs a larger chunk. A small file or range needs only a small one.
    const uint64_t rest =
        std::min(end_ - offset_, stored_size_ == 0 ? kChunkBytes : stored_size_ * 8);
    const size_t room = std::max(std::min<size_t>(rest + kOverhang, kChunkBytes),
                                 std::min(pending_size_ * 2, kMaxRecordBytes + kChunkBytes));
    chunk.bytes.clear();
    chunk.bytes.resize(std::max(room, pending_size_) + kernels::kScanPadding);
    std::copy_n(pending_.data(), pending_size_, chunk.bytes.data());
    const size_t size = Fill(chunk.bytes, pending_size_, is_paused() ? 0 : room);
    if (!must_cut && LeaveUncut({chunk.bytes.data(), size}, chunk)) break;
    Cut({chunk.bytes.data(), size}, chunk);
  }
  return true;
}

bool TextReader::LeaveUncut(std::string_view text, RecordChunk& chunk) {
  const Dialect& dialect = layout_->dialect;
  if (is_end_ || end_ != UINT64_MAX || dialect.framing != Dialect::kTable ||
      text.find('"') != text.npos)
    return false;
  // The last line with anything on it stays behind: it may be unfinished, or a row of totals.
  const size_t last = text.find_last_not_of(dialect.separator + " \t\r\n");
  const size_t line_end = text.rfind(dialect.line_end, last);
  if (line_end == text.npos) return false;
  chunk.uncut = text.substr(0, line_end + 1);
  chunk.uncut_line = line_;
  line_ += kernels::CountByte(chunk.uncut, dialect.line_end);
  Advance(text, chunk.uncut.size(), chunk);
  return true;
}

void CutRecords(RecordChunk& chunk) {
  if (chunk.uncut.empty()) return;
  RecordSplitter splitter(std::exchange(chunk.uncut, {}), chunk.file->dialect, chunk.uncut_line,
                          /*is_end=*/false);
  AppendRecords(splitter, chunk);
}

void TextReader::Cut(std::string_view text, RecordChunk& chunk) {
  const Dialect& dialect = layout_->dialect;
  RecordSplitter splitter(text, dialect, line_, is_end_);
  splitter.StopAt(end_ - offset_);
  try {
    AppendRecords(splitter, chunk);
  } catch (const DamagedStream& damage) {
    throw BadFile(name_, splitter.line(), damage.what());
  }
  size_t used = text.size() - splitter.rest().size();
  line_ = splitter.line();
  if (offset_ + used < end_ && splitter.rest().size() > (is_end_ ? 0 : kMaxRecordBytes)) {
    throw BadFile(name_, line_,
                  is_end_ && dialect.framing == Dialect::kFrames ? "the TFRecord file is truncated"
                  : splitter.in_quotes()
                      ? "a quote opens here and is never closed. If it is text, give --quote none"
                      : fmt::format("the line is longer than {}, which is the limit",
                                    FormatBytes(kMaxRecordBytes)));
  }

  // A row of totals is known by being the last, so it waits until more has been read.
  if (layout_->may_end_in_totals && !chunk.records.empty()) {
    const Record last = chunk.records.back();
    const auto start = static_cast<size_t>(last.text.data() - text.data());
    if (text.find_first_not_of(dialect.separator + " \t\r\n", start + last.text.size()) ==
            text.npos &&
        LooksLikeTotals(last.text, dialect)) {
      chunk.records.pop_back();
      if (is_end_) {
        log::InfoOnce(name_ + ": passing over the row of totals at its end");
      } else {
        used = start;
        line_ = last.line;
      }
    }
  }
  Advance(text, used, chunk);
}

void TextReader::Advance(std::string_view text, size_t used, RecordChunk& chunk) {
  chunk.offset = std::exchange(offset_, offset_ + used);
  pending_size_ = text.size() - used;
  pending_.resize(std::max(pending_.size(), pending_size_));
  text.copy(pending_.data(), pending_size_, used);
}

bool TextReader::Next(Record& record) {
  if (next_in_chunk_ == own_chunk_.records.size()) {
    next_in_chunk_ = 0;
    if (!Next(own_chunk_)) return false;
  }
  record = own_chunk_.records[next_in_chunk_++];
  return true;
}

void TextReader::ForEachLine(Dialect::Framing framing, FunctionRef<bool(const Record&)> goes_on) {
  Start(framing);
  for (Record record; Next(record);) {
    RequireText(record);
    if (!goes_on(record)) return;
  }
}

std::string TextReader::ReadAll(size_t limit) {
  while (!is_end_ && pending_size_ <= limit)
    pending_size_ = Fill(pending_, pending_size_, std::max(kHeadBytes, pending_size_ * 5 / 4));
  if (pending_size_ > limit)
    throw InputError("{}: it is larger than {}, which is the limit", name_, FormatBytes(limit));
  std::string all(Head().text);
  pending_ = {};
  pending_size_ = 0;
  if (IsUtf8(all)) return all;
  uint64_t line = 1;
  for (const std::string_view text : Split(all, '\n')) {
    if (!IsUtf8(text)) break;
    ++line;
  }
  throw BadFile(name_, line, std::string(kNotUtf8));
}

double TextReader::progress() const {
  return static_cast<double>(stream_->stored_bytes()) /
         static_cast<double>(std::max<uint64_t>(stored_size_, 1));
}

void DropUnreadCells(Record& record, Buffer<char>& bytes) {
  constexpr size_t kLongRecord = 1 << 10;
  if (record.text.size() < kLongRecord) return;
  const FileLayout& file = *record.file;
  if (file.format != Format::kDelimited || file.wanted.empty() || file.dialect.separator == " ")
    return;
  char* const text = bytes.data() + (record.text.data() - bytes.data());
  record.text = {text, DropCells({text, record.text.size()}, file.dialect, file.wanted)};
}

}  // namespace rowmill::data
