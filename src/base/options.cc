#include "base/options.h"

#include <nlohmann/json.hpp>

#include <algorithm>
#include <charconv>
#include <cmath>
#include <span>

#include "base/error.h"
#include "base/text.h"

namespace rowmill {
namespace {

bool IsSet(bool value) { return value; }
template <class T>
bool IsSet(const std::optional<T>& value) {
  return value.has_value();
}
template <class T>
bool IsSet(const T& value) {
  return !value.empty();
}

template <class T>
const T& Unwrap(const std::optional<T>& value) {
  return *value;
}
template <class T>
const T& Unwrap(const T& value) {
  return value;
}

void Check(const Option& option, double value) {
  if (std::isfinite(value) && value >= option.min && value <= option.max) return;
  if (std::isinf(option.max)) {
    throw InputError("--{} is {}, but must be at least {}", option.name, value, option.min);
  }
  throw InputError("--{} is {}, but must be from {} to {}", option.name, value, option.min,
                   option.max);
}

void Check(const Option& option, int64_t value) { Check(option, static_cast<double>(value)); }

void Check(const Option& option, const CountRange& range) {
  Check(option, range.least.value_or(range.most));
  Check(option, range.most);
  if (range.least > range.most)
    throw InputError("--{} is {}, but the lower number must come first", option.name,
                     AsTyped(range));
}

void Check(const Option& /*option*/, bool /*value*/) {}

void Check(const Option& option, const std::string& value) {
  if (option.choices.empty() || std::ranges::count(option.choices, value) != 0) return;
  throw InputError("--{} is '{}', but must be one of: {}", option.name, Printable(value),
                   Join(option.choices, ", "));
}

template <class T>
void Check(const Option& option, const std::vector<T>& values) {
  for (const T& value : values) Check(option, value);
}

std::optional<double> NumberIn(std::string_view text) {
  if (text.starts_with('+')) text.remove_prefix(1);
  double value = 0;
  const char* end = text.data() + text.size();
  const auto [stop, error] = std::from_chars(text.data(), end, value);
  return error == std::errc() && stop == end ? std::optional(value) : std::nullopt;
}

void Parse(const Option& /*option*/, const std::string& text, std::string& target) {
  target = text;
}

void Parse(const Option& /*option*/, const std::string& /*text*/, bool& /*target*/) {
  CheckFailed("an option that takes a value", __FILE__, __LINE__);
}

void Parse(const Option& option, const std::string& text, double& target) {
  const std::optional<double> value = NumberIn(text);
  if (!value) throw InputError("--{} is '{}', but must be a number", option.name, Printable(text));
  target = *value;
}

// Also takes 1e6 and 1_000_000.
void Parse(const Option& option, std::string text, int64_t& target) {
  std::erase(text, '_');
  if (const auto whole = ParseInteger<int64_t>(text)) {
    target = *whole;
    return;
  }
  const double value = NumberIn(text).value_or(0.5);
  if (value != std::floor(value) || std::abs(value) > 0x1p53)
    throw InputError("--{} is '{}', but must be a whole number", option.name, Printable(text));
  target = static_cast<int64_t>(value);
}

void Parse(const Option& option, const std::string& text, CountRange& target) {
  if (text.find('-', 1) != text.npos)
    throw InputError("--{} is '{}', but a range is written MIN:MAX", option.name, Printable(text));
  const size_t colon = text.find(':');
  if (colon != text.npos) Parse(option, text.substr(0, colon), target.least.emplace());
  Parse(option, text.substr(colon + 1), target.most);
}

template <class T>
void Parse(const Option& option, const std::string& text, std::optional<T>& target) {
  Parse(option, text, target.emplace());
}

template <class T>
void Parse(const Option& option, const std::string& text, std::vector<T>& target) {
  const bool splits = option.items == Option::kValues;
  for (const std::string_view item :
       splits ? Split(text, ',') : std::vector<std::string_view>{text})
    Parse(option, std::string(Trim(item)), target.emplace_back());
}

}  // namespace

void to_json(Json& json, const CountRange& range) {
  json = range.least ? Json(fmt::format("{}:{}", *range.least, range.most)) : Json(range.most);
}

void from_json(const Json& json, CountRange& range) { Parse({}, AsTyped(json), range); }

Option Option::Files(std::string name, std::vector<std::string>* patterns, std::string help) {
  return {.name = std::move(name),
          .target = patterns,
          .placeholder = "FILES",
          .help = std::move(help),
          .items = kInputFiles};
}

bool Option::is_list() const {
  return std::holds_alternative<std::vector<std::string>*>(target) ||
         std::holds_alternative<std::vector<int64_t>*>(target);
}

void Option::Assign(const std::string& text) const {
  std::visit([&](auto* value) { Parse(*this, text, *value); }, target);
}

void Option::AssignAll(const std::vector<std::string>& texts) const {
  if (items == kJoined) return Assign(Join(texts, ","));
  if (!is_list()) RequireOneValue(name, texts);
  for (const std::string& text : texts) Assign(text);
}

void Reword(OptionList& list, std::string_view name, std::string help) {
  std::ranges::find(list, name, &Option::name)->help = std::move(help);
}

void RequireOneValue(const std::string& flag, const std::vector<std::string>& texts) {
  if (texts.size() == 1) return;
  if (texts.empty()) throw InputError("--{} takes one value, but is given none", flag);
  throw InputError("--{} takes one value, but is given more than once: '{}' and '{}'. Keep one",
                   flag, Printable(texts[0]), Printable(texts[1]));
}

void Option::Clear() const {
  std::visit([](auto* value) { *value = {}; }, target);
}

bool Option::is_set() const {
  return std::visit([](const auto* value) { return IsSet(*value); }, target);
}

void Append(OptionList& list, const std::string& group, OptionList more) {
  for (Option& option : more) {
    if (option.group.empty()) option.group = group;
    list.push_back(std::move(option));
  }
}

void Validate(const OptionList& options) {
  for (const Option& option : options) {
    if (!option.is_set()) continue;
    std::visit([&](const auto* value) { Check(option, Unwrap(*value)); }, option.target);
  }
}

size_t PlaceAmong(const std::vector<std::string>& names, std::string_view name) {
  const auto found = std::ranges::find(names, name);
  if (found == names.end())
    throw InputError("'{}' is not one of: {}", Printable(name), Join(names, ", "));
  return static_cast<size_t>(found - names.begin());
}

uint64_t ParseSize(std::string_view text, std::string_view flag) {
  double size = 0;
  const char* end = text.data() + text.size();
  const std::string unit =
      Lower(Trim({std::from_chars(text.data(), end, size, std::chars_format::fixed).ptr, end}));
  bool is_known = unit.empty() || unit == "b";
  for (double scale = 1; const std::string prefix : {"k", "m", "g", "t"}) {
    scale *= 1024;
    if (unit != prefix && unit != prefix + "b" && unit != prefix + "i" && unit != prefix + "ib")
      continue;
    size *= scale;
    is_known = true;
  }
  // So few bytes would be of no use, and are gigabytes or megabytes whose unit was forgotten.
  const double least = unit.empty() ? 100'000 : 1;
  if (!is_known || !(size >= least && size < 0x1p62))
    throw InputError("{} is '{}', but must be a size such as 512M or 1.5G", flag, Printable(text));
  return static_cast<uint64_t>(size);
}

Json ToJson(const OptionList& options) {
  Json json = Json::object();
  for (const Option& option : options) {
    if (!option.is_set()) continue;
    std::visit([&](const auto* value) { json[option.name] = Unwrap(*value); }, option.target);
  }
  return json;
}

std::string AsTyped(const Json& value) {
  if (value.is_string()) return Printable(value.get<std::string>());
  if (!value.is_array()) return Dump(value);
  std::vector<std::string> items;
  for (const Json& item : value) items.push_back(AsTyped(item));
  return Join(items, ",");
}

void FillUnset(const OptionList& options, const Json& json) {
  for (const Option& option : options) {
    if (option.is_set() || !json.contains(option.name)) continue;
    std::visit(
        [&](auto* value) {
          *value = json[option.name].get<std::decay_t<decltype(Unwrap(*value))>>();
        },
        option.target);
  }
}

}  // namespace rowmill
