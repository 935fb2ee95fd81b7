#include "store/manifest.h"

#include <algorithm>

#include "base/build_info.h"
#include "base/error.h"
#include "base/hash.h"
#include "model/click_models.h"

namespace rowmill {
namespace {

// Of the compact text, so that reformatting the file does no harm.
std::string ChecksumOf(const Json& json) { return ToHex(HashText(Dump(json))); }

Manifest FromJson(Json json) {
  const std::string checksum = json.at("checksum");
  json.erase("checksum");
  if (checksum != ChecksumOf(json)) throw InputError("the file fails its checksum");

  Manifest manifest{json.at("options"), Schema::FromJson(json.at("schema")),
                    Architecture::FromJson(json.at("architecture")),
                    TableSpecsFromJson(json.at("tables"))};
  manifest.snapshot = Snapshot::FromJson(json.at("snapshot"), manifest.tables.size());
  if (json.contains("best"))
    manifest.best = Snapshot::FromJson(json["best"], manifest.tables.size());
  manifest.training = json.at("training");

  const auto shape = [](const TableSpec& table) {
    return std::pair(table.width, table.dense_rows);
  };
  const Architecture& model = manifest.architecture;
  const Schema& schema = manifest.schema;
  if (model.fields != FieldsOf(schema) || model.table_dims.size() != schema.TableColumns().size() ||
      model.numbers != schema.NumberColumns().size() ||
      model.objective.task != schema.target.task || model.outputs() != schema.target.outputs() ||
      !std::ranges::equal(manifest.tables, TablesFor(model, schema, 0, {}, {}), {}, shape, shape)) {
    throw InputError("its columns, layers and tables do not match");
  }
  return manifest;
}

}  // namespace

uint64_t Manifest::Rows() const {
  uint64_t rows = 0;
  for (size_t i = 0; i < tables.size(); ++i) rows += tables[i].is_dense() ? 0 : snapshot.RowsOf(i);
  return rows;
}

std::string Manifest::Serialise() const {
  Json json = {{"format", "rowmill"},       {"format_version", kFormatVersion},
               {"written_by", Version()},   {"options", options},
               {"schema", schema.ToJson()}, {"architecture", architecture.ToJson()},
               {"tables", ToJson(tables)},  {"snapshot", snapshot.ToJson()},
               {"training", training}};
  if (best) json["best"] = best->ToJson();
  json["checksum"] = ChecksumOf(json);
  return Dump(json, 1) + '\n';
}

Manifest Manifest::Parse(const std::string& text, const std::string& path) {
  constexpr int kMaxDepth = 32;
  const auto limit_depth = [](int depth, Json::parse_event_t /*event*/, Json& /*value*/) {
    if (depth > kMaxDepth) throw InputError("it is nested too deeply");
    return true;
  };
  int64_t version = 0;
  try {
    Json json = Json::parse(text, limit_depth);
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

}  // namespace rowmill
