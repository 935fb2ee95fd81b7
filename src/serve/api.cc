#include "serve/api.h"

#include <nlohmann/json.hpp>

#include <optional>
#include <set>
#include <utility>
#include <vector>

#include "base/text.h"
#include "data/batch/encoder.h"
#include "data/source/file_layout.h"
#include "serve/json_bodies.h"
#include "serve/limits.h"

namespace rowmill::serve {
namespace {

std::string PredictionsToJson(const ServedModel& model, std::span<const float> values) {
  const data::Schema& schema = model.manifest().schema;
  const std::vector<std::string> names = schema.OutputNames();
  std::string out = R"({"predictions":)";
  if (names.empty()) {
    AppendArray(values, out);
  } else {
    out += '[';
    for (size_t at = 0; at < values.size(); at += names.size()) {
      if (at != 0) out += ',';
      AppendArray(values.subspan(at, names.size()), out);
    }
    out += (schema.targets.size() > 1 ? R"(],"labels":)" : R"(],"classes":)") + Dump(names);
  }
  AppendCheckpoint(model.manifest().snapshot, out);
  return out;
}

// The rows of a request as a file named "rows" would hold them.
void DescribeRows(const data::Schema& schema, data::FileLayout& file) {
  file.name = "rows";
  file.format = data::IsSparseText(schema.format) ? schema.format : data::Format::kJsonLines;
  file.refuses_unknown_keys = file.format == data::Format::kJsonLines;
  file.numbers_unnamed_features = schema.numbers_unnamed_features;
  file.most_pairs = kMaxServedPairs;
  file.tolerated_keys = schema.dropped_columns;
  file.mentions_unknown_keys = false;
}

// MultiSlot's slots are told by position, so the label's is there or not as the first line has it.
void NameSlotsOf(const data::Record& first, const data::Schema& schema, data::FileLayout& file) {
  data::KeyedRecord parsed;
  data::TextArena arena;
  parsed.Parse(first, arena);
  const data::ColumnNames expected = schema.Names();
  data::NameSlots(parsed.size(), &expected, file);
}

// Lines may have a slot that the model lacks, but not in place of one that it always had.
void RequireUsualSlots(std::span<const data::Record> records, const data::Schema& schema,
                       data::FileLayout& file) {
  data::KeyedRecord parsed;
  data::TextArena arena;
  std::set<std::string> names;
  for (const data::Record& record : records) {
    parsed.Parse(record, arena);
    for (size_t i = 0; i < parsed.size(); ++i) names.emplace(parsed[i].name);
  }
  file.columns.names.assign(names.begin(), names.end());
  data::FindAbsent(schema.Names(), records.size(), file);
  data::Encoder(schema, false).RequireColumns(file);
}

}  // namespace

std::vector<float> PredictRows(const ServedModel& model, std::span<const std::string_view> rows,
                               InputCounts* counts) {
  const data::Schema& schema = model.manifest().schema;
  data::FileLayout file;
  DescribeRows(schema, file);
  std::vector<data::Record> records;
  for (const std::string_view row : rows) {
    records.push_back({row, &file, records.size() + 1});
    if (data::IsSparseText(file.format) && row.find('\n') != row.npos)
      throw data::BadRecord(records.back(), "it must be one line");
  }
  if (file.format == data::Format::kMultiSlot && !rows.empty())
    NameSlotsOf(records[0], schema, file);
  std::vector<float> predictions = model.Predict(records, counts);
  if (data::IsSparseText(file.format) && file.has_unknown_key.test())
    RequireUsualSlots(records, schema, file);
  return predictions;
}

std::string AnswerPredict(const ServedModel& model, std::string request, PredictionStats* stats) {
  const data::Format format = model.manifest().schema.format;
  const bool takes_lines = data::IsSparseText(format);
  Request body(std::move(request));
  std::optional<std::vector<std::string_view>> rows;
  body.ForEachMember([&](std::string_view name, json::value& value) {
    if (name != "rows") body.Refuse(R"(there is no such field. Send {"rows": [...]})");
    rows.emplace();
    body.ForEachElement(value, [&](json::value& row) {
      if (body.TypeOf(row) != (takes_lines ? Type::string : Type::object)) {
        body.Refuse(takes_lines ? fmt::format("it must be a string with a line of {}, which the "
                                              "model was trained on",
                                              data::NameOf(format))
                                : "it must be an object with the columns' values");
      }
      rows->push_back(takes_lines ? body.Scalar(row) : body.Object(row));
    });
  });
  if (!rows) throw InputError(R"(rows: the field is missing. Send {{"rows": [...]}})");
  InputCounts counts;
  const std::vector<float> predictions = PredictRows(model, *rows, &counts);
  if (stats != nullptr) stats->Count(model.manifest().schema, predictions, counts);
  return PredictionsToJson(model, predictions);
}

std::string AnswerEmbeddings(const ServedModel& model, std::string request) {
  constexpr std::string_view kForm = R"(Send {"column": NAME, "ids": [...]})";
  Request body(std::move(request));
  std::optional<std::string_view> column;
  std::optional<std::vector<std::string_view>> ids;
  body.ForEachMember([&](std::string_view name, json::value& value) {
    if (name == "column") {
      column = body.Scalar(value);
    } else if (name == "ids") {
      ids.emplace();
      body.ForEachElement(value, [&](json::value& id) { ids->push_back(body.Scalar(id)); });
    } else {
      body.Refuse(fmt::format("there is no such field. {}", kForm));
    }
  });
  if (!column || !ids)
    throw InputError("{}: the field is missing. {}", column ? "ids" : "column", kForm);

  const ServedModel::Embeddings embeddings = model.Embed(*column, *ids);
  std::string out = R"({"embeddings":[)";
  for (size_t i = 0; i < ids->size(); ++i) {
    if (i != 0) out += ',';
    if (embeddings.found[i]) {
      AppendArray({embeddings.rows.view()[i], embeddings.width}, out);
    } else {
      out += "null";
    }
  }
  out += ']';
  AppendCheckpoint(model.manifest().snapshot, out);
  return out;
}

}  // namespace rowmill::serve
