#include "graph/load/edge_features.h"

#include <algorithm>
#include <cmath>

#include "data/cells/times.h"

namespace rowmill::graph {
namespace {

// A float would round large whole numbers, such as times and ids.
bool FitsFloats(const data::TableReader& table, size_t column) {
  constexpr double kLargestExact = 1 << 24;
  return table.HoldsNumbers(column) &&
         std::ranges::none_of(table.sample(), [&](const data::TableReader::Row& row) {
           const double number = table.ParseIn(column, row[column]).value_or(0);
           return std::abs(number) > kLargestExact && number == std::floor(number);
         });
}

}  // namespace

EdgeFeatures::EdgeFeatures(const data::TableReader& table, const EdgeColumns& columns,
                           const GraphInput& input, GraphBuilder& graph)
    : table_(table), graph_(graph) {
  for (size_t i = 0; i < table.columns().size() && graph.keeps_edge_columns(); ++i) {
    const auto is_named_in = [&](const std::vector<std::string>& names) {
      const auto found =
          std::ranges::find(names, i, [&](const auto& name) { return table.Find(name); });
      if (found != names.end()) graph.SetColumnFound(*found);
      return found != names.end();
    };
    if (i == columns.source || i == columns.target || i == columns.weight || i == columns.type ||
        IsUnnamedIndex(table, i) || is_named_in(input.ignore)) {
      continue;
    }
    const bool is_dense =
        is_named_in(input.numeric) || (!is_named_in(input.categorical) && FitsFloats(table, i));
    const uint32_t feature =
        graph.EdgeFeature({.name = table.columns()[i],
                           .kind = is_dense ? FeatureSpec::kDense : FeatureSpec::kSparse,
                           .width = is_dense ? size_t{1} : 0});
    sources_.push_back({.column = i, .feature = feature, .is_dense = is_dense});
  }
}

void EdgeFeatures::Store(data::TableReader::Cells cells) const {
  for (const auto [column, feature, is_dense] : sources_) {
    const std::string_view cell = cells[column];
    if (is_dense) {
      const auto number = static_cast<float>(table_.ParseIn(column, cell).value_or(NAN));
      if (std::isfinite(number)) graph_.SetEdgeFeature(feature, {.values = {&number, 1}});
    } else if (!table_.missing_ids().Has(cell)) {
      const std::optional<data::Moment> date = data::ParseDate(cell);
      const table::Key key = date ? static_cast<table::Key>(date->seconds) : table::IdOf(cell).key;
      graph_.SetEdgeFeature(feature, {.ids = {&key, 1}});
    }
  }
}

}  // namespace rowmill::graph
