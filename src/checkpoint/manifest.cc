#include "checkpoint/manifest.h"

#include <algorithm>

#include "base/build_info.h"
#include "base/error.h"
#include "base/hash.h"
#include "base/json_fields.h"
#include "base/text.h"
#include "checkpoint/migration.h"
#include "models/ranking/click_models.h"

namespace rowmill::checkpoint {

ROWMILL_JSON_FIELDS(Manifest::Run, number, parent, in_place, from_pipe)

namespace {

// Of the compact text, so that reformatting the file does no harm.
std::string ChecksumOf(const Json& json) { return ToHex(HashText(Dump(json))); }

// The shapes that the saved tables must have.
std::vector<table::TableSpec> ClickTables(const nn::Architecture& model,
                                          const data::Schema& schema) {
  if (model.fields != models::FieldsOf(schema) ||
      model.table_dims.size() != schema.TableColumns().size() ||
      model.dense_features != schema.NumberColumns().size() ||
      model.counted_sets != schema.counted.size() || model.outputs() != schema.outputs() ||
      !std::ranges::equal(model.objectives, schema.targets, {}, &nn::Objective::task,
                          &data::Target::task)) {
    throw InputError("its columns and layers do not match");
  }
  return models::TablesFor(model, schema, 0, {}, {});
}

Manifest FromJson(Json json) {
  const std::string checksum = json.at("checksum");
  json.erase("checksum");
  if (checksum != ChecksumOf(json)) throw InputError("the file fails its checksum");
  MigrateManifest(json);

  Manifest manifest{.options = json.at("options"),
                    .tables = table::TableSpecsFromJson(json.at("tables"))};
  if (json.contains("graph")) {
    manifest.graph = models::GraphModel::FromJson(json["graph"]);
  } else if (json.contains("recommender")) {
    manifest.recommender = models::TwoTowers::FromJson(json["recommender"]);
    manifest.catalogue = Snapshot::FromJson(json.at("catalogue"), 0);
  } else {
    manifest.schema = data::Schema::FromJson(json.at("schema"));
    manifest.architecture = nn::Architecture::FromJson(json.at("architecture"));
  }
  manifest.snapshot = Snapshot::FromJson(json.at("snapshot"), manifest.tables.size());
  if (json.contains("best"))
    manifest.best = Snapshot::FromJson(json["best"], manifest.tables.size());
  if (json.contains("start"))
    manifest.start = Snapshot::FromJson(json["start"], manifest.tables.size());
  if (json.contains("embeddings")) manifest.embeddings = Snapshot::FromJson(json["embeddings"], 1);
  manifest.training = json.at("training");
  manifest.is_for_serving = json.value("for_serving", false);
  manifest.run = json.at("run");
  if (json.contains("keep_checkpoints"))
    manifest.keep_checkpoints = std::max<uint64_t>(json["keep_checkpoints"].get<uint64_t>(), 1);
  manifest.format_version = json.at("format_version");
  if (!manifest.training.at("finished").is_boolean() ||
      !manifest.training.at("steps").is_number_unsigned()) {
    throw InputError("its record of its training is not valid");
  }

  const auto shape = [](const table::TableSpec& table) {
    return std::pair(table.width, table.dense_rows);
  };
  const std::vector<table::TableSpec> expected =
      manifest.graph         ? manifest.graph->tables
      : manifest.recommender ? manifest.recommender->TablesFor(0, {}, {})
                             : ClickTables(manifest.architecture, manifest.schema);
  if (!std::ranges::equal(manifest.tables, expected, {}, shape, shape))
    throw InputError("its layers and tables do not match");
  return manifest;
}

}  // namespace

void Manifest::RequireKind(ModelKind wanted, const std::string& folder) const {
  if (kind() == wanted) return;
  throw InputError("{}: this is a {}", folder,
                   graph         ? "graph model. Use rowmill graph train or graph predict"
                   : recommender ? "recommender. Use rowmill recommend train or recommend predict"
                                 : "click model. Use rowmill train, predict or evaluate");
}

std::vector<ShardInfo> Manifest::Shards() const {
  std::vector<ShardInfo> shards = snapshot.shards;
  for (const std::optional<Snapshot>& other : {best, start, embeddings, catalogue}) {
    if (other) shards.insert(shards.end(), other->shards.begin(), other->shards.end());
  }
  return shards;
}

uint64_t Manifest::Rows() const {
  uint64_t rows = 0;
  for (size_t i = 0; i < tables.size(); ++i) {
    if (!tables[i].is_dense() && (!is_of_clicks() || i != architecture.counts_table()))
      rows += snapshot.RowsOf(i);
  }
  return rows;
}

std::string_view Manifest::KindOf(size_t table) const {
  if (tables[table].is_dense()) return "dense";
  if (!is_of_clicks()) return "sparse";
  if (table == architecture.counts_table()) return "counts";
  return data::NameOf(schema.columns[schema.TableColumns()[table]].kind);
}

Json Manifest::ModelToJson() const {
  if (graph) return {{"graph", graph->ToJson()}};
  if (recommender) return {{"recommender", recommender->ToJson()}};
  return {{"schema", schema.ToJson()}, {"architecture", architecture.ToJson()}};
}

std::string Manifest::Serialise() const {
  Json json = {{"format", "rowmill"},
               {"format_version", kFormatVersion},
               {"written_by", Version()},
               {"options", options}};
  json.update(ModelToJson());
  if (recommender) json["catalogue"] = catalogue.value().ToJson();
  json["tables"] = ToJson(tables);
  json["snapshot"] = snapshot.ToJson();
  json["training"] = training;
  json["run"] = run;
  if (keep_checkpoints) json["keep_checkpoints"] = *keep_checkpoints;
  if (best) json["best"] = best->ToJson();
  if (start) json["start"] = start->ToJson();
  if (embeddings) json["embeddings"] = embeddings->ToJson();
  if (is_for_serving) json["for_serving"] = true;
  json["checksum"] = ChecksumOf(json);
  return Dump(json, 1) + '\n';
}

Manifest Manifest::Parse(const std::string& text, const std::string& path) {
  int64_t version = 0;
  try {
    Json json = ParseShallow(text);
    if (!json.is_object() || json.value("format", "") != "rowmill")
      throw InputError("it is not a rowmill manifest");
    version = json.at("format_version");
    if (version <= kFormatVersion) return FromJson(std::move(json));
  } catch (const InputError& error) {
    throw InputError("{}: the model is damaged: {}", path, error.what());
  } catch (const Json::exception& error) {
    throw InputError("{}: the model is damaged: {}", path, error.what());
  }
  throw InputError(
      "{}: the model has format version {}, and rowmill {} reads up to {}. Upgrade rowmill", path,
      version, Version(), kFormatVersion);
}

}  // namespace rowmill::checkpoint
