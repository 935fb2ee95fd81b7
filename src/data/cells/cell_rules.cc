#include "data/cells/cell_rules.h"

#include <fmt/format.h>
#include <nlohmann/json.hpp>

#include <algorithm>
#include <bit>
#include <cctype>
#include <cfloat>
#include <cmath>
#include <utility>

#include "base/text.h"
#include "data/cells/times.h"
#include "data/schema/task.h"

namespace rowmill::data {
namespace {

constexpr std::array<std::string_view, 3> kBooleanRules = {"no", "words", "words and digits"};

}  // namespace

MissingWords::MissingWords(std::vector<std::string> words) : words_(std::move(words)) {
  std::erase(words_, "");
  for (const std::string& word : words_) {
    const auto first = static_cast<unsigned char>(word[0]);
    first_bytes_.set(static_cast<size_t>(std::tolower(first)));
    first_bytes_.set(static_cast<size_t>(std::toupper(first)));
    const std::optional<double> number = ParseNumber(word);
    if (number && !std::isnan(*number)) numbers_.push_back(*number);
  }
}

MissingWords MissingWords::AmongIds(const std::vector<std::string>& given) {
  if (!given.empty()) return MissingWords(given);
  return MissingWords({"?", "NA", "N/A", "#N/A", "NULL", "\\N", "<NA>"});
}

MissingWords MissingWords::AmongNumbers(const std::vector<std::string>& given) {
  std::vector<std::string> words = AmongIds(given).words_;
  if (given.empty()) words.insert(words.end(), {"-", "None", "NaN", "NaT"});
  return MissingWords(std::move(words));
}

MissingWords MissingWords::Without(std::string_view word) const {
  std::vector<std::string> others = words_;
  std::erase(others, word);
  return MissingWords(std::move(others));
}

bool MissingWords::HasWord(std::string_view cell) const {
  for (const std::string& word : words_) {
    if (word.size() != cell.size()) continue;
    if (word[0] == '\\' ? word == cell : EqualsIgnoringCase(word, cell)) return true;
  }
  return !numbers_.empty() && HasNumber(ParseNumber(cell).value_or(NAN));
}

bool MissingWords::HasNumber(double number) const {
  return std::ranges::find(numbers_, number) != numbers_.end();
}

double CellRules::Rounded(double number) const {
  return single_precision && std::abs(number) < FLT_MAX ? static_cast<float>(number) : number;
}

std::optional<double> CellRules::NumberOf(std::string_view cell) const {
  std::optional<double> number;
  if (IsTyped(cell)) {
    const TypedCell typed = TypedCell::Of(cell);
    const bool is_rounded = single_precision && typed.type == TypedCell::kFloat32;
    number = is_rounded ? std::bit_cast<float>(static_cast<uint32_t>(typed.value)) : typed.Number();
  } else if (missing.Has(cell)) {
    return NAN;
  } else {
    number = IsSmallInteger(cell) ? ShortCell(cell).integer() : ParsePaddedNumber(cell);
    if (!number && EqualsIgnoringCase(cell, "true")) number = 1;
    if (!number && EqualsIgnoringCase(cell, "false")) number = 0;
  }
  if (number && missing.HasNumber(*number)) return NAN;
  return number && std::isfinite(*number) ? std::optional(Rounded(*number)) : std::nullopt;
}

table::Id CellRules::RespelledId(std::string_view cell, TextArena& arena) const {
  const bool keeps_integers = digits == 0 && booleans != Booleans::kWordsAndDigits;
  if (IsTyped(cell)) {
    const TypedCell typed = TypedCell::Of(cell);
    if (keeps_integers && typed.is_integer() && typed.value >= 0 &&
        !missing.HasNumber(static_cast<double>(typed.value))) {
      return {static_cast<table::Key>(typed.value), {}};
    }
    cell = arena.Copy(typed.Text());
  }
  if (missing.Has(cell)) return {table::kMissingKey, {}};
  const table::Id plain = IdOfCell(cell);
  if (keeps_integers && plain.name.empty()) return plain;
  const std::optional<std::string> text = Respelled(cell);
  return text ? rowmill::table::IdOf(arena.Copy(*text)) : plain;
}

std::optional<std::string> CellRules::Respelled(std::string_view text) const {
  if (booleans != Booleans::kNo) {
    if (EqualsIgnoringCase(text, "true")) return "true";
    if (EqualsIgnoringCase(text, "false")) return "false";
    const double digit = booleans == Booleans::kWordsAndDigits ? ParseNumber(text).value_or(2) : 2;
    if (digit == 0 || digit == 1) return digit == 1 ? "true" : "false";
  }
  if (const std::optional<Moment> date = respells_dates ? ParseDate(text) : std::nullopt)
    return date->is_midnight() ? date->DateText() : date->Text();
  if (!respells_numbers) return std::nullopt;

  if (EqualsIgnoringCase(text, "true")) return "1";
  if (EqualsIgnoringCase(text, "false")) return "0";
  if (std::ranges::all_of(text, IsDigit)) {
    if (text.size() == digits) return std::nullopt;
    text.remove_prefix(std::min(text.find_first_not_of('0'), text.size() - 1));
    return fmt::format("{:0>{}}", text, digits);
  }
  // Beyond 2^53 a double would run neighbouring ids together.
  const double number = ParseNumber(text).value_or(NAN);
  if (!(std::abs(number) < 0x1p53)) return std::nullopt;
  if (number == std::floor(number)) return fmt::format("{:0{}}", std::llround(number), digits);
  return single_precision ? fmt::format("{}", static_cast<float>(number))
                          : fmt::format("{}", number);
}

Json CellRules::ToJson() const {
  Json json = {{"missing", missing.words()}};
  if (booleans != Booleans::kNo) json["booleans"] = kBooleanRules[static_cast<size_t>(booleans)];
  if (respells_numbers) json["digits"] = digits;
  if (respells_dates) json["dates"] = true;
  if (single_precision) json["float32"] = true;
  return json;
}

CellRules CellRules::FromJson(const Json& json) {
  return {.missing = MissingWords(json.at("missing").get<std::vector<std::string>>()),
          .booleans = Named<Booleans>(kBooleanRules, json.value("booleans", "no"), "rule"),
          .respells_numbers = json.contains("digits"),
          .digits = json.value("digits", uint8_t{0}),
          .respells_dates = json.value("dates", false),
          .single_precision = json.value("float32", false)};
}

}  // namespace rowmill::data
