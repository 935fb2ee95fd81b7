// What GraphBuilder does between and after its two passes.

#include <algorithm>
#include <bit>
#include <cmath>
#include <mutex>
#include <numeric>
#include <utility>

#include "base/random.h"
#include "base/text.h"
#include "data/cells/values.h"
#include "graph/builder/graph_builder.h"

namespace rowmill::graph {
namespace {

constexpr uint64_t kSpareOneIn = 10;

// Turns degrees into each row's first place, and makes room for that many edges.
Adjacency Allocated(const GraphRows& graph, table::Key largest_key, Buffer<uint64_t>& counts) {
  const GraphSchema& schema = graph.schema;
  const uint64_t total = std::reduce(counts.begin(), counts.end());
  std::exclusive_scan(counts.begin(), counts.end(), counts.begin(), uint64_t{0});
  Adjacency edges{{counts.size() + 1, total}, {total, largest_key}};
  for (size_t row = 0; row <= counts.size(); ++row)
    edges.offsets.Set(row, row < counts.size() ? counts[row] : total);
  edges.types.resize(schema.edge_types.size() > 1 ? total : 0);
  edges.weights.resize(schema.weighted ? total : 0);
  edges.records.resize(schema.edge_features.empty() ? 0 : total);
  edges.times.resize(graph.summary.has_node_times ? total : 0);
  return edges;
}

// Sets the summary's edges by type, and its self-loops.
void CountEdges(GraphRows& graph, ThreadPool& pool) {
  constexpr size_t kRowsForAThread = 8192;
  const Adjacency& out = graph.out;
  std::mutex adding;
  pool.ForEachRange("count edges", graph.keys.size(), kRowsForAThread,
                    [&](size_t first, size_t rows) {
                      std::vector<uint64_t> by_type(graph.summary.edges_by_type.size());
                      uint64_t self_loops = 0;
                      for (size_t row = first; row < first + rows; ++row) {
                        const table::Key key = graph.keys[row];
                        const Adjacency::Range edges = out.RangeOf(row);
                        for (size_t i = edges.begin; i < edges.end; ++i) {
                          by_type[out.TypeAt(i)] += graph.in || key <= out.neighbours[i] ? 1 : 0;
                          self_loops += key == out.neighbours[i] ? 1 : 0;
                        }
                      }
                      const std::lock_guard lock(adding);
                      for (size_t i = 0; i < by_type.size(); ++i)
                        graph.summary.edges_by_type[i] += by_type[i];
                      graph.summary.self_loops += self_loops;
                    });
}

}  // namespace

void GraphBuilder::FreezeLabels() {
  using enum BuildOptions::Amounts;
  GraphSchema& schema = graph_.schema;
  schema.classes = classes_.Freeze();
  if (!schema.classes.empty() &&
      (amounts_ == kAlways || has_too_many_labels_ ||
       (amounts_ == kIfLikely && label_survey_.AreAmounts(schema.classes, options_.label_name)))) {
    schema.classes = {options_.label_name};
    schema.label_scale = label_survey_.Scale();
  }
  label_survey_ = {};
  data::TextMap<std::string_view> spellings;
  for (const std::string& name : schema.classes) {
    const auto [other, is_new] = spellings.emplace(data::CanonicalLabel(name), name);
    if (!is_new)
      Note(fmt::format(
          "the labels '{}' and '{}' are two classes, since they are written differently",
          Printable(other->second), Printable(name)));
  }
}

void GraphBuilder::FreezeSchema() {
  GraphSchema& schema = graph_.schema;
  schema.node_types = node_types_.Freeze();
  schema.edge_types = edge_types_.Freeze();
  FreezeLabels();
  features_seen_.resize(schema.node_features.size());
  for (size_t f = 0; f < schema.node_features.size(); ++f) {
    FeatureSpec& spec = schema.node_features[f];
    if (!features_seen_[f] && spec.kind != FeatureSpec::kBinary) {
      throw InputError(
          "the model was trained with the node feature '{}', and this graph has none. Give its "
          "file in --nodes",
          Printable(spec.columns.empty() ? spec.name : spec.columns.front()));
    }
    if (options_.trained) continue;
    moments_[f].resize(spec.width);
    for (const Moments& moments : moments_[f]) {
      spec.means.push_back(static_cast<float>(moments.mean));
      spec.deviations.push_back(
          static_cast<float>(std::sqrt(moments.squares / std::max(moments.count, 1.0))));
    }
  }
  for (FeatureSpec& spec : schema.edge_features) {
    spec.means.assign(spec.width, 0);
    spec.deviations.assign(spec.width, 1);
  }
}

void GraphBuilder::SortNodes() {
  graph_.index = NodeIndex();
  const size_t count = keys_.size();
  std::vector<uint32_t>& starts = graph_.bucket_starts;
  starts.assign(table::kBuckets + 1, 0);
  for (const table::Key key : keys_) ++starts[table::BucketOf(key) + 1];
  std::partial_sum(starts.begin(), starts.end(), starts.begin());
  Buffer<uint32_t> order(count);
  std::vector<uint32_t> next = starts;
  for (uint32_t row = 0; row < count; ++row) order[next[table::BucketOf(keys_[row])]++] = row;
  pool().ForEachRange("sort nodes", table::kBuckets, 1, [&](size_t first, size_t buckets) {
    for (size_t bucket = first; bucket < first + buckets; ++bucket) {
      std::ranges::sort(order.data() + starts[bucket], order.data() + starts[bucket + 1], {},
                        [&](uint32_t row) { return keys_[row]; });
    }
  });

  counts_[1].resize(graph_.schema.directed ? count : 0, 0);
  for (Buffer<uint64_t>* values : {&keys_, counts_.data(), &counts_[1]}) {
    Buffer<uint64_t> moved(values->size());
    for (size_t row = 0; row < moved.size(); ++row) moved[row] = (*values)[order[row]];
    *values = std::move(moved);
  }
  graph_.names.Reorder(order);
  graph_.index = NodeIndex(keys_, largest_key_);
  graph_.keys = NarrowArray(count, largest_key_);
  for (size_t row = 0; row < count; ++row) graph_.keys.Set(row, keys_[row]);
  keys_ = Buffer<table::Key>();
}

void GraphBuilder::Allocate() {
  const GraphSchema& schema = graph_.schema;
  const size_t count = graph_.keys.size();
  graph_.out = Allocated(graph_, largest_key_, counts_[0]);
  if (schema.directed) graph_.in = Allocated(graph_, largest_key_, counts_[1]);
  graph_.types.assign(schema.node_types.empty() ? 0 : count, 0);
  graph_.weights.assign(graph_.summary.has_node_weights ? count : 0, 1);
  graph_.times.assign(graph_.summary.has_node_times ? count : 0, HUGE_VAL);
  graph_.parts.assign(schema.classes.empty() ? 0 : count, Part::kNone);
  listed_.resize(count);
  for (const FeatureSpec& spec : schema.node_features)
    graph_.node_features.emplace_back(spec, count, options_.standardise);
  // The first few lines reach all pages of these, and their thread would wait for each in turn.
  std::vector scattered = {graph_.out.neighbours.memory()};
  if (graph_.in) scattered.push_back(graph_.in->neighbours.memory());
  for (const FeatureColumn& column : graph_.node_features) scattered.push_back(column.matrix());
  Populate(scattered, pool());
  edge_records_ = records_;
  if (!schema.edge_features.empty() && records_ >= UINT32_MAX)
    throw InputError("one process holds at most {} edges with features. Add --graph-servers",
                     FormatCount(UINT32_MAX));
  for (const FeatureSpec& spec : schema.edge_features)
    graph_.edge_features.emplace_back(spec, records_);
}

void GraphBuilder::FinishEdges() {
  counts_ = {};
  const auto counts = [&](size_t row, table::Key neighbour) {
    return graph_.in || graph_.keys[row] <= neighbour;
  };
  graph_.summary.duplicates += graph_.out.Sort(pool(), counts);
  if (graph_.in) graph_.in->Sort(pool(), counts);
}

void GraphBuilder::FinishLabels() {
  // By row, with a counting sort.
  std::vector<size_t> ends(graph_.parts.size() + 1);
  for (const auto& [row, label] : labels_) ++ends[row + 1];
  std::partial_sum(ends.begin(), ends.end(), ends.begin());
  Buffer<table::Key> all(labels_.size());
  for (const auto& [row, label] : std::exchange(labels_, {})) all[ends[row]++] = label;

  graph_.labels = FeatureColumn({.kind = FeatureSpec::kSparse}, graph_.keys.size());
  for (size_t row = 0; row < graph_.parts.size(); ++row) {
    std::span classes(all.data() + (row == 0 ? 0 : ends[row - 1]), all.data() + ends[row]);
    std::ranges::sort(classes);
    classes = {classes.begin(), std::unique(classes.begin(), classes.end())};
    graph_.labels.Set(row, {.ids = classes});
    graph_.summary.most_labels = std::max<uint64_t>(graph_.summary.most_labels, classes.size());
    Part& part = graph_.parts[row];
    if (!has_split_) {
      const table::Key key = graph_.keys[row];
      const bool is_spare = options_.spare_nodes != nullptr
                                ? options_.spare_nodes->contains(key)
                                : Random(0, Purpose::kHoldOut).At(key) % kSpareOneIn == 0;
      part = is_spare ? Part::kSpare : Part::kTrain;
    }
    if (classes.empty()) part = Part::kNone;
    ++graph_.summary.parts[static_cast<size_t>(part)];
  }
}

void GraphBuilder::Summarise() {
  GraphSummary& summary = graph_.summary;
  const Adjacency& out = graph_.out;
  summary.nodes_by_type.resize(std::max<size_t>(graph_.schema.node_types.size(), 1));
  summary.edges_by_type.resize(std::max<size_t>(graph_.schema.edge_types.size(), 1));
  CountEdges(graph_, pool());
  for (size_t row = 0; row < graph_.keys.size(); ++row) {
    const uint64_t degree =
        out.RangeOf(row).size() + (graph_.in ? graph_.in->RangeOf(row).size() : 0);
    const auto digits = static_cast<size_t>(std::bit_width(degree));
    summary.degrees.resize(std::max(summary.degrees.size(), digits + 1));
    ++summary.degrees[digits];
    ++summary.nodes_by_type[graph_.TypeOf(row)];
    summary.max_degree = std::max(summary.max_degree, degree);
    summary.stored_edges += degree;
    if (degree != 0 && !graph_.parts.empty() && graph_.parts[row] != Part::kNone)
      ++summary.labelled_with_edges;
    summary.unlisted += lists_nodes_ && !listed_[row] && degree != 0 ? 1 : 0;
  }
  summary.edge_bytes = out.bytes() + (graph_.in ? graph_.in->bytes() : 0);
  summary.node_bytes = graph_.index.bytes() + graph_.keys.bytes() + out.offsets.bytes() +
                       (graph_.in ? graph_.in->offsets.bytes() : 0) +
                       graph_.types.size() * sizeof(uint16_t) +
                       graph_.weights.size() * sizeof(float) + graph_.times.size() * sizeof(double);
  summary.name_bytes = graph_.names.bytes();
  summary.feature_bytes = graph_.labels.bytes() + graph_.parts.size();
  for (const auto* columns : {&graph_.node_features, &graph_.edge_features}) {
    for (const FeatureColumn& column : *columns) summary.feature_bytes += column.bytes();
  }
}

}  // namespace rowmill::graph
