// Encodes records as a batch.
#pragma once

#include <array>
#include <cstddef>
#include <optional>
#include <span>
#include <vector>

#include "data/batch/batch.h"
#include "data/batch/count_keys.h"
#include "data/cells/cells.h"
#include "data/cells/spellings.h"
#include "data/schema/schema.h"
#include "data/source/record.h"

namespace rowmill::data {

// Turns records into a batch's labels, numbers and ids, a column at a time. Thread-safe.
class Encoder {
 public:
  Encoder(Schema schema, bool with_labels);

  const ColumnNames& columns() const { return names_; }

  // Throws a BadRecord for some bad record, not always the first.
  void Encode(std::span<const Record> records, Batch& batch) const;
  // Leaves bad records out, and moves the batch's lane_starts to match. The gap stays within its
  // lane, so no other process needs to know of it.
  void EncodeSkippingBad(std::span<const Record> records, Batch& batch) const;

  // One of those two, for some of a window's records. It throws the fault that comes first in the
  // input, of those in the window.
  void EncodeFromWindow(std::span<const Record> records,
                        std::span<const std::span<const Record>> window, bool skips_bad,
                        Batch& batch) const;

  // The key of one value of a column with ids or numbers. Nothing if it should be a number and is
  // not. Eight bytes must be readable.
  static std::optional<table::Key> KeyOf(const Column& column, std::string_view cell);

  // Throws an InputError if the file lacks a column that is needed.
  void RequireColumns(const FileLayout& file) const;

 private:
  struct Scratch;
  struct Number {
    table::Key key = 0;
    float value = 0;
  };
  // A column with numbers. Most counts are small, so their encodings are looked up.
  struct NumberColumn {
    static constexpr uint32_t kSmall = 255;

    size_t field = 0;
    std::array<Number, kSmall + 1> small;  // The last entry is for an empty cell.
  };

  void EncodeLabels(const Target& target, std::span<const Record> records, const Cells& cells,
                    Matrix labels) const;
  void EncodeWeights(size_t column, std::span<const Record> records, const Cells& cells,
                     Buffer<float>& weights) const;
  void EncodeNumbers(size_t index, std::span<const Record> records, Scratch& scratch,
                     Batch& batch) const;
  // Calls take(row, seconds or kNoTime) for each cell of a column.
  void ReadTimes(size_t column, std::span<const Record> records, const Cells& cells,
                 FunctionRef<void(size_t row, int64_t seconds)> take) const;
  void EncodeTimeParts(size_t column, std::span<const Record> records, Scratch& scratch,
                       Batch& batch) const;
  // Nothing if the cell is neither a finite number nor missing.
  static std::optional<Number> EncodeNumber(const Column& column, std::string_view cell);
  void EncodeIds(size_t table, std::span<const Record> records, Scratch& scratch,
                 Batch& batch) const;
  void EncodeFactors(size_t column, std::span<const Record> records, const Cells& cells,
                     Buffer<float>& factors) const;

  Schema schema_;
  bool with_labels_;
  ColumnNames names_;
  ColumnMap map_;
  CountKeys count_keys_;
  std::optional<size_t> weight_column_;
  std::vector<Schema::Field> fields_;
  std::vector<std::vector<size_t>> fields_of_table_;
  std::vector<ColumnRun> word_columns_;  // The features that have single values.
  std::vector<NumberColumn> number_columns_;
  std::vector<size_t> time_columns_;
};

}  // namespace rowmill::data
