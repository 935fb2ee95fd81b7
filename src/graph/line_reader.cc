#include "graph/line_reader.h"

#include <algorithm>
#include <cstring>

#include "base/interrupt.h"
#include "base/text.h"
#include "kernels/scan.h"

namespace rowmill {
namespace {

constexpr size_t kChunkBytes = 256 << 10;
constexpr ptrdiff_t kHeadLines = 1100;
constexpr std::string_view kByteOrderMark = "\xef\xbb\xbf";

}  // namespace

LineReader::LineReader(const InputFile& file) : name_(file.name()) {
  try {
    stream_ = OpenByteStream(file, abandoned_);
  } catch (const DamagedStream& damage) {
    throw InputError("{}:1: {}", name_, damage.what());
  }
  Fill({}, kChunkBytes, 1);
  if (text_.starts_with(kByteOrderMark)) text_.remove_prefix(kByteOrderMark.size());
  // A JSON document may be one endless line, and its first character says enough.
  while (!is_end_ && text_.size() < kMaxRecordBytes && !text_.starts_with('{') &&
         std::max(std::ranges::count(text_, '\n'), std::ranges::count(text_, '\r')) < kHeadLines) {
    Fill(text_, text_.size() * 2, 1);
  }
  if (text_.find('\n') == text_.npos && text_.find('\r') != text_.npos) line_end_ = '\r';
}

void LineReader::Fill(std::string_view rest, size_t room, uint64_t line) {
  ThrowIfInterrupted();
  size_t size = rest.size();
  if (size != 0) std::memmove(buffer_.data(), rest.data(), size);
  buffer_.resize(std::max(buffer_.size(), room + kernels::kScanPadding));
  const auto line_at = [&](size_t at) {
    return line + static_cast<uint64_t>(std::count(buffer_.data(), &buffer_[at], '\n'));
  };
  try {
    while (size < room && !is_end_) {
      const size_t got = stream_->Read({&buffer_[size], room - size});
      size += got;
      is_end_ = got == 0;
    }
  } catch (const DamagedStream& damage) {
    throw InputError("{}:{}: {}", name_, line_at(size), damage.what());
  }
  std::fill_n(&buffer_[size], kernels::kScanPadding, '\0');
  text_ = {buffer_.data(), size};
  if (const size_t zero = text_.find('\0'); zero != text_.npos)
    throw InputError("{}:{}: this is not a text file: it holds a zero byte", name_, line_at(zero));
  char all = 0;
  for (const char c : text_) all = static_cast<char>(all | c);
  is_ascii_ = (all & 0x80) == 0;
}

void LineReader::Start(Dialect dialect) {
  dialect_ = dialect;
  dialect_.line_end = line_end_;
  splitter_.emplace(text_, dialect_, 1, is_end_);
}

bool LineReader::Next(std::string_view& record) {
  ROWMILL_CHECK(splitter_.has_value());
  while (!splitter_->Next(record, line_)) {
    const std::string_view rest = splitter_->rest();
    const uint64_t line = splitter_->line();
    if (rest.size() > (is_end_ ? 0 : kMaxRecordBytes)) {
      if (splitter_->in_quotes())
        throw InputError("{}:{}: a quote opens here and is never closed", name_, line);
      ThrowTooLong(line);
    }
    if (is_end_) return false;
    Fill(rest, std::max(kChunkBytes, rest.size() * 2), line);
    splitter_.emplace(text_, dialect_, line, is_end_);
  }
  if (is_ascii_) return true;
  converted_ = ToUtf8(record);
  converted_.append(kernels::kScanPadding, '\0');
  record = {converted_.data(), converted_.size() - kernels::kScanPadding};
  return true;
}

void LineReader::ForEachPlainLine(FunctionRef<bool(std::string_view)> goes_on) {
  for (std::string_view rest = text_; !rest.empty() || !is_end_;) {
    const size_t end = rest.find(line_end_);
    if (end == rest.npos && !is_end_) {
      if (rest.size() > kMaxRecordBytes) ThrowTooLong(line_ + 1);
      Fill(rest, std::max(kChunkBytes, rest.size() * 2), line_ + 1);
      rest = text_;
      continue;
    }
    std::string_view line = rest.substr(0, end);
    rest.remove_prefix(std::min(line.size() + 1, rest.size()));
    ++line_;
    if (line.ends_with('\r')) line.remove_suffix(1);
    if (!Trim(line).empty() && !goes_on(is_ascii_ ? line : converted_ = ToUtf8(line))) return;
  }
}

void LineReader::ThrowTooLong(uint64_t line) const {
  throw InputError("{}:{}: the line is longer than {}, which is the limit", name_, line,
                   FormatBytes(kMaxRecordBytes));
}

std::string LineReader::ReadAll(size_t limit) {
  std::string all(text_);
  bool is_ascii = is_ascii_;
  for (auto line = static_cast<uint64_t>(std::ranges::count(text_, '\n')) + 1; !is_end_;) {
    Fill({}, kChunkBytes, line);
    line += static_cast<uint64_t>(std::ranges::count(text_, '\n'));
    all += text_;
    is_ascii = is_ascii && is_ascii_;
    if (all.size() > limit)
      throw InputError("{}: the document is larger than {}, which is the limit", name_,
                       FormatBytes(limit));
  }
  return is_ascii ? all : ToUtf8(all);
}

}  // namespace rowmill
