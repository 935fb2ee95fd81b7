#include "data/dataset/piece.h"

#include <algorithm>
#include <span>
#include <unordered_set>
#include <utility>

#include "base/bytes.h"
#include "base/function_ref.h"
#include "data/formats/keyed_record.h"
#include "data/source/record_reader.h"
#include "kernels/scan.h"

namespace rowmill::data {
namespace {

// In scratch, each record follows its size and the lines since the start of its block.
struct SpooledHeader {
  uint32_t bytes;
  uint32_t line;
};

// Lists the records that are the first to have a key, or to have several values under it.
class KeyLister {
 public:
  void Add(const Record& record, uint64_t number, std::vector<PieceIndex::NewKey>& out) {
    if (seen_.size() > 2 * kMaxColumns) return;        // So many are refused.
    if (!parsed_.ParseIfGood(record, arena_)) return;  // It is reported when it is trained on.
    for (size_t i = 0; i < parsed_.size(); ++i) {
      const bool is_several = parsed_[i].is_array || parsed_.ItemsOf(i).size() > 1 ||
                              (i != 0 && parsed_[i].name == parsed_[i - 1].name);
      const uint64_t hash = HashText(parsed_[i].name) + (is_several ? 1 : 0);
      // Most records have the keys of the one before, in the same places.
      if (i == last_.size()) last_.emplace_back();
      if (std::exchange(last_[i], hash) != hash && seen_.insert(hash).second)
        out.push_back({.hash = hash, .record = number});
    }
  }

 private:
  KeyedRecord parsed_;
  TextArena arena_;
  std::vector<uint64_t> last_;
  std::unordered_set<uint64_t> seen_;
};

class PieceScanner {
 public:
  PieceScanner(const OpenedFile& file, const ScanOptions& options, ScratchFile& scratch,
               PieceIndex& index)
      : is_sought_(file.is_sought()), options_(options), scratch_(scratch), index_(index) {}

  void Scan(FileReader& reader, uint64_t first_line) {
    for (RecordChunk chunk; reader.Next(chunk);) {
      for (Record& record : chunk.records) {
        const uint64_t offset = chunk.offset + (record.text.data() - chunk.bytes.data());
        const uint64_t end = offset + record.text.size();
        record.line -= first_line;
        DropUnreadCells(record, chunk.bytes);
        if (is_sought_) {
          Mark(record, offset, end);
        } else if (index_.records >= options_.kept.begin && index_.records < options_.kept.end) {
          Spool(record);
        }
        if (options_.lists_keys) keys_.Add(record, index_.records, index_.new_keys);
        const uint64_t hash = HashRecord(record.text);
        index_.hash.Add(hash);
        if (hash % PieceIndex::kSampledOneIn == 0) index_.sampled_hashes.push_back(hash);
        ++index_.records;
      }
    }
    Flush();
    const RecordRange kept = is_sought_ ? RecordRange{0, index_.records} : options_.kept;
    index_.held = {std::min(kept.begin, index_.records), std::min(kept.end, index_.records)};
    index_.blocks.push_back({.first_record = index_.held.end, .hash_before = index_.hash});
  }

 private:
  static constexpr size_t kWriteBytes = 256 << 10;

  RecordBlock& BlockFor(const Record& record, uint64_t offset) {
    std::vector<RecordBlock>& blocks = index_.blocks;
    if (blocks.size() == first_unwritten_ || blocks.back().bytes >= options_.block_bytes) {
      blocks.push_back({.offset = offset,
                        .first_record = index_.records,
                        .first_line = record.line,
                        .hash_before = index_.hash});
    }
    return blocks.back();
  }

  void Mark(const Record& record, uint64_t offset, uint64_t end) {
    RecordBlock& block = BlockFor(record, offset);
    block.bytes = end - block.offset;
  }

  void Spool(const Record& record) {
    if (unwritten_.size() >= kWriteBytes && index_.blocks.back().bytes >= options_.block_bytes)
      Flush();
    RecordBlock& block = BlockFor(record, unwritten_.size());
    AppendValue(SpooledHeader{.bytes = static_cast<uint32_t>(record.text.size()),
                              .line = static_cast<uint32_t>(record.line - block.first_line)},
                unwritten_);
    unwritten_ += record.text;
    block.bytes = unwritten_.size() - block.offset;
  }

  void Flush() {
    if (unwritten_.empty()) return;
    const uint64_t offset = scratch_.Append(unwritten_);
    unwritten_.clear();
    for (; first_unwritten_ < index_.blocks.size(); ++first_unwritten_)
      index_.blocks[first_unwritten_].offset += offset;
  }

  const bool is_sought_;
  const ScanOptions& options_;
  ScratchFile& scratch_;
  PieceIndex& index_;
  KeyLister keys_;
  std::string unwritten_;
  size_t first_unwritten_ = 0;  // The first block whose offset is still within unwritten_.
};

void ReadSpooled(std::span<const RecordBlock> blocks, const ScratchFile& scratch,
                 FunctionRef<char*(size_t bytes)> room_for,
                 FunctionRef<void(std::string_view text, uint64_t line)> visit) {
  while (!blocks.empty()) {
    // Other threads' blocks may lie between them.
    size_t count = 1;
    while (count < blocks.size() &&
           blocks[count].offset == blocks[count - 1].offset + blocks[count - 1].bytes) {
      ++count;
    }
    const size_t size = blocks[count - 1].offset + blocks[count - 1].bytes - blocks[0].offset;
    char* const text = room_for(size);
    scratch.Read(blocks[0].offset, {text, size});
    for (const RecordBlock& block : blocks.first(count)) {
      for (ByteReader bytes({text + (block.offset - blocks[0].offset), block.bytes});
           !bytes.done();) {
        const auto header = bytes.Value<SpooledHeader>();
        visit(bytes.Take(header.bytes), block.first_line + header.line);
      }
    }
    blocks = blocks.subspan(count);
  }
}

}  // namespace

void RecordsHash::Join(RecordsHash next, uint64_t its_records) {
  for (uint64_t factor = kFactor; its_records != 0; its_records /= 2, factor *= factor) {
    if (its_records % 2 != 0) value *= factor;
  }
  value += next.value;
}

PieceIndex ScanPiece(const OpenedFile& file, const Piece& piece, const ScanOptions& options,
                     ScratchFile& scratch) {
  PieceIndex index;
  PieceScanner scanner(file, options, scratch, index);
  // The reader's number for the piece's first line.
  const uint64_t first_line = file.has_ranges ? 0 : file.layout->first_line;
  try {
    if (file.table != nullptr) {
      ColumnarReader reader(file.table, piece.group, piece.group + 1);
      scanner.Scan(reader, first_line);
      index.lines = index.records;
    } else if (file.has_ranges) {
      TextReader reader(file.input, file.layout, piece.range);
      index.bounds.begin = reader.offset();
      scanner.Scan(reader, first_line);
      index.bounds.end = reader.offset();
      index.lines = reader.line();
    } else {
      TextReader reader(file.input, options.encoding);
      reader.Start(file.layout);
      scanner.Scan(reader, first_line);
    }
  } catch (const BadFile& fault) {
    index.fault = fault.cause;
    index.fault_line = fault.line - std::min(first_line, fault.line);
  } catch (const Interrupted&) {
    throw;
  } catch (const Error& fault) {
    index.fault = fault.what();
    index.is_input_fault = dynamic_cast<const InputError*>(&fault) != nullptr;
  }
  return index;
}

void ReadPiece(const OpenedFile& file, const Piece& piece, RecordRange range,
               const ScratchFile& scratch, ReadRecords& out) {
  const std::vector<RecordBlock>& all = piece.index.blocks;
  ROWMILL_CHECK(piece.index.held.begin <= range.begin && range.end <= piece.index.held.end);
  const auto first = std::ranges::upper_bound(all, range.begin, {}, &RecordBlock::first_record) - 1;
  auto end = first;
  while (end->first_record < range.end) ++end;

  // The blocks are read straight into `out`, unless much of them would be of no use there.
  const bool is_in_place = file.layout->wanted.empty() &&
                           end->first_record - first->first_record <= range.size() * 5 / 4;
  thread_local Buffer<char> buffer;
  const auto room_for = [&](size_t bytes) {
    if (is_in_place) return out.text.Allocate(bytes);
    buffer.resize(std::max(buffer.size(), bytes + kernels::kScanPadding));
    return buffer.data();
  };
  uint64_t number = first->first_record;
  const auto take = [&](std::string_view text, uint64_t line) {
    if (number >= range.begin && number < range.end) {
      if (!is_in_place) text = out.text.Copy(text);
      // Copied whole, the record would pass through the stack and stall.
      Record& record = out.records.emplace_back();
      record.text = {text.data(), text.size()};
      record.file = file.layout.get();
      record.line = piece.lines_before + line;
      record.number = piece.first_record + number;
    }
    ++number;
  };
  if (!file.is_sought()) return ReadSpooled({first, end}, scratch, room_for, take);

  const size_t size = end[-1].offset + end[-1].bytes - first->offset;
  char* const text = room_for(size);
  const std::shared_ptr<const io::ReadableFile> stored =
      file.handle ? file.handle : file.input.Open();
  try {
    stored->Read(first->offset, size, text);
  } catch (const InputError&) {
    RefuseChangedFile(file);  // It ends early.
  }
  RecordsHash hash = first->hash_before;
  try {
    RecordSplitter splitter({text, size}, file.layout->dialect, first->first_line, true);
    for (Record record{.file = file.layout.get()}; splitter.Next(record.text, record.line);) {
      if (!is_in_place) DropUnreadCells(record, buffer);
      hash.Add(HashRecord(record.text));
      take(record.text, record.line);
    }
  } catch (const DamagedStream&) {
    RefuseChangedFile(file);
  }
  if (number != end->first_record || hash != end->hash_before) RefuseChangedFile(file);
}

void RefuseChangedFile(const OpenedFile& file) {
  throw InputChanged(
      "{}: the file is not as it was when the run began. It has been changed since, or the workers "
      "have different copies of it",
      file.input.name());
}

}  // namespace rowmill::data
