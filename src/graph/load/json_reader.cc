#include "graph/load/json_reader.h"

#include <nlohmann/json.hpp>

#include <cmath>

#include "base/text.h"

namespace rowmill::graph::json {
namespace {

[[noreturn]] void Expected(std::string_view what, Value found) {
  throw data::BadValue("expected {}, and found {}", what, Printable(simdjson::minify(found)));
}

// The fast parser does not say where a fault is, so a slow one is asked.
std::string Diagnosis(const std::string& text, simdjson::error_code error) {
  if (error == simdjson::DEPTH_ERROR) return " the JSON is nested too deeply";
  try {
    const auto drop = [](int /*depth*/, Json::parse_event_t /*event*/, Json& /*value*/) {
      return false;
    };
    [[maybe_unused]] const Json nothing = Json::parse(text, drop);
  } catch (const Json::parse_error& fault) {
    const std::string_view before = std::string_view(text).substr(0, fault.byte - 1);
    return fmt::format(
        "{}: this is not valid JSON at '{}'", std::ranges::count(before, '\n') + 1,
        before.size() == text.size() ? "the end" : Printable(text.substr(before.size(), 20)));
  } catch (const Json::exception&) {
    // Only a number that is too large gets here.
  }
  return fmt::format(" this is not valid JSON: {}", simdjson::error_message(error));
}

}  // namespace

Document::Document(data::SourceFile& file) : name_(file.name()) {
  const std::string text = file.text().ReadAll(simdjson::SIMDJSON_MAXSIZE_BYTES);
  if (const auto error = parser_.parse(text).get(root_); error != simdjson::SUCCESS)
    throw InputError("{}:{}", name_, Diagnosis(text, error));
}

void Document::ForEachIn(std::string_view name, FunctionRef<void(Value)> visit) const {
  size_t index = 0;
  try {
    for (const Value element : ArrayOf(Member(root_, name))) {
      visit(element);
      ++index;
    }
  } catch (const data::BadValue& fault) {
    throw InputError("{}: {}[{}]: {}", name_, name, index, fault.what());
  }
}

void Document::ForEachMember(FunctionRef<void(std::string_view, Value)> visit) const {
  std::string_view current;
  try {
    for (const auto [key, value] : ObjectOf(root_)) {
      current = key;
      if (key.empty() || key.find('\0') != key.npos)
        throw data::BadValue("a node's id is empty, or holds a zero byte");
      visit(key, value);
    }
  } catch (const data::BadValue& fault) {
    if (current.empty()) throw InputError("{}: {}", name_, fault.what());
    throw InputError("{}: node '{}': {}", name_, Printable(current), fault.what());
  }
}

bool Has(Value object, std::string_view key) {
  Value value;
  return object[key].get(value) == simdjson::SUCCESS && !value.is_null();
}

Value Member(Value object, std::string_view key) {
  Value value;
  if (ObjectOf(object)[key].get(value) != simdjson::SUCCESS)
    throw data::BadValue("'{}' is missing", key);
  return value;
}

simdjson::dom::array ArrayOf(Value value) {
  if (!value.is_array()) Expected("a list", value);
  return value.get_array().value_unsafe();
}

simdjson::dom::object ObjectOf(Value value) {
  if (!value.is_object()) Expected("an object", value);
  return value.get_object().value_unsafe();
}

double NumberOf(Value value) {
  if (value.is_bool()) return value.get_bool().value_unsafe() ? 1 : 0;
  if (!value.is_number()) Expected("a number", value);
  return value.get_double().value_unsafe();
}

double NumberOr(Value object, std::string_view key, double otherwise) {
  return Has(object, key) ? NumberOf(Member(object, key)) : otherwise;
}

std::string TextOf(Value value) {
  if (value.is_string()) return std::string(value.get_string().value_unsafe());
  if (value.is_int64()) return std::to_string(value.get_int64().value_unsafe());
  if (value.is_uint64()) return std::to_string(value.get_uint64().value_unsafe());
  if (value.is_bool()) return value.get_bool().value_unsafe() ? "true" : "false";
  if (!value.is_number()) Expected("a string or a number", value);
  return fmt::format("{}", NumberOf(value));
}

table::Id IdOf(Value value, std::string& scratch) {
  if (value.is_uint64()) return {value.get_uint64().value_unsafe(), {}};
  scratch = TextOf(value);
  if (scratch.empty() || scratch.find('\0') != scratch.npos)
    throw data::BadValue("an id is empty, or holds a zero byte");
  return table::IdOf(scratch);
}

FeatureValue FeatureParser::Parse(FeatureSpec::Kind kind, Value value) {
  ids_.clear();
  values_.clear();
  if (value.is_null()) return {};
  if (kind == FeatureSpec::kBinary) return {.bytes = text_ = TextOf(value)};
  if (kind == FeatureSpec::kSparse && value.is_object()) {
    for (const auto [name, number] : ObjectOf(value)) {
      ids_.push_back(table::IdOf(name).key);
      values_.push_back(static_cast<float>(NumberOf(number)));
    }
    return {ids_, values_};
  }
  const auto add = [&](Value item) {
    kind == FeatureSpec::kSparse
        ? ids_.push_back(IdOf(item, text_).key)
        : values_.push_back(item.is_null() ? NAN : static_cast<float>(NumberOf(item)));
  };
  if (!value.is_array()) {
    add(value);
  } else {
    for (const Value item : ArrayOf(value)) add(item);
  }
  return {ids_, values_};
}

}  // namespace rowmill::graph::json
