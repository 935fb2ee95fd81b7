// The options and the tables of a graph model.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "base/options.h"
#include "graph/graph.h"
#include "nn/architecture.h"
#include "table/keys/id_list.h"
#include "table/table_spec.h"

namespace rowmill::models {

// Complete options have a value for each setting that their model uses, and none for the others.
struct GraphModelOptions {
  std::string model;
  std::optional<int64_t> dim;
  std::optional<int64_t> negatives;

  std::vector<int64_t> fanout;
  std::optional<int64_t> predict_fanout;
  std::optional<int64_t> layer_size;
  std::string aggregator;
  std::optional<int64_t> heads;
  std::optional<double> dropout;
  bool use_id = false;
  bool unsupervised = false;

  std::optional<int64_t> walk_length;
  std::optional<int64_t> window;
  std::optional<double> p;
  std::optional<double> q;
  std::vector<std::string> metapath;

  std::optional<double> norm_penalty;

  OptionList List();
  // Chooses the model if need be, and gives the defaults that suit this graph. Throws an InputError
  // for a setting that the model has no use for.
  void Complete(const graph::GraphSchema& schema, const graph::GraphSummary& summary);
  // Whether the model, if it is named, is a graph neural network.
  bool is_network() const {
    return model != "deepwalk" && model != "node2vec" && model != "line" && !scores_triples();
  }
  bool scores_triples() const { return model == "transe" || model == "distmult"; }
};

// All that is needed to compute a graph model, beside its weights. docs/graph-reference.md has the
// formulas.
struct GraphModel {
  enum class Family {
    kNetwork,  // Layers that pass messages along sampled edges.
    kWalks,    // DeepWalk and node2vec.
    kLine,
    kTriples,  // TransE and DistMult.
  };
  enum class Convolution { kMean, kPool, kGcn, kAttention, kRelations };

  // One round of messages.
  struct Layer {
    size_t inputs = 0;
    size_t outputs = 0;
    size_t heads = 1;
    size_t table = nn::kNoTable;
    // The pooling layer, the attention vectors, or the relations' matrices.
    size_t second_table = nn::kNoTable;
    size_t last = 0;  // Among the architecture's layers, the one that gives its output.
  };

  // These are saved.
  GraphModelOptions options;
  graph::GraphSchema schema;
  graph::Direction direction = graph::Direction::kOut;
  bool multi_label = false;
  // Whether an edge of weight 0 counts as an edge. Only models of format 1 were trained so.
  bool keeps_weightless_edges = false;
  size_t id_width = 0;  // Of a node's own vector.

  // These follow from them.
  Family family = Family::kNetwork;
  Convolution convolution = Convolution::kMean;
  // A network's input is its dense features, its pooled sparse ones, then its own vector.
  size_t dense_width = 0;
  size_t sparse_width = 0;
  std::vector<Layer> layers;
  size_t nodes_table = nn::kNoTable;
  size_t features_table = nn::kNoTable;
  size_t contexts_table = nn::kNoTable;
  size_t relations_table = nn::kNoTable;
  size_t sparse_tables = 0;
  // With their names, shapes and scales.
  std::vector<table::TableSpec> tables;
  nn::Architecture architecture;

  // `options` are complete. `pretrained_width` is that of given node vectors, or 0.
  static GraphModel For(const GraphModelOptions& options, const graph::GraphSchema& schema,
                        const graph::GraphSummary& summary, bool follow_out_edges,
                        size_t pretrained_width);

  size_t dim() const { return static_cast<size_t>(options.dim.value()); }
  bool is_supervised() const { return family == Family::kNetwork && !options.unsupervised; }
  bool is_regression() const { return is_supervised() && schema.has_amounts(); }
  // Whether the first layer's messages are sums of plain numbers. They then depend on no weight,
  // and are added up with the sampling.
  bool SumsFeaturesEarly() const {
    return (convolution == Convolution::kMean || convolution == Convolution::kGcn) &&
           dense_width == layers[0].inputs;
  }
  // A classifier's embedding is what its last layer reads.
  size_t EmbeddingLayers() const {
    return layers.size() - (is_supervised() && layers.size() > 1 ? 1 : 0);
  }
  size_t EmbeddingWidth() const {
    return layers.empty() ? id_width : layers[EmbeddingLayers() - 1].outputs;
  }

  // For saving a network's embeddings. SGD has no state.
  table::TableSpec EmbeddingTable() const {
    return {.name = "embeddings", .width = EmbeddingWidth(), .optimizer = {kernels::Rule::kSgd}};
  }

  std::vector<table::TableSpec> TablesFor(uint64_t seed, const table::Optimizer& sparse,
                                          const table::Optimizer& dense) const;

  Json ToJson() const;
  // Throws an InputError or a JSON exception.
  static GraphModel FromJson(const Json& json);

 private:
  void Derive();
  void DeriveNetwork();
  size_t AddTable(std::string name, size_t width, size_t dense_rows, double scale);
};

// The id of each graph::Relation's row. It goes by name, so it holds for a graph with other types
// too.
table::IdList RelationIds(const graph::GraphSchema& schema);

}  // namespace rowmill::models
