// Builds a GraphStore from what the readers find.
#pragma once

#include <cstdint>
#include <functional>
#include <optional>
#include <set>
#include <string>
#include <string_view>
#include <unordered_set>
#include <vector>

#include "base/error.h"
#include "base/function_ref.h"
#include "base/thread_pool.h"
#include "data/cells/text_arena.h"
#include "data/schema/column_names.h"
#include "data/source/record.h"
#include "graph/builder/edge_batch.h"
#include "graph/builder/label_survey.h"
#include "graph/storage/graph_store.h"
#include "table/keys/deduplicator.h"

namespace rowmill::graph {

class GraphBuilder;
class Timeline;

struct BuildOptions {
  table::BucketRange buckets;
  bool directed = false;
  // Stores dense node features as distances from their means, in deviations.
  bool standardise = false;
  // A trained model's. Its node features and their statistics then stand, and so do its classes,
  // unless labels are ignored.
  std::optional<GraphSchema> trained;
  bool ignore_labels = false;
  // The names of node features to leave out. "node_weight" stands for the nodes' weights.
  std::vector<std::string> ignored;
  // To a model, an edge of weight 0 is no edge. Its nodes are kept.
  bool drops_weightless_edges = false;
  // Whether the other columns of edge lists become features. No built-in model reads those.
  bool keeps_edge_columns = false;
  // Whether labels that are numbers are amounts or classes. A trained model's stay what they are.
  enum class Amounts { kNever, kIfLikely, kAlways } amounts = Amounts::kNever;
  std::string label_name;  // For that.
  // Whether LoadGraph also makes the part that training may see, if the format holds nodes out.
  bool for_training = false;
  // With times, whether that part may lack the latest tenth, and whether labels make it one of
  // nodes.
  bool may_hold_out_latest = false;
  bool may_classify = false;
  // If set, these are the spare nodes, and not a random tenth.
  const std::unordered_set<table::Key>* spare_nodes = nullptr;
  // If set, it is told of the edges that are kept, and of the labels and the split.
  Timeline* timeline = nullptr;

  // These are left out as if the input had never listed them, and a node's edges with it. An edge
  // is asked about in both passes, with the name of its type.
  std::function<bool(GraphBuilder& graph, table::Key source, table::Key target,
                     std::string_view type, std::optional<double> time)>
      leaves_out_edge;
  std::optional<double> before;  // So are the edges from this time on.
  std::unordered_set<table::Key> nodes_left_out;

  ThreadPool* pool = &ThreadPool::InPlace();
};

// Collects a graph from its readers. Each reads its input twice and makes the same calls: first
// the builder learns the nodes, the sizes and the names, then it fills arrays of just the right
// size. So loading needs little more memory than the graph, and a server keeps only its buckets.
//
// Methods throw a BadValue for a value that no graph can hold. The reader adds its place.
class GraphBuilder {
 public:
  static constexpr uint32_t kUntyped = UINT32_MAX;
  // For a feature that the trained model does not know.
  static constexpr uint32_t kUnwanted = UINT32_MAX;

  struct Node {
    table::Id id;
    uint32_t type = kUntyped;
  };
  // A node's row, or kNoRow if it belongs to other buckets.
  using Row = uint32_t;

  // Calls `read` twice.
  static GraphRows Build(const BuildOptions& options, FunctionRef<void(GraphBuilder&)> read);
  // Calls it once, as for the sake of BuildOptions::timeline, and keeps nothing.
  static void Survey(BuildOptions options, FunctionRef<void(GraphBuilder&)> read);

  const GraphSchema& schema() const { return graph_.schema; }
  ThreadPool& pool() const { return *options_.pool; }
  bool ignores_labels() const { return options_.ignore_labels; }
  std::vector<std::string> NodeTypeNames() const { return node_types_.Sorted(); }
  bool is_for_trained_model() const { return options_.trained.has_value(); }
  bool keeps_edge_columns() const { return options_.keeps_edge_columns; }
  bool is_first_pass() const { return !filling_; }

  // A type's number is valid for one pass only, because the names are sorted between the passes.
  uint32_t NodeType(std::string_view name) { return node_types_.Number(name); }
  uint32_t NodeTypeOf(std::string_view typed_id);  // TYPE:ID
  uint32_t EdgeType(std::string_view name) { return edge_types_.Number(name); }
  // A feature is known by its name and kind. A dense one grows to its longest value.
  uint32_t NodeFeature(const FeatureSpec& spec);
  uint32_t EdgeFeature(const FeatureSpec& spec);

  // These record what the format implies. Call them before the first edge.
  void SetDirected(std::string_view file);
  void SetFromTriples() { graph_.schema.from_triples = true; }
  void SetRelationsByColumns() { graph_.schema.relations_by_columns = true; }
  void SetTypedIds() { graph_.schema.typed_ids = true; }
  // For each edge list. It is empty if the list has none.
  void AddEdgeHeader(const std::vector<std::string>& header);

  void AddEdge(Node source, Node target, uint32_t type = 0, double weight = 1,
               std::optional<double> time = std::nullopt);
  // The same in two steps, so that threads can share the first: they may prepare a batch each while
  // another is added. The edge's texts must hold until its batch has been. Returns false, and adds
  // nothing, if the edge needs AddEdge: it is bad, or others must be told of it in order.
  bool PrepareEdge(const Node& source, const Node& target, std::string_view type, double weight,
                   std::optional<double> time, EdgeBatch& batch) const;
  void AddEdges(EdgeBatch& batch);
  // Sets a feature of the edge that was added last.
  void SetEdgeFeature(uint32_t feature, const FeatureValue& value);

  // `listed` is false if the node is only mentioned, as in a label file.
  Row AddNode(const Node& node, bool listed = true);
  // A hint that these nodes will be added next, so that their cache misses overlap.
  void PrefetchNodes(std::span<const table::Key> keys);
  void SetWeight(Row row, double weight);
  void SetFeature(Row row, uint32_t feature, const FeatureValue& value);
  // These are for the node that was added last.
  void SetTime(Row row, double time);
  void AddLabel(Row row, std::string_view label);
  void SetPart(Row row, Part part);
  // For a node that training must not see at all.
  void HoldOut(table::Key node) { graph_.held_out_nodes.insert(node); }

  // For the names in --numeric, --categorical and --ignore, each of which must occur in some file.
  void SetColumnFound(std::string_view name) { found_columns_.emplace(name); }
  bool IsColumnFound(std::string_view name) const { return found_columns_.contains(name); }

  // The same for the column or feature that --label names.
  void SetLabelFound() { is_label_found_ = true; }
  bool is_label_found() const { return is_label_found_; }
  // Tells the user how something was read.
  void Note(std::string note);
  void CountSkippedLine() { graph_.summary.skipped_lines += filling_ ? 0 : 1; }

 private:
  // Numbers names as they come, and once frozen, in sorted order.
  class Names {
   public:
    Names(size_t limit, const char* what) : limit_(limit), what_(what) {}
    uint32_t Number(std::string_view name);
    bool is_full() const { return !frozen_ && names_.size() == limit_; }
    bool Lacks(std::string_view name) const {
      return !numbers_.contains(table::TextOf(table::IdOf(name)));
    }
    // Empty if there are no names.
    std::string_view NameOf(uint32_t number) const {
      return number < names_.size() ? names_[number] : std::string_view();
    }
    std::vector<std::string> Sorted() const;
    std::vector<std::string> Freeze();

   private:
    data::TextMap<uint32_t> numbers_;
    std::vector<std::string> names_;
    size_t limit_;
    const char* what_;
    bool frozen_ = false;
  };
  struct Moments {
    double count = 0;
    double mean = 0;
    double squares = 0;
  };

  explicit GraphBuilder(const BuildOptions& options);

  [[noreturn]] static void ThrowChanged();
  static float CheckedWeight(double weight);
  bool Owns(table::Key key) const { return options_.buckets.contains(table::BucketOf(key)); }
  void Absorb(uint64_t value) {
    graph_.summary.content_hash = Mix(graph_.summary.content_hash + value);
  }
  bool Ignores(std::string_view name);
  void Learn(const FeatureValue& value, FeatureSpec& spec);
  // Of the places in `rows`, those whose rows belong to one of the placing threads.
  std::span<const uint32_t> OwnPlaces(std::span<const Row> rows, size_t thread,
                                      Buffer<uint32_t>& own) const;

  bool IsLeftOut(table::Key source, table::Key target, std::optional<double> time) const;
  void Queue(const Node& source, const Node& target, uint16_t type, float weight,
             std::optional<double> time, EdgeBatch& batch) const;
  void AbsorbTerms(EdgeBatch& batch);
  void FlushEdges();
  void Place(EdgeBatch& batch);
  // Sets rows_ for the batch's ends, and adds the nodes that are new.
  void FindRows(const EdgeBatch& batch);
  // Counts these ends, and in the second pass stores them. `types` are for the batch's type_names.
  void PlaceEnds(const EdgeBatch& batch, std::span<const uint32_t> ends,
                 std::span<const uint16_t> types);

  void AppendNodes(std::span<const table::Key> keys, FunctionRef<std::string_view(size_t)> name_of);
  void FreezeSchema();
  void FreezeLabels();
  void SortNodes();
  void Allocate();
  void FinishEdges();
  void FinishLabels();
  void Summarise();

  const BuildOptions& options_;
  const uint32_t placing_threads_;  // A power of two.
  GraphRows graph_;
  bool filling_ = false;  // The second pass.
  Names node_types_{GraphSchema::kMaxTypes, "node types"};
  Names edge_types_{GraphSchema::kMaxTypes, "edge types"};
  Names classes_{GraphSchema::kMaxClasses, "classes"};
  BuildOptions::Amounts amounts_;
  LabelSurvey label_survey_;
  table::Key last_node_ = 0;
  bool has_too_many_labels_ = false;           // To be classes.
  std::vector<std::vector<Moments>> moments_;  // For each node feature.
  std::vector<bool> features_seen_;
  table::Key largest_key_ = 0;
  uint64_t edges_ = 0;         // In this pass.
  uint64_t records_ = 0;       // The placed edges with an end here, in this pass.
  uint64_t edge_records_ = 0;  // The same, in the whole first pass.
  bool last_edge_is_here_ = false;
  std::set<std::string, std::less<>> found_columns_;
  bool is_label_found_ = false;
  bool has_split_ = false;
  bool lists_nodes_ = false;
  bool has_edge_list_ = false;

  // For each row. In the first pass the counts are degrees, and then they are where the next edge
  // goes.
  Buffer<table::Key> keys_;
  std::array<Buffer<uint64_t>, 2> counts_;
  std::vector<bool> listed_;
  std::vector<std::pair<Row, uint32_t>> labels_;

  // What AddEdge was given waits here.
  EdgeBatch queue_;
  data::TextArena queued_names_;
  size_t queued_edges_ = 0;

  Buffer<Row> rows_;
  table::Deduplicator deduplicator_;
};

}  // namespace rowmill::graph
