// Reads a table's rows in two stages, so that threads can share the first.

#pragma once

#include <cstddef>
#include <memory>

#include "base/function_ref.h"
#include "base/thread_pool.h"
#include "data/source/table_reader.h"

namespace rowmill::data {

// Holds what has been made of the rows of one chunk of a file. The cells stay valid until Clear.
class RowStage {
 public:
  virtual ~RowStage() = default;

  virtual void Clear() = 0;
  // Adds a row, or throws a BadValue and adds none. Several stages do this at once.
  virtual void Parse(TableReader::Cells cells) = 0;

  // These calls come one at a time, in the order of the file.

  // May use some of the first rows together, if none of them can be bad. Returns how many.
  virtual size_t UseFirstRows() { return 0; }
  // For each of the other rows that Parse has added, counted from 0. It may throw a BadValue too.
  virtual void Use(size_t row) = 0;
};

// As TableReader::ForEachRow. Some chunks are read, and others parsed, while earlier ones are used.
// Faults are reported in the order of the file, whatever the number of threads.
void ForEachRowInStages(const TableReader& table, ThreadPool& pool,
                        FunctionRef<std::unique_ptr<RowStage>()> make_stage,
                        FunctionRef<void()> skipped);

}  // namespace rowmill::data
