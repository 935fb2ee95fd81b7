// Carries columns past the model, to appear beside its predictions.
#pragma once

#include <span>
#include <string>
#include <vector>

#include "data/formats/keyed_record.h"
#include "data/schema/column_names.h"
#include "data/source/record.h"

namespace rowmill::data {

// Reads columns that go along with the examples and not into the model, such as the id that
// `predict` prints. They need not be columns that the model knows.
class PassThroughColumns {
 public:
  // A name is looked for in each file's own columns, and then in the `known` ones.
  PassThroughColumns(std::span<const std::string> names, const ColumnNames& known)
      : names_(names), known_(known) {}

  // The record's values, escaped and separated by tabs. Throws an InputError if its file lacks one
  // of the columns.
  std::string Of(const Record& record);

 private:
  void FindPlaces(const FileLayout& file);
  std::string KeyedValue(const std::string& name) const;

  std::span<const std::string> names_;
  const ColumnNames& known_;
  const FileLayout* file_ = nullptr;
  std::vector<size_t> places_;
  KeyedRecord keyed_;
  TextArena arena_;
};

}  // namespace rowmill::data
