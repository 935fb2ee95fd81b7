// A piece is the part of a file that one thread indexes: a range of plain text, a Parquet row
// group, or all of a file that can be read only from its start.

#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "base/hash.h"
#include "data/columnar/columnar_reader.h"
#include "data/dataset/record_range.h"
#include "data/dataset/scratch_file.h"
#include "data/text/text_reader.h"

namespace rowmill::data {

// A file whose layout is known.
struct OpenedFile {
  InputFile input;
  std::shared_ptr<FileLayout> layout;
  std::shared_ptr<const ColumnarTable> table;  // Null for text.
  // Whether a line can be found from any offset, as in text that is not compressed.
  bool has_ranges = false;
  // Null where an input has too many files to keep them all open.
  std::shared_ptr<const io::ReadableFile> handle;

  // Whether records are read where they lie. Those of other files are copied to scratch.
  bool is_sought() const { return has_ranges && !io::IsUrl(input.path); }
};

// XXH3 sets up its vector loop from 241 bytes on, which doubles the time for a usual line.
inline uint64_t HashRecord(std::string_view record) {
  constexpr size_t kPart = 128;
  if (record.size() > 8 * kPart) return HashText(record);
  uint64_t hash = 0;
  for (; record.size() > kPart; record.remove_prefix(kPart))
    hash = Mix(hash + HashText(record.substr(0, kPart)));
  return hash + HashText(record);
}

// A hash of records in their order, to which those of the next piece can be joined. It is the same
// however they were compressed, and whatever their line ends were.
struct RecordsHash {
  static constexpr uint64_t kFactor = 0x9e3779b97f4a7c15;

  void Add(uint64_t of_record) { value = value * kFactor + of_record; }
  void Join(RecordsHash next, uint64_t its_records);
  bool operator==(const RecordsHash&) const = default;

  uint64_t value = 0;
};

// Records that follow each other, and are read together: about 2 KiB of them, or more in a large
// input.
struct RecordBlock {
  uint64_t offset = 0;  // In the file, or else in scratch.
  uint64_t bytes = 0;
  // Within the piece.
  uint64_t first_record = 0;
  uint64_t first_line = 0;
  RecordsHash hash_before;
};

// What a scan has found. Workers send it to each other.
struct PieceIndex {
  // A key of a keyed format, and the first record that has it.
  struct NewKey {
    uint64_t hash = 0;
    uint64_t record = 0;
  };

  static constexpr uint64_t kSampledOneIn = 512;

  uint64_t records = 0;
  uint64_t lines = 0;
  RecordsHash hash;
  // Of some records, chosen by their hashes, so that all copies of one are chosen with it.
  std::vector<uint64_t> sampled_hashes;
  // Of a range of text: its first line, and the line after its last.
  TextRange bounds;
  // Ends with one that has no records. They cover `held`, and may have gaps between them.
  std::vector<RecordBlock> blocks;
  RecordRange held;
  std::vector<NewKey> new_keys;
  // A fault counts only once it is known that the piece started at a record. Then it is thrown.
  std::string fault;
  std::optional<uint64_t> fault_line;  // Within the piece. Without it, `fault` names the file.
  bool is_input_fault = true;
};

struct Piece {
  size_t file = 0;
  TextRange range;   // Of text that has_ranges.
  size_t group = 0;  // Of a columnar file.
  PieceIndex index;
  // Once all pieces are indexed: within the input, and within the file.
  uint64_t first_record = 0;
  uint64_t lines_before = 0;
};

struct ScanOptions {
  std::string encoding;
  size_t block_bytes = 0;
  bool lists_keys = false;
  // Those to copy to scratch, unless the file is_sought.
  RecordRange kept;
};

// Finds where a piece's records start, and hashes them. It cuts no cells, unless it lists keys.
PieceIndex ScanPiece(const OpenedFile& file, const Piece& piece, const ScanOptions& options,
                     ScratchFile& scratch);

// Records with their text. Their files' layouts are the dataset's.
struct ReadRecords {
  void Clear() {
    records.clear();
    text.Clear();
  }

  std::vector<Record> records;
  TextArena text;
};

// Appends some of a piece's records, counted within it. They must be held. Throws an InputChanged
// if a file is not as it was when it was indexed.
void ReadPiece(const OpenedFile& file, const Piece& piece, RecordRange range,
               const ScratchFile& scratch, ReadRecords& out);

[[noreturn]] void RefuseChangedFile(const OpenedFile& file);

}  // namespace rowmill::data
