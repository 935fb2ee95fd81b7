#include "export/onnx_cells.h"

#include <algorithm>
#include <cctype>
#include <cmath>
#include <set>

#include "base/text.h"
#include "data/batch/batch.h"
#include "data/cells/values.h"

namespace rowmill::exports::onnx {
namespace {

void AddInEachCase(std::string word, std::set<std::string>& spellings) {
  const auto raise = [](char& c) { c = static_cast<char>(std::toupper(c)); };
  spellings.insert(word);
  spellings.insert(word = Lower(word));
  raise(word[0]);
  spellings.insert(word);
  std::ranges::for_each(word, raise);
  spellings.insert(word);
}

// Years that start in March have their leap day last.
Value DaysSince1970(const Value& year, const Value& month, const Value& day) {
  const Value months = year * 12 + (month - 3);
  const Value years = months / 12;
  const Value leap_days = years / 4 - years / 100 + years / 400;
  return years * 365 + leap_days + (months % 12 * 153 + 2) / 5 + (day - 719'469);
}

Value Matches(const Value& texts, std::string_view pattern) {
  return Node("RegexFullMatch", {texts}, TextAttribute("pattern", pattern));
}

// Piece `index` of each text, which has that many.
Value Piece(const Value& texts, std::string_view delimiter, int64_t index) {
  const Value pieces = texts.graph->Node("StringSplit", {texts},
                                         TextAttribute("delimiter", delimiter), /*outputs=*/2);
  return Node("Gather", {pieces, index}, Attribute("axis", 1));
}

// To the hour, which is all that a model reads.
Value SecondsOfDates(const Value& dates) {
  const auto joined = [](const Value& a, const Operand& b) { return Node("StringConcat", {a, b}); };
  // Each gets an hour, and a space before its first.
  const Value padded = joined(dates, "T00");
  const Value spaced = joined(joined(Piece(padded, "T", 0), " "), Piece(padded, "T", 1));
  const auto number = [&](int64_t half, std::string_view delimiter, int64_t index) {
    return Cast(Cast(Piece(Piece(spaced, " ", half), delimiter, index), kDouble), kInt64);
  };
  const Value days = DaysSince1970(number(0, "-", 0), number(0, "-", 1), number(0, "-", 2));
  return (days * 24 + number(1, ":", 0)) * 3600;
}

// As data::ParseTime: seconds or a smaller unit, unless it is a date such as 20240131.
Value SecondsOfCounts(Value counts) {
  const Value digits = Cast(counts, kInt64);
  for (int unit = 0; unit < 3; ++unit) {
    const Value is_finer = Node("GreaterOrEqual", {Node("Abs", {counts}), 1e11});
    counts = Where(is_finer, counts / 1000.0, counts);
  }
  const Value is_date = Node(
      "And", {Node("GreaterOrEqual", {digits, 1900'01'01}), Node("Less", {digits, 2200'01'01})});
  const Value days = DaysSince1970(digits / 10'000, digits / 100 % 100, digits % 100);
  return Where(is_date, days * data::kSecondsInDay, Cast(counts, kInt64));
}

}  // namespace

std::vector<std::string> SpellingsOf(const data::Column& column, table::Id id) {
  const std::string text = table::TextOf(id);
  std::set<std::string> spellings = {text};
  if (id.key == table::kMissingKey) {
    for (const std::string& word : column.rules.missing.words()) AddInEachCase(word, spellings);
  } else if (text == "true" || text == "false") {
    AddInEachCase(text, spellings);
    spellings.insert(text == "true" ? "1" : "0");
  } else if (text.find_first_not_of("-0123456789") == text.npos) {
    const std::string bare = text.substr(std::min(text.find_first_not_of('0'), text.size() - 1));
    spellings.insert({bare, bare + ".0"});
  }
  data::TextArena arena;
  std::erase_if(spellings, [&](const std::string& each) {
    return column.rules.IdOf(arena.Copy(each), arena).key != id.key;
  });
  return {spellings.begin(), spellings.end()};
}

Value CleanNumbers(const data::Column& column, const Value& numbers) {
  Value clean = numbers + 0.0;  // This makes minus zero zero.
  for (const std::string& word : column.rules.missing.words()) {
    const double missing = data::ParseNumber(word).value_or(NAN);
    if (!std::isnan(missing)) clean = Where(Node("Equal", {clean, missing}), double{NAN}, clean);
  }
  if (!column.rules.single_precision) return clean;
  // A runtime would take one cast straight after another for none.
  return Node("Sub", {0.0, Cast(Node("Neg", {Cast(clean, kFloat)}), kDouble)});
}

Value ScaledNumbers(const data::Scaling& scaling, const Value& numbers) {
  Value x = numbers;
  if (scaling.logarithmic) x = Node("Log", {Node("Abs", {x}) + 1.0}) * Node("Sign", {x});
  x = (x - scaling.center) * scaling.scale;
  x = Node("Clip", {x, -data::Scaling::kLimit, data::Scaling::kLimit});
  return Cast(Where(Node("IsNaN", {numbers}), 0.0, x), kFloat);
}

Value KeysOfRanges(const data::Column& column, const Value& numbers) {
  std::vector<double> edges = column.edges;
  edges.push_back(NAN);  // No number reaches it, and the list is never empty.
  const Value reached = Node("GreaterOrEqual", {Unsqueeze(numbers, 1), edges});
  return Where(Node("IsNaN", {numbers}), kMissingKey, Reduce("ReduceSum", Cast(reached, kInt64)));
}

Value SecondsOf(const data::Column& time, const Value& texts) {
  constexpr std::string_view kDate =
      R"(\d{4}-\d\d-\d\d([ T]\d\d:\d\d(:\d\d(\.\d+)?)?(Z|\+00:?00)?)?)";
  const std::vector<std::string> words = SpellingsOf(time, {.key = table::kMissingKey});
  const Value is_missing = Node("Equal", {LookUp(texts, words, Integers(words.size(), 1), 0), 1});
  const Value is_date = Matches(texts, kDate);
  // A cast reads as much of a text as is a number, so other text is made to fail it.
  Value counts = Where(Matches(texts, R"(\d+(\.\d*)?([eE]\+?\d+)?)"), texts, "not a time");
  counts = Where(Node("Or", {is_date, is_missing}), "0", counts);
  const Value of_dates = SecondsOfDates(Where(is_date, texts, "1970-01-01"));
  const Value seconds = Where(is_date, of_dates, SecondsOfCounts(Cast(counts, kDouble)));
  return Where(is_missing, data::kNoTime, seconds);
}

Value KeysOfTimePart(data::TimePart part, const Value& seconds) {
  const Value is_missing = Node("Equal", {seconds, data::kNoTime});
  const Value known = Where(is_missing, 0, seconds);
  const int64_t unit = part == data::TimePart::kHour ? 3600 : data::kSecondsInDay;
  Value key = (known - known % unit) / unit;  // Rounded down.
  if (part == data::TimePart::kHour) key = key % 24;
  if (part == data::TimePart::kWeekday) key = (key + 3) % 7;
  return Where(is_missing, kMissingKey, key);
}

Value Mixed(const Value& keys) {
  const auto folded = [](const Value& x, uint64_t shift) {
    const Value high =
        Node("BitShift", {Cast(x, kUint64), shift}, TextAttribute("direction", "RIGHT"));
    return Node("BitwiseXor", {x, Cast(high, kInt64)});
  };
  const Value once = folded(keys, 30) * static_cast<int64_t>(0xbf58476d1ce4e5b9);
  return folded(folded(once, 27) * static_cast<int64_t>(0x94d049bb133111eb), 31);
}

}  // namespace rowmill::exports::onnx
