#include "serve/api.h"

#include <fmt/compile.h>
#include <simdjson.h>
#include <nlohmann/json.hpp>

#include <cmath>
#include <iterator>
#include <optional>
#include <utility>
#include <vector>

#include "base/function_ref.h"
#include "base/text.h"
#include "data/cells/values.h"
#include "data/source/file_layout.h"
#include "kernels/scan.h"
#include "serve/limits.h"

namespace rowmill::serve {
namespace {

namespace json = simdjson::ondemand;
using Type = json::json_type;

// Walks a request's body. Values stay as they were written, so that long ids are not rounded and a
// row can go to the readers untouched. The texts that it returns are padded as records are.
class Request {
 public:
  explicit Request(std::string body) : size_(body.size()), body_(std::move(body)) {
    body_.append(kernels::kScanPadding, ' ');
  }

  void ForEachMember(FunctionRef<void(std::string_view name, json::value&)> visit) {
    thread_local json::parser parser;
    if (!Trim(body_).starts_with('{')) throw InputError("the body must be a JSON object");
    json::document document;
    Check(parser.iterate(body_.data(), size_, body_.size()).get(document));
    for (auto entry : Checked(document.get_object())) {
      json::field field = Checked(entry);
      place_ = Checked(field.unescaped_key());
      visit(place_, field.value());
    }
    if (document.current_location().error() == simdjson::SUCCESS)
      throw InputError("the body has more after its JSON object");
  }

  void ForEachElement(json::value& array, FunctionRef<void(json::value&)> visit) {
    if (TypeOf(array) != Type::array) Refuse("it must be an array");
    for (auto entry : Checked(array.get_array())) {
      if (++element_ > kMaxRequestItems) {
        throw InputError("{}: there are more than {}, which is the limit for one request", place_,
                         FormatCount(kMaxRequestItems));
      }
      json::value element = Checked(entry);
      visit(element);
    }
    element_ = 0;
  }

  Type TypeOf(json::value& value) const { return Checked(value.type()); }

  std::string_view Object(json::value& value) const {
    return Trim(Checked(Checked(value.get_object()).raw_json()));
  }

  // A string's contents, a number or boolean as it was written, and nothing for null.
  std::string_view Scalar(json::value& value) {
    if (TypeOf(value) == Type::string) {
      const std::string_view text = Trim(Checked(value.get_string()));
      if (text.find('\0') != text.npos) Refuse("the text holds a zero byte");
      return arena_.Copy(text);
    }
    const std::string_view token = Trim(value.raw_json_token());
    if (token == "null") return token.substr(0, 0);
    if (token != "true" && token != "false" && !data::ParseNumber(token))
      Refuse("it must be a string or a number");
    return token;
  }

  // Names the member, and the element if there is one, as a file and its line would be named.
  [[noreturn]] void Refuse(std::string_view cause) const {
    throw InputError("{}{}: {}", Printable(place_),
                     element_ != 0 ? fmt::format(":{}", element_) : "", cause);
  }

 private:
  void Check(simdjson::error_code error) const {
    if (error != simdjson::SUCCESS)
      Refuse(fmt::format("this is not valid JSON: {}", simdjson::error_message(error)));
  }

  template <class T>
  T Checked(simdjson::simdjson_result<T> result) const {
    Check(result.error());
    return result.value_unsafe();
  }

  size_t size_;
  std::string body_;
  data::TextArena arena_;
  std::string_view place_ = "the body";
  size_t element_ = 0;
};

// Each number in the fewest digits that read back the same, as `predict` writes it.
void AppendArray(std::span<const float> values, std::string& out) {
  out += '[';
  for (const float value : values) {
    if (out.back() != '[') out += ',';
    if (std::isfinite(value)) {
      fmt::format_to(std::back_inserter(out), FMT_COMPILE("{}"), value);
    } else {
      out += "null";
    }
  }
  out += ']';
}

void AppendCheckpoint(const ServedModel& model, std::string& out) {
  const checkpoint::Snapshot& snapshot = model.manifest().snapshot;
  out += fmt::format(",\"step\":{},\"digest\":\"{}\"}}\n", snapshot.step, snapshot.Digest());
}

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
  AppendCheckpoint(model, out);
  return out;
}

// The rows of a request as a file named "rows" would hold them.
void DescribeRows(const data::Schema& schema, data::FileLayout& file) {
  file.name = "rows";
  file.format = data::IsSparseText(schema.format) ? schema.format : data::Format::kJsonLines;
  file.refuses_unknown_keys = file.format == data::Format::kJsonLines;
  file.numbers_unnamed_features = schema.numbers_unnamed_features;
  file.most_pairs = kMaxServedPairs;
  file.has_unknown_key.test_and_set();  // Clients do not get to write to the log.
}

// MultiSlot's slots are told by position, so the label's is there or not as the first line has it.
void NameSlotsOf(const data::Record& first, const data::Schema& schema, data::FileLayout& file) {
  data::KeyedRecord parsed;
  data::TextArena arena;
  parsed.Parse(first, arena);
  const data::ColumnNames expected = schema.Names();
  data::NameSlots(parsed.size(), &expected, file);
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
  return model.Predict(records, counts);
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
  AppendCheckpoint(model, out);
  return out;
}

}  // namespace rowmill::serve
