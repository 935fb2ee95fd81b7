// The part of a whole ONNX model that leads from raw columns to the inputs of the layers.
#pragma once

#include <map>
#include <string>
#include <vector>

#include "checkpoint/manifest.h"
#include "checkpoint/snapshot_reader.h"
#include "export/onnx_graph.h"

namespace rowmill::exports::onnx {

class ColumnInputs {
 public:
  // Adds the graph's inputs and the sparse tables. Throws an InputError if the model does not fit.
  ColumnInputs(const checkpoint::Manifest& model, const checkpoint::SnapshotReader& reader,
               Graph& graph);

  // One that the model's nn::Program asks for.
  Value LayerInput(const std::string& name);

 private:
  // A sparse table's rows are numbered as they were read. One more, of zeros, is for unknown ids.
  struct Rows {
    Integers keys;
    std::vector<std::string> names;
    Value weights;
    Value key_of_row;

    int64_t unknown() const { return static_cast<int64_t>(keys.size()); }
  };
  // For a list, these have a column for each item.
  struct Field {
    Value keys;
    Value rows;
    Value is_item;  // 1, or 0 for padding. Empty unless it is a list.
    Value factors;
    Value ids;  // A history's, as text.
  };

  void RequireExportable() const;
  Rows ReadTable(const checkpoint::SnapshotReader& reader, size_t table);
  Field FieldOf(size_t column, const Rows& rows);
  Field IdField(size_t column, const Rows& rows);
  void AddFactors(const data::Column& list, Field& field);

  // Some columns of the rows of a field's ids, or of their squares, pooled.
  Value Pooled(size_t field, size_t first, size_t width, bool squares = false);
  Value Padded(const Value& vectors, size_t width) const;
  Value Numbers();
  Value HistoryInput(std::string_view kind, size_t field);

  const checkpoint::Manifest& model_;
  const data::Schema& schema_;
  const nn::Architecture& architecture_;
  Graph& graph_;
  std::vector<Rows> tables_;
  std::vector<Field> fields_;
  std::map<size_t, Value> values_;  // By column: its clean numbers, or its seconds.
};

}  // namespace rowmill::exports::onnx
