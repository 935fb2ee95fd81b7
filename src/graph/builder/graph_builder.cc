// The two passes over the input, and how nodes are taken. graph_edges.cc takes the edges, and
// graph_layout.cc has what happens between and after the passes.

#include "graph/builder/graph_builder.h"

#include <algorithm>
#include <bit>
#include <cmath>
#include <tuple>
#include <utility>

#include "base/text.h"
#include "data/cells/values.h"
#include "graph/builder/timeline.h"
#include "kernels/sparse/rows.h"

namespace rowmill::graph {
namespace {

using kernels::kNoRow;

constexpr int kMostPlacingThreads = 16;
constexpr size_t kMaxFeatures = 100'000;
constexpr size_t kMaxNotes = 30;

uint32_t Feature(const FeatureSpec& spec, bool may_add, std::vector<FeatureSpec>& features) {
  const auto found = std::ranges::find_if(
      features, [&](const FeatureSpec& f) { return f.kind == spec.kind && f.name == spec.name; });
  if (found != features.end()) return static_cast<uint32_t>(found - features.begin());
  if (!may_add) return GraphBuilder::kUnwanted;
  if (features.size() == kMaxFeatures)
    throw data::BadValue("there are more than {} features, which is the limit",
                         FormatCount(kMaxFeatures));
  features.push_back(spec);
  return static_cast<uint32_t>(features.size() - 1);
}

}  // namespace

void GraphBuilder::ThrowChanged() {
  throw InputError("the graph's files changed while they were being read");
}

float GraphBuilder::CheckedWeight(double weight) {
  if (!(weight >= 0 && weight <= data::kMaxWeight))
    throw data::BadValue("the weight is {}, but must be a number from 0 to {:g}", weight,
                         data::kMaxWeight);
  return static_cast<float>(weight + 0.0);
}

uint32_t GraphBuilder::Names::Number(std::string_view name) {
  if (const auto found = numbers_.find(name); found != numbers_.end()) return found->second;
  // 2.0 is 2. Both spellings lead to one number.
  const std::string plain = table::TextOf(table::IdOf(name));
  if (const auto found = numbers_.find(plain); found != numbers_.end()) return found->second;
  if (frozen_) throw data::BadValue("'{}' is not one of the model's {}", Printable(name), what_);
  if (numbers_.size() == limit_)
    throw InputError("there are more than {} {}, which is the limit. The last is '{}'",
                     FormatCount(limit_), what_, Printable(name));
  names_.push_back(plain);
  return numbers_.emplace(plain, numbers_.size()).first->second;
}

std::vector<std::string> GraphBuilder::Names::Sorted() const {
  std::vector<std::string> names = names_;
  std::ranges::sort(names, {}, [](const std::string& name) {
    const table::Id id = table::IdOf(name);
    return std::tuple(!id.name.empty(), id.name, id.key);
  });
  return names;
}

std::vector<std::string> GraphBuilder::Names::Freeze() {
  names_ = Sorted();
  for (uint32_t i = 0; i < names_.size(); ++i) numbers_[names_[i]] = i;
  frozen_ = true;
  return names_;
}

GraphBuilder::GraphBuilder(const BuildOptions& options)
    : options_(options),
      placing_threads_(
          std::bit_floor(static_cast<uint32_t>(std::min(pool().size(), kMostPlacingThreads)))),
      amounts_(options.amounts) {
  graph_.schema.directed = options.directed;
  if (!options.trained) return;
  graph_.schema.node_features = options.trained->node_features;
  if (options.trained->classes.empty()) return;
  for (const std::string& name : options.trained->classes) classes_.Number(name);
  graph_.schema.classes = classes_.Freeze();
  graph_.schema.label_scale = options.trained->label_scale;
  amounts_ = BuildOptions::Amounts::kNever;
}

GraphRows GraphBuilder::Build(const BuildOptions& options, FunctionRef<void(GraphBuilder&)> read) {
  GraphBuilder builder(options);
  read(builder);
  builder.FlushEdges();
  builder.FreezeSchema();
  builder.SortNodes();
  builder.Allocate();

  const uint64_t hash = std::exchange(builder.graph_.summary.content_hash, 0);
  builder.filling_ = true;
  builder.edges_ = builder.records_ = 0;
  read(builder);
  builder.FlushEdges();
  if (hash != builder.graph_.summary.content_hash) ThrowChanged();
  builder.FinishEdges();
  builder.FinishLabels();
  builder.Summarise();
  return std::move(builder.graph_);
}

void GraphBuilder::Survey(BuildOptions options, FunctionRef<void(GraphBuilder&)> read) {
  options.buckets = {.begin = 0, .end = 0};
  GraphBuilder builder(options);
  read(builder);
}

uint32_t GraphBuilder::NodeTypeOf(std::string_view typed_id) {
  const size_t colon = typed_id.find(':');
  if (colon == typed_id.npos)
    throw data::BadValue("this graph's ids have types, so write it as TYPE:ID");
  return NodeType(typed_id.substr(0, colon));
}

bool GraphBuilder::Ignores(std::string_view name) {
  const bool is_ignored = std::ranges::count(options_.ignored, name) != 0;
  if (is_ignored && !IsColumnFound(name)) SetColumnFound(name);
  return is_ignored;
}

uint32_t GraphBuilder::NodeFeature(const FeatureSpec& spec) {
  if (!options_.trained && Ignores(spec.name)) return kUnwanted;
  const uint32_t feature =
      Feature(spec, !filling_ && !options_.trained, graph_.schema.node_features);
  features_seen_.resize(graph_.schema.node_features.size());
  moments_.resize(features_seen_.size());
  if (feature != kUnwanted) features_seen_[feature] = true;
  if (feature == kUnwanted && !filling_ && !Ignores(spec.name))
    Note(fmt::format("ignoring the feature {}, which the model lacks", Printable(spec.name)));
  return feature;
}

uint32_t GraphBuilder::EdgeFeature(const FeatureSpec& spec) {
  return Feature(spec, !filling_, graph_.schema.edge_features);
}

void GraphBuilder::SetDirected(std::string_view file) {
  // Not a BadValue, which may be skipped: the second pass would then differ from the first.
  if (!graph_.schema.directed && edges_ != 0)
    throw InputError("{}: these edges are directed, and those before them are not. Add --directed",
                     file);
  graph_.schema.directed = true;
}

void GraphBuilder::AddEdgeHeader(const std::vector<std::string>& header) {
  std::vector<std::string>& common = graph_.schema.edge_columns;
  if (!std::exchange(has_edge_list_, true)) common = header;
  if (common != header) common.clear();
}

void GraphBuilder::AppendNodes(std::span<const table::Key> keys,
                               FunctionRef<std::string_view(size_t)> name_of) {
  if (filling_) ThrowChanged();
  const size_t first = keys_.size();
  if (first + keys.size() >= kNoRow)
    throw InputError("one process holds at most {} nodes. Add --graph-servers",
                     FormatCount(kNoRow - 1));
  graph_.index.Append(keys, pool());
  keys_.insert(keys_.end(), keys.begin(), keys.end());
  counts_[0].resize(keys_.size(), 0);
  for (size_t i = 0; i < keys.size(); ++i) graph_.names.Set(first + i, {.bytes = name_of(i)});
}

void GraphBuilder::PrefetchNodes(std::span<const table::Key> keys) {
  rows_.resize(keys.size());
  graph_.index.Find(keys, rows_.data());
  if (!filling_) return;
  for (const Row row : rows_) {
    if (row == kNoRow) continue;
    if (!graph_.parts.empty()) Prefetch(&graph_.parts[row]);
    for (const FeatureColumn& column : graph_.node_features) column.PrefetchRow(row);
  }
}

GraphBuilder::Row GraphBuilder::AddNode(const Node& node, bool listed) {
  const table::Key key = node.id.key;
  if (options_.nodes_left_out.contains(key)) return kNoRow;
  Absorb(key);
  last_node_ = key;
  lists_nodes_ |= listed;
  graph_.schema.has_names |= !node.id.name.empty();
  largest_key_ = std::max(largest_key_, key);
  if (!Owns(key)) return kNoRow;
  Row row = kNoRow;
  graph_.index.Find({&key, 1}, &row);
  if (row == kNoRow) {
    row = static_cast<Row>(keys_.size());
    AppendNodes({&key, 1}, [&](size_t /*i*/) { return node.id.name; });
  }
  if (!filling_) return row;
  if (listed) listed_[row] = true;
  if (node.type != kUntyped) graph_.types[row] = static_cast<uint16_t>(node.type);
  return row;
}

void GraphBuilder::SetWeight(Row row, double weight) {
  if (Ignores("node_weight")) return;
  const float stored = CheckedWeight(weight);
  if (stored != 1) {
    graph_.summary.has_node_weights = true;
    Absorb(std::bit_cast<uint32_t>(stored));
  }
  if (filling_ && row != kNoRow && !graph_.weights.empty()) graph_.weights[row] = stored;
}

void GraphBuilder::Learn(const FeatureValue& value, FeatureSpec& spec) {
  const auto is_bad = [&](float x) {
    return spec.kind == FeatureSpec::kDense ? std::isinf(x) : !std::isfinite(x);
  };
  if (std::ranges::any_of(value.values, is_bad))
    throw data::BadValue("feature '{}' has a number that is not finite, or too large for a float",
                         Printable(spec.name));
  Absorb(HashBytes(value.values.data(), value.values.size_bytes(),
                   HashBytes(value.ids.data(), value.ids.size_bytes())));
  if (filling_) return;
  if (spec.kind == FeatureSpec::kDense) spec.width = std::max(spec.width, value.values.size());
  if (spec.kind == FeatureSpec::kSparse)
    spec.has_values |= std::ranges::any_of(value.values, [](float x) { return x != 1; });
}

void GraphBuilder::SetFeature(Row row, uint32_t feature, const FeatureValue& value) {
  if (feature == kUnwanted) return;
  FeatureSpec& spec = graph_.schema.node_features[feature];
  if (options_.trained && spec.kind == FeatureSpec::kDense && value.values.size() > spec.width) {
    throw data::BadValue("feature '{}' has {} numbers, but the model was trained with {}",
                         Printable(spec.name), value.values.size(), spec.width);
  }
  Learn(value, spec);
  if (filling_) {
    if (row != kNoRow) graph_.node_features[feature].Set(row, value);
    return;
  }
  if (spec.kind != FeatureSpec::kDense) return;
  moments_[feature].resize(spec.width);
  for (size_t i = 0; i < value.values.size(); ++i) {
    const double x = value.values[i];
    if (std::isnan(x)) continue;
    Moments& moments = moments_[feature][i];
    const double distance = x - moments.mean;
    moments.mean += distance / ++moments.count;
    moments.squares += distance * (x - moments.mean);
  }
}

void GraphBuilder::SetEdgeFeature(uint32_t feature, const FeatureValue& value) {
  if (feature == kUnwanted) ThrowChanged();
  Learn(value, graph_.schema.edge_features[feature]);
  if (!filling_ || !last_edge_is_here_) return;
  const uint64_t records = records_ + queue_.records;
  if (records > edge_records_) ThrowChanged();
  graph_.edge_features[feature].Set(records - 1, value);
}

void GraphBuilder::SetTime(Row row, double time) {
  graph_.summary.has_node_times = true;
  if (options_.timeline != nullptr) options_.timeline->SetTime(last_node_, time);
  Absorb(std::bit_cast<uint64_t>(time));
  if (row < graph_.times.size()) graph_.times[row] = time;
}

void GraphBuilder::AddLabel(Row row, std::string_view label) {
  if (options_.ignore_labels) return;
  if (options_.timeline != nullptr) options_.timeline->AddLabel(last_node_);
  Absorb(table::IdOf(label).key);
  uint32_t stored = 0;
  if (graph_.schema.has_amounts()) {
    const double amount = data::ParseNumber(label).value_or(NAN);
    if (!(std::abs(amount) <= data::kMaxWeight))
      throw data::BadValue("the label '{}' is not a number, as the others are", Printable(label));
    stored = graph_.schema.StoredAmount(amount);
  } else if (amounts_ != BuildOptions::Amounts::kNever && !filling_) {
    const double number = data::ParseNumber(label).value_or(NAN);
    if (std::abs(number) <= data::kMaxWeight) label_survey_.Add(last_node_, number);
    has_too_many_labels_ |= !std::isnan(number) && classes_.is_full() && classes_.Lacks(label);
    if (!has_too_many_labels_) classes_.Number(label);
  } else {
    stored = classes_.Number(label);
  }
  if (filling_ && row != kNoRow) labels_.emplace_back(row, stored);
}

void GraphBuilder::SetPart(Row row, Part part) {
  has_split_ = true;
  if (options_.timeline != nullptr) options_.timeline->SetPart(last_node_, part);
  Absorb(static_cast<uint64_t>(part));
  if (!filling_ || row == kNoRow || graph_.parts.empty() || part == Part::kNone) return;
  Part& known = graph_.parts[row];
  if (known != Part::kNone && known != part)
    throw data::Contradiction(
        "an earlier line puts this node in another part of the split. Keep one of them");
  known = part;
}

void GraphBuilder::Note(std::string note) {
  std::vector<std::string>& notes = graph_.summary.notes;
  if (!filling_ && notes.size() < kMaxNotes && std::ranges::count(notes, note) == 0)
    notes.push_back(std::move(note));
}

}  // namespace rowmill::graph
