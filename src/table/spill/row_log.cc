#include "table/spill/row_log.h"

#include <algorithm>
#include <string>

#include "base/bytes.h"
#include "base/error.h"

namespace rowmill::table {

void RowLog::Append(const RowBlock& block, size_t first, size_t end) {
  thread_local std::string records;
  records.clear();
  for (size_t i = first; i < end; ++i) {
    const std::string_view name = block.name(i);
    AppendValue(Header{.key = block.keys()[i],
                       .changed_in = block.changed_in(i),
                       .name_bytes = static_cast<uint32_t>(name.size())},
                records);
    records.append(reinterpret_cast<const char*>(block.words()[i]), stride_ * sizeof(float));
    records += name;
    longest_name_ = std::max(longest_name_, name.size());
    Prefetch(block.keys()[i]);
  }
  uint64_t offset = log_.size();
  ROWMILL_CHECK(offset + records.size() <= UINT32_MAX && rows_ + end - first <= capacity());
  log_.Append(records);
  for (size_t i = first; i < end; ++i) {
    index_.Insert(Mix(block.keys()[i]), static_cast<uint32_t>(offset));
    const size_t bytes = BytesOf(block.name(i).size());
    offset += bytes;
    live_bytes_ += bytes;
    ++rows_;
  }
}

void RowLog::Unpack(const char* record, RowBlock& out) const {
  const auto header = LoadBytes<Header>(record);
  out.Add(header.key, record + sizeof header, {record + BytesOf(0), header.name_bytes},
          header.changed_in);
}

std::optional<uint32_t> RowLog::Read(Key key, RowBlock& out) const {
  thread_local Buffer<char> record;
  uint32_t found = 0;
  const auto has_key = [&](uint32_t offset) {
    record.resize(std::min(BytesOf(longest_name_), log_.size() - offset));
    log_.Read(found = offset, record);
    return LoadBytes<Header>(record.data()).key == key;
  };
  if (!index_.Find(Mix(key), has_key)) return std::nullopt;
  Unpack(record.data(), out);
  return found;
}

void RowLog::Take(Key key, RowBlock& out) {
  const std::optional<uint32_t> offset = Read(key, out);
  if (!offset) return;
  index_.Erase(Mix(key), *offset);
  live_bytes_ -= BytesOf(out.name(out.size() - 1).size());
  --rows_;
}

void RowLog::Scan(BlockVisitor visit) const {
  if (rows_ == 0) return;
  const LogIndex index = index_;  // The index may be on disk, and this is not.
  const size_t longest = BytesOf(longest_name_);
  Buffer<char> piece;
  RowBlock block(stride_);
  for (uint64_t start = 0; start < log_.size();) {
    constexpr size_t kPieceBytes = 128 << 10;
    piece.resize(std::min(kPieceBytes + longest, log_.size() - start));
    log_.Read(start, piece);
    // Every record that starts within the first kPieceBytes is whole.
    const size_t end = std::min(kPieceBytes, piece.size());
    for (size_t at = 0; at < end; at += BytesOf(LoadBytes<Header>(&piece[at]).name_bytes))
      index.Prefetch(Mix(LoadBytes<Header>(&piece[at]).key));
    size_t at = 0;
    while (at < end) {
      const auto header = LoadBytes<Header>(&piece[at]);
      if (index.Find(Mix(header.key), [&](uint32_t offset) { return offset == start + at; }))
        Unpack(&piece[at], block);
      at += BytesOf(header.name_bytes);
    }
    start += at;
    if (block.size() != 0) visit(block);
    block.Clear();
  }
}

}  // namespace rowmill::table
