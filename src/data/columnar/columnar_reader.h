// The one reader of Parquet files and data frames.

#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <vector>

#include "data/columnar/row_packer.h"
#include "data/source/file_layout.h"
#include "data/source/input_files.h"
#include "io/arrow_library.h"

namespace rowmill::data {

// A columnar file, and which of its columns are to be read.
struct ColumnarTable {
  // Nothing unless the file is Parquet or a frame.
  static std::shared_ptr<ColumnarTable> Open(const InputFile& input, const Reading& reading);

  std::shared_ptr<io::ColumnarFile> file;
  std::shared_ptr<FileLayout> layout;
  std::vector<PackedColumn> columns;
  std::vector<bool> wanted_fields;
  std::vector<uint64_t> group_sizes;
};

// A record's line is its row, counted from 1 at the first of the groups.
class ColumnarReader final : public FileReader {
 public:
  ColumnarReader(std::shared_ptr<const ColumnarTable> table, size_t first_group, size_t end_group);
  explicit ColumnarReader(const std::shared_ptr<const ColumnarTable>& table)
      : ColumnarReader(table, 0, table->group_sizes.size()) {}

  bool Next(RecordChunk& chunk) override;
  double progress() const override;

 private:
  // False after the last group. It may leave batch_ null, between two groups.
  bool NextBatch();
  void StartGroup(size_t group);

  std::shared_ptr<const ColumnarTable> table_;
  size_t next_group_;
  size_t end_group_;
  uint64_t all_rows_ = 0;
  std::optional<ArrowOwner<ArrowArrayStream>> stream_;
  std::optional<RowPacker> packer_;
  std::optional<ArrowOwner<ArrowArray>> streamed_batch_;
  const ArrowArray* batch_ = nullptr;  // That one, or one that the file keeps.
  int64_t next_in_batch_ = 0;
  uint64_t rows_read_ = 0;
  size_t chunk_rows_ = 16;
};

// Throws an InputError that names `source`, unless a call on the stream has returned 0.
void CheckStream(ArrowArrayStream& stream, int status, const std::string& source);

}  // namespace rowmill::data
