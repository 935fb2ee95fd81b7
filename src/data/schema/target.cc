#include "data/schema/target.h"

#include <nlohmann/json.hpp>

#include <algorithm>
#include <array>
#include <cmath>
#include <map>
#include <unordered_map>

#include "base/text.h"
#include "data/cells/values.h"

namespace rowmill::data {
namespace {

// One label, in all its spellings.
struct LabelCount {
  std::string text;  // Canonical.
  size_t count = 0;
  size_t first_row = 0;
  std::optional<double> number;
};

// Commonest first.
std::vector<LabelCount> CountWords(std::span<const std::string_view> labels) {
  std::unordered_map<std::string_view, LabelCount, TextHash> spellings;
  for (size_t row = 0; row < labels.size(); ++row) {
    if (IsMissing(labels[row])) continue;
    ++spellings.try_emplace(labels[row], LabelCount{.first_row = row}).first->second.count;
  }
  std::map<std::string, LabelCount> merged;
  for (const auto& [cell, spelling] : spellings) {
    const std::string text = CanonicalLabel(cell);
    const LabelCount uncounted{
        .text = text, .first_row = spelling.first_row, .number = ParseNumber(cell)};
    LabelCount& word = merged.try_emplace(text, uncounted).first->second;
    word.count += spelling.count;
    word.first_row = std::min(word.first_row, spelling.first_row);
    if (word.number && !std::isfinite(*word.number)) word.number.reset();
  }
  std::vector<LabelCount> words;
  words.reserve(merged.size());
  for (const auto& [text, word] : merged) words.push_back(word);
  std::ranges::stable_sort(words, std::greater(), &LabelCount::count);
  return words;
}

template <class Predicate>
size_t CountLabels(std::span<const LabelCount> words, const Predicate& wanted) {
  size_t count = 0;
  for (const LabelCount& word : words) count += wanted(word) ? word.count : 0;
  return count;
}

std::optional<float> UsualLabel(const LabelCount& word) { return Target().Parse(word.text); }

size_t CountOf(std::span<const LabelCount> words, std::string_view text) {
  return CountLabels(words, [&](const LabelCount& word) { return word.text == text; });
}

// A typing error or a row of totals must not make another task of a binary one. It is reported
// when it is trained on.
Task GuessTask(std::span<const LabelCount> words) {
  constexpr size_t kFewIntegers = 10;
  constexpr size_t kFewInARow = 32;
  if (words.size() <= 2) return Task::kBinary;
  const size_t all = CountLabels(words, [](const LabelCount&) { return true; });
  const size_t strays = std::max<size_t>(2, all / 1000);
  const size_t unusual =
      CountLabels(words, [](const LabelCount& word) { return !UsualLabel(word); }) +
      std::min(CountOf(words, "0"), CountOf(words, "-1"));
  const bool repeats = words[0].count > 1;
  if (repeats && std::min(unusual, all - words[0].count - words[1].count) <= strays)
    return Task::kBinary;

  std::vector<double> numbers;
  for (const LabelCount& word : words) {
    if (word.number) numbers.push_back(*word.number);
  }
  if (CountLabels(words, [](const LabelCount& word) { return !word.number; }) >
      std::min(strays, all / 2))
    return Task::kMulticlass;
  const auto [lowest, highest] = std::ranges::minmax(numbers);
  const bool integers = std::ranges::all_of(numbers, [](double x) { return x == std::floor(x); });
  const bool in_a_row = highest - lowest < static_cast<double>(numbers.size());
  return integers && repeats && numbers.size() <= (in_a_row ? kFewInARow : kFewIntegers)
             ? Task::kMulticlass
             : Task::kRegression;
}

// Whether `word` is the opposite of `other`, and the negative of the two.
bool Negates(std::string_view word, std::string_view other) {
  using Pair = std::pair<std::string_view, std::string_view>;
  constexpr std::array kPairs = {Pair{"n", "y"}, Pair{"f", "t"}, Pair{"off", "on"},
                                 Pair{"neg", "pos"}, Pair{"negative", "positive"}};
  if (word == "no" || word == "false" || other == "yes" || other == "true") return true;
  if (std::ranges::count(kPairs, Pair{word, other}) != 0) return true;
  // As in "not clicked", "no_click" and "nonbuyer".
  if (!word.ends_with(other)) return false;
  std::string_view prefix = word.substr(0, word.size() - other.size());
  prefix = prefix.substr(0, prefix.find_last_not_of(" _-") + 1);
  return prefix == "no" || prefix == "not" || prefix == "non" || prefix == "un";
}

// Of two labels without a meaning the rarer is positive, but only where another day's data would
// agree on which that is.
Target TargetOfTwo(const LabelCount& common, const LabelCount& rare,
                   std::span<const Record> records) {
  if (Negates(rare.text, common.text)) return {.positive = common.text, .negative = rare.text};
  const auto all = static_cast<double>(common.count + rare.count);
  const auto lead = static_cast<double>(common.count - rare.count);
  // At most 40%, and two standard errors from a half.
  if (Negates(common.text, rare.text) || lead >= std::max(0.2 * all, 2 * std::sqrt(all)))
    return {.positive = rare.text, .negative = common.text};
  throw BadRecord(records[rare.first_row],
                  fmt::format("the labels '{}' and '{}' are about equally common, so it is not "
                              "clear which one to predict. Name it with --positive",
                              Printable(common.text), Printable(rare.text)));
}

Target BinaryTarget(std::vector<LabelCount> words, std::span<const Record> records,
                    const std::string& positive) {
  if (!positive.empty()) {
    const std::string wanted = CanonicalLabel(positive);
    if (words.size() > 1 && CountOf(words, wanted) == 0) {
      throw InputError("--positive is '{}', but the labels are '{}' and '{}'", Printable(positive),
                       Printable(words[0].text), Printable(words[1].text));
    }
    const bool one_against_rest = GuessTask(words) != Task::kBinary;
    std::erase_if(words, [&](const LabelCount& word) { return word.text == wanted; });
    return {.positive = wanted, .negative = words.empty() || one_against_rest ? "" : words[0].text};
  }
  if (CountOf(words, "0") != 0 && CountOf(words, "-1") != 0 && CountOf(words, "1") != 0) {
    // Three classes must not pass for two.
    return {.positive = "1", .negative = CountOf(words, "0") >= CountOf(words, "-1") ? "0" : "-1"};
  }
  const bool has_both = std::ranges::count(words, 1.0F, UsualLabel) != 0 &&
                        std::ranges::count(words, 0.0F, UsualLabel) != 0;
  if (has_both || words.empty() || (words.size() == 1 && UsualLabel(words[0]))) return {};
  if (words.size() == 1) {
    throw BadRecord(
        records[words[0].first_row],
        fmt::format(
            "all {} labels are '{}'. Check --label, or name the positive one with --positive",
            FormatCount(words[0].count), Printable(words[0].text)));
  }
  return TargetOfTwo(words[0], words[1], records);
}

Target RegressionTarget(std::span<const LabelCount> words) {
  const auto count = static_cast<double>(
      CountLabels(words, [](const LabelCount& word) { return word.number.has_value(); }));
  const auto mean_of = [&](const auto& function) {
    double sum = 0;
    for (const LabelCount& word : words) {
      if (word.number) sum += function(*word.number) * (static_cast<double>(word.count) / count);
    }
    return sum;
  };
  const double center = mean_of([](double x) { return x; });
  const double spread = std::sqrt(mean_of([&](double x) { return (x - center) * (x - center); }));
  if (!std::isfinite(spread))
    throw InputError("the labels are too large to learn. Scale them down");
  return {.task = Task::kRegression, .center = center, .spread = spread > 0 ? spread : 1};
}

Target MulticlassTarget(std::vector<LabelCount> words, std::span<const std::string_view> labels,
                        const Record& first, bool chosen) {
  if (words.size() < 2 || words.size() > Target::kMaxClasses) {
    throw BadRecord(first, fmt::format("the label has {} different values in {} records, "
                                       "and there can be from 2 to {} classes. If another column "
                                       "is the label, name it with --label",
                                       FormatCount(words.size()), FormatCount(labels.size()),
                                       FormatCount(Target::kMaxClasses)));
  }
  // Among numbers, a word is a fault and not a class.
  const size_t numbers =
      CountLabels(words, [](const LabelCount& w) { return w.number.has_value(); });
  if (!chosen && numbers * 100 >= labels.size() * 99)
    std::erase_if(words, [](const LabelCount& word) { return !word.number; });
  std::ranges::sort(words, {},
                    [](const LabelCount& word) { return std::tie(word.number, word.text); });
  Target target{.task = Task::kMulticlass};
  for (const LabelCount& word : words)
    target.AddClass(word.number ? word.text : std::string(labels[word.first_row]));
  return target;
}

}  // namespace

void Target::AddClass(std::string name) {
  class_places.emplace(CanonicalLabel(name), classes.size());
  classes.push_back(std::move(name));
}

std::optional<float> Target::Parse(std::string_view cell) const {
  if (task == Task::kRegression) {
    const double scaled = (ParseNumber(cell).value_or(NAN) - center) / spread;
    return std::abs(scaled) < 1e30 ? std::optional(static_cast<float>(scaled)) : std::nullopt;
  }
  const std::string word = CanonicalLabel(cell);
  if (task == Task::kMulticlass) {
    const auto found = class_places.find(word);
    if (found == class_places.end()) return std::nullopt;
    return static_cast<float>(found->second);
  }
  if (!positive.empty()) {
    if (word == positive) return 1.0F;
    if (negative.empty() ? !IsMissing(cell) : word == negative) return 0.0F;
    return std::nullopt;
  }
  if (word == "1" || word == "yes" || word == "true") return 1.0F;
  if (word == "0" || word == "-1" || word == "no" || word == "false") return 0.0F;
  return std::nullopt;
}

std::string Target::Complaint(std::string_view cell) const {
  if (IsMissing(cell)) return "the label is missing";
  const std::string start = fmt::format("the label is '{}', but must be", Printable(cell));
  if (task == Task::kRegression) return start + " a finite number";
  if (task == Task::kMulticlass) {
    return fmt::format("{} one of the classes that the model has: {}", start,
                       Printable(Join(classes, ", "), 200));
  }
  return fmt::format(
      "{} binary: {}. If another column is the label, name it with --label; for another kind of "
      "label, give --task",
      start,
      positive.empty() ? "1, yes or true, or 0, -1, no or false"
                       : fmt::format("'{}' or '{}'", Printable(positive), Printable(negative)));
}

std::string Target::Describe() const {
  if (task == Task::kRegression) return "regression";
  if (task == Task::kMulticlass)
    return fmt::format("{} classes: {}", classes.size(), Printable(Join(classes, ", ")));
  return positive.empty() ? "binary" : fmt::format("'{}' is positive", Printable(positive));
}

Json Target::ToJson() const {
  Json json = {{"task", NameOf(task)}};
  if (task == Task::kBinary)
    json.update({{"positive", positive}, {"negative", negative}, {"negative_rate", negative_rate}});
  if (task == Task::kRegression) json.update({{"center", center}, {"spread", spread}});
  if (task == Task::kMulticlass) json["classes"] = classes;
  if (share != 1) json["share"] = share;
  if (implies) json["implies"] = *implies;
  return json;
}

Target Target::FromJson(const Json& json) {
  Target target{.share = json.value("share", 1.0),
                .task = Named<Task>(kTaskNames, json.at("task").get<std::string>(), "task"),
                .positive = json.value("positive", ""),
                .negative = json.value("negative", ""),
                .negative_rate = json.value("negative_rate", 1.0),
                .center = json.value("center", 0.0),
                .spread = json.value("spread", 1.0)};
  for (const Json& name : json.value("classes", Json::array())) target.AddClass(name);
  if (json.contains("implies")) target.implies = json["implies"].get<size_t>();
  return target;
}

Target DetectTarget(std::span<const std::string_view> labels, std::span<const Record> records,
                    const ColumnOptions& options) {
  std::vector<LabelCount> words = CountWords(labels);
  const Task task = !options.task.empty()       ? Named<Task>(kTaskNames, options.task, "task")
                    : !options.positive.empty() ? Task::kBinary
                                                : GuessTask(words);
  if (task != Task::kBinary && (!options.positive.empty() || options.negative_rate)) {
    throw InputError("--{} is for a binary label, but the task is {}",
                     options.negative_rate ? "negative-rate" : "positive", NameOf(task));
  }
  if (task == Task::kRegression) return RegressionTarget(words);
  if (task == Task::kMulticlass)
    return MulticlassTarget(std::move(words), labels, records.front(), !options.task.empty());
  Target target = BinaryTarget(std::move(words), records, options.positive);
  target.negative_rate = options.negative_rate.value_or(1);
  return target;
}

Target DetectOneOfSeveral(std::string_view name, std::span<const std::string_view> labels,
                          std::span<const Record> records, ColumnOptions options) {
  if (options.negative_rate)
    throw InputError("--negative-rate is for one label: sampling by it would skew the others");
  const std::vector<LabelCount> words = CountWords(labels);
  if (words.empty()) {
    throw InputError("the label '{}' is missing in all {} records that were sampled",
                     Printable(name), FormatCount(labels.size()));
  }
  const bool has_classes = options.task.empty()
                               ? options.positive.empty() && GuessTask(words) == Task::kMulticlass
                               : options.task == NameOf(Task::kMulticlass);
  if (has_classes && (!options.task.empty() || !words[0].number)) {
    throw InputError(
        "the label '{}' has {} classes, but each of several labels is binary or a number. Train a "
        "model for it alone",
        Printable(name), words.size());
  }
  if (has_classes) options.task = NameOf(Task::kRegression);
  return DetectTarget(labels, records, options);
}

}  // namespace rowmill::data
