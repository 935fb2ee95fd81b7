// The description of a saved model.
#pragma once

#include <nlohmann/json.hpp>

#include <cstdint>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "base/json_fwd.h"
#include "checkpoint/snapshot.h"
#include "data/schema/schema.h"
#include "models/graph/graph_model.h"
#include "models/retrieval/two_towers.h"
#include "nn/architecture.h"
#include "table/table_spec.h"

namespace rowmill::checkpoint {

enum class ModelKind { kClick, kGraph, kRecommender };

// Everything in a model directory but the weights. docs/model-format.md describes the file.
struct Manifest {
  static constexpr int kFormatVersion = 2;

  // The run that wrote the manifest. One that is resumed is still the same run.
  struct Run {
    uint64_t number = 0;  // Among the runs into its folder.
    // The digest of the model that it started from. Empty if it started afresh.
    std::string parent;
    // Whether that was the model in use in its own folder.
    bool in_place = false;
    bool from_pipe = false;
  };

  // The options that the weights depend on, with their defaults filled in.
  Json options = Json::object();
  // A click model has these two.
  data::Schema schema;
  nn::Architecture architecture;
  std::vector<table::TableSpec> tables;
  Snapshot snapshot;
  // While training goes on, the snapshots that it may return to: its best epoch so far, and the
  // weights that it began with, unless those are the model in use.
  std::optional<Snapshot> best;
  std::optional<Snapshot> start;
  // The training loop's own record of how far it has come.
  Json training = Json::object();
  // A graph model has this instead. Once a network has finished training, it also has every node's
  // embedding, as a snapshot of one table.
  std::optional<models::GraphModel> graph;
  std::optional<Snapshot> embeddings;
  // A recommender has these two. The second is one file, with no tables.
  std::optional<models::TwoTowers> recommender;
  std::optional<Snapshot> catalogue;
  // An export with narrow rows and no optimizer state, which cannot be trained further.
  bool is_for_serving = false;
  Run run;
  // How many models and checkpoints its folder keeps, if the user has chosen.
  std::optional<uint64_t> keep_checkpoints;
  // Of the file that it was read from. It is always written in the current one.
  int format_version = kFormatVersion;

  ModelKind kind() const {
    return graph ? ModelKind::kGraph : recommender ? ModelKind::kRecommender : ModelKind::kClick;
  }
  bool is_of_clicks() const { return kind() == ModelKind::kClick; }
  // Throws an InputError that names the right commands for a model of another kind.
  void RequireKind(ModelKind wanted, const std::string& folder) const;
  // Such as "deepfm".
  std::string ModelName() const { return options.value("model", recommender ? "two towers" : ""); }

  bool is_finished() const { return training.value("finished", false); }
  // Whether it may replace a model in use. A pipe never finishes, so each of its checkpoints may.
  bool is_usable() const { return is_finished() || run.from_pipe; }
  // Of two manifests in one folder, the later has the greater.
  std::pair<uint64_t, uint64_t> Order() const {
    return {run.number, training.value("steps", uint64_t{0})};
  }

  // Those of all its snapshots.
  std::vector<ShardInfo> Shards() const;
  // The rows of the sparse tables, but for that of the counts.
  uint64_t Rows() const;
  // What a table holds, for a person.
  std::string_view KindOf(size_t table) const;

  // The entries that say what the model computes from its tables.
  Json ModelToJson() const;
  // The text carries its own checksum.
  std::string Serialise() const;
  // Throws an InputError that names `path` if the text is damaged or of a newer format.
  static Manifest Parse(const std::string& text, const std::string& path);
};

}  // namespace rowmill::checkpoint
