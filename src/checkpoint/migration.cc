#include "checkpoint/migration.h"

#include <nlohmann/json.hpp>

#include <algorithm>

#include "checkpoint/snapshot.h"

namespace rowmill::checkpoint {
namespace {

// All columns were read by the same rules, which were not stored.
void MigrateSchemaFromFormat1(Json& schema) {
  for (Json& column : schema.at("columns")) {
    column["rules"] = {{"missing", Json::array({"?", "NA", "N/A", "#N/A", "NULL", "\\N"})},
                       {"booleans", column.value("boolean", false) ? "words" : "no"}};
  }
  schema["long_bytes"] = 0;
  schema["label_lookalikes"] = 1;
  schema["numbers_unnamed_features"] = false;
}

void MigrateFromFormat1(Json& manifest) {
  // Runs had no numbers. The generations of their saves put them in the same order.
  const Snapshot snapshot =
      Snapshot::FromJson(manifest.at("snapshot"), manifest.at("tables").size());
  manifest["run"] = {
      {"number", snapshot.Generation()}, {"parent", ""}, {"in_place", false}, {"from_pipe", false}};

  if (manifest.contains("graph")) manifest["graph"]["keeps_weightless_edges"] = true;

  if (manifest.contains("schema")) MigrateSchemaFromFormat1(manifest["schema"]);

  Json& training = manifest.at("training");
  training["of_format_1"] = !manifest.contains("graph");
  training["phase"] = training.value("refitting", false) ? "refit" : "search";
  training["concluded"] = training.at("finished").get<bool>();
  training["records_before_pause"] = 0;
  // The labels so far were not recorded, so they count as varied.
  training["labels"] = {{"lowest", 0}, {"highest", 1}, {"chance_loss", 0}};
  const Json curve = training.value("curve", Json::array());
  training["first_loss"] =
      curve.empty() ? 0
                    : curve[0].at(1).get<double>() / std::max(1.0, curve[0].at(0).get<double>());
}

}  // namespace

void MigrateManifest(Json& manifest) {
  if (manifest.at("format_version") < 2) MigrateFromFormat1(manifest);
}

}  // namespace rowmill::checkpoint
