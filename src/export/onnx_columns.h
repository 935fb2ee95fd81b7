// The part of a whole ONNX model that leads from raw columns to the inputs of the layers.
#pragma once

#include <map>
#include <string>
#include <vector>

#include "checkpoint/manifest.h"
#include "checkpoint/snapshot_reader.h"
#include "export/onnx_graph.h"

namespace rowmill::exports {

class OnnxColumns {
 public:
  using Name = OnnxGraph::Name;

  // Adds the graph's inputs and the sparse tables. Throws an InputError if the model does not fit.
  OnnxColumns(const checkpoint::Manifest& model, const checkpoint::SnapshotReader& reader,
              OnnxGraph& graph);

  // One that the model's nn::Program asks for.
  Name LayerInput(const std::string& name);

 private:
  // A sparse table's rows are numbered as they were read. One more, of zeros, is for unknown ids.
  struct Rows {
    std::vector<int64_t> keys;
    std::vector<std::string> names;
    Name weights;
    Name key_of_row;

    int64_t unknown() const { return static_cast<int64_t>(keys.size()); }
  };
  // For a list, these have a column for each item.
  struct Field {
    Name keys;
    Name rows;
    Name is_item;  // 1, or 0 for padding. Empty unless it is a list.
    Name factors;
    Name ids;  // A history's, as text.
  };

  void RequireExportable() const;
  Rows ReadTable(const checkpoint::SnapshotReader& reader, size_t table);
  Name RowsOfKeys(const Name& keys, const Rows& rows);
  Field FieldOf(size_t column, const Rows& rows);
  Field IdField(size_t column, const Rows& rows);
  void AddFactors(const data::Column& list, const Name& ids, Field& field);
  Name Newest(const Name& items, const Name& padding, const Name& lengths);

  // Some columns of the rows of a field's ids, or of their squares, pooled.
  Name Pooled(size_t field, size_t first, size_t width, bool squares = false);
  Name Padded(const Name& vectors, size_t width);
  Name Numbers();
  Name HistoryInput(std::string_view kind, size_t field);

  const checkpoint::Manifest& model_;
  const data::Schema& schema_;
  const nn::Architecture& architecture_;
  OnnxGraph& graph_;
  std::vector<Rows> tables_;
  std::vector<Field> fields_;
  std::map<size_t, Name> values_;  // By column: its clean numbers, or its seconds.
};

}  // namespace rowmill::exports
