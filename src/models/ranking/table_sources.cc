#include "models/ranking/table_sources.h"

#include <algorithm>
#include <string>
#include <unordered_map>

#include "base/hash.h"
#include "nn/layer_kinds.h"

namespace rowmill::models {
namespace {

// What each of a layer's outputs stands for, as hashes that do not depend on the other columns.
using Meanings = std::vector<uint64_t>;

void AppendNumbered(const std::string& name, size_t count, Meanings& meanings) {
  for (size_t i = 0; i < count; ++i) meanings.push_back(Mix(HashText(name) + i));
}

Meanings OfInputLayer(ClickModel model) {
  const data::Schema& schema = model.schema;
  Meanings meanings;
  for (const data::Schema::Field field : schema.Fields())
    AppendNumbered("vector " + schema.columns[field.column].name, model.architecture.dim, meanings);
  for (const size_t column : schema.NumberColumns())
    AppendNumbered("number " + schema.columns[column].name, 1, meanings);
  for (const data::CountedSet& set : schema.counted) {
    AppendNumbered(fmt::format("counts {}", set.number),
                   kernels::CountFeaturesFor(schema.outputs()), meanings);
  }
  return meanings;
}

// The rows and the columns of a layer's parameters.
struct DenseMeanings {
  std::string name;
  size_t table = 0;
  Meanings rows;
  Meanings columns;
};

std::vector<DenseMeanings> OfDenseTables(ClickModel model) {
  const size_t dim = model.architecture.dim;
  std::vector<Meanings> outputs;
  std::vector<DenseMeanings> tables;
  for (const nn::LayerSpec& layer : model.architecture.layers) {
    Meanings inputs;
    for (const nn::Slice input : layer.inputs) {
      const auto first = outputs[input.layer].begin() + static_cast<ptrdiff_t>(input.first);
      inputs.insert(inputs.end(), first, first + static_cast<ptrdiff_t>(input.width));
    }
    Meanings own;
    if (layer.kind == &nn::kInputLayer) {
      own = OfInputLayer(model);
    } else if (layer.kind == &nn::kConcatLayer || layer.kind == &nn::kCrossLayer ||
               layer.table.starts_with("cross.")) {
      own.assign(inputs.begin(), inputs.begin() + static_cast<ptrdiff_t>(layer.width));
    } else if (layer.kind == &nn::kPairDotsLayer) {
      for (size_t i = 0; i < inputs.size(); i += dim) {
        for (size_t j = 0; j < i; j += dim) own.push_back(inputs[i] + inputs[j]);
      }
    } else {
      // A layer without parameters is known by what it reads last, which is one with them.
      const bool follows = layer.kind != &nn::kIdPairsLayer && layer.kind != &nn::kMatchLayer;
      const uint64_t source = layer.table.empty() && follows && !inputs.empty() ? inputs.back() : 0;
      AppendNumbered(fmt::format("{} {} {}", layer.kind->name, layer.table, source), layer.width,
                     own);
    }
    if (layer.kind->parameters != nullptr) {
      if (layer.kind != &nn::kLinearLayer) inputs.clear();
      AppendNumbered("bias", layer.kind->parameters(layer).rows - inputs.size(), inputs);
      tables.push_back(
          {.name = layer.table, .table = layer.table_index, .rows = inputs, .columns = own});
    }
    outputs.push_back(std::move(own));
  }
  return tables;
}

std::vector<std::optional<size_t>> PlacesIn(const Meanings& earlier, const Meanings& wanted) {
  std::unordered_map<uint64_t, size_t> known;
  for (size_t i = 0; i < earlier.size(); ++i) known.emplace(earlier[i], i);
  std::vector<std::optional<size_t>> places(wanted.size());
  for (size_t i = 0; i < wanted.size(); ++i) {
    if (const auto found = known.find(wanted[i]); found != known.end()) places[i] = found->second;
  }
  return places;
}

}  // namespace

std::optional<size_t> TableOfColumn(const data::Schema& schema, const std::string& name) {
  for (const data::Schema::Field field : schema.Fields()) {
    if (schema.columns[field.column].name == name) return field.table;
  }
  return std::nullopt;
}

std::vector<TableSource> TableSources(ClickModel model, ClickModel earlier) {
  std::vector<TableSource> sources;
  for (const size_t column : model.schema.TableColumns())
    sources.push_back({.table = TableOfColumn(earlier.schema, model.schema.columns[column].name)});
  if (model.architecture.has_counts()) {
    sources.emplace_back();
    if (earlier.architecture.has_counts())
      sources.back().table = earlier.architecture.counts_table();
  }
  const std::vector<DenseMeanings> before = OfDenseTables(earlier);
  for (const DenseMeanings& table : OfDenseTables(model)) {
    const auto same = std::ranges::find(before, table.name, &DenseMeanings::name);
    ROWMILL_CHECK(same != before.end());
    sources.push_back({.table = same->table,
                       .rows = PlacesIn(same->rows, table.rows),
                       .columns = PlacesIn(same->columns, table.columns)});
  }
  return sources;
}

}  // namespace rowmill::models
