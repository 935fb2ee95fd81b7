#include "data/formats/format.h"

#include <algorithm>
#include <array>
#include <set>

#include "base/error.h"
#include "base/text.h"
#include "data/cells/values.h"

namespace rowmill::data {
namespace {

using Lines = std::vector<std::string_view>;
using LineWords = std::vector<std::string_view>;

constexpr std::array<std::pair<std::string_view, Format>, 12> kFormatNames = {{
    {"csv", Format::kDelimited},
    {"tsv", Format::kDelimited},
    {"libsvm", Format::kLibsvm},
    {"libfm", Format::kLibsvm},
    {"libffm", Format::kLibffm},
    {"vw", Format::kVw},
    {"paddle", Format::kPaddle},
    {"paddle-reversed", Format::kPaddleReversed},
    {"multislot", Format::kMultiSlot},
    {"jsonl", Format::kJsonLines},
    {"tfrecord", Format::kTfRecord},
    {"parquet", Format::kColumnar},
}};

LineWords WordsOf(std::string_view line) {
  constexpr size_t kMostWords = 1 << 16;
  LineWords words;
  for (line = Trim(line); !line.empty() && words.size() < kMostWords;) {
    words.push_back(line.substr(0, line.find_first_of(" \t")));
    line = Trim(line.substr(words.back().size()));
  }
  return words;
}

bool IsPlainNumber(std::string_view text) { return ParseNumber(text).has_value(); }
bool IsDigits(std::string_view text) { return !text.empty() && std::ranges::all_of(text, IsDigit); }
bool HasSeparator(std::string_view text) { return text.find_first_of(",;|\"") != text.npos; }

// A few bad lines must not hide the format: they are reported as such later.
template <class Predicate>
bool Most(const Lines& lines, const Predicate& fits) {
  return std::ranges::count_if(lines, fits) * 2 > std::ssize(lines);
}

// "[label [importance]] [tag]|namespace ..."
bool IsVwLine(std::string_view line) {
  const size_t bar = line.find('|');
  const std::string_view head = line.substr(0, bar);
  if (bar == line.npos || head.find('\t') != head.npos) return false;
  const LineWords words = WordsOf(head);
  if (words.empty() || words[0].starts_with('\'')) return line.find(' ') != line.npos;
  return words.size() <= 4 && IsPlainNumber(words[0]) && (words.size() > 1 || head.ends_with(' '));
}

// As age:37 is, and 12:30 is not.
bool IsNamedNumber(std::string_view word) {
  const size_t colon = word.rfind(':');
  return colon != word.npos && !IsDigit(word[0]) && IsPlainNumber(word.substr(colon + 1));
}

// "1 | a | b" is a table with room around its bars, and "1 | a:2 | b:3" is not.
bool IsSpacedTableRow(std::string_view line) {
  constexpr size_t kLooked = 4096;
  const LineWords cells = Split(line.substr(0, kLooked), '|');
  return cells.size() > 2 && std::ranges::all_of(cells.begin() + 1, cells.end(), [](auto cell) {
           return (cell.empty() || cell.starts_with(' ')) &&
                  std::ranges::none_of(WordsOf(cell), IsNamedNumber);
         });
}

// "[label] id:value ...", with `colons` in each feature. A line may also be a label alone.
bool IsFeatureLine(std::string_view line, ptrdiff_t colons, bool labelled) {
  const LineWords words = WordsOf(line.substr(0, line.find('#')));
  if (words.empty()) return false;
  const bool is_label =
      words[0].find(':') == line.npos &&
      (!HasSeparator(words[0]) || (words.size() > 1 && IsDigit(words[0][0]) &&
                                   words[0].find_first_not_of("0123456789,") == line.npos));
  if (labelled && !is_label) return false;
  return std::all_of(words.begin() + (is_label ? 1 : 0), words.end(), [&](std::string_view word) {
    return word.starts_with("qid:") ||
           (std::ranges::count(word, ':') == colons && !HasSeparator(word) &&
            IsPlainNumber(word.substr(word.rfind(':') + 1)));
  });
}

// "slot:id ...". In "1::2024-01-31 08:30" the two colons separate a table's cells.
bool IsSlotLine(std::string_view line) {
  const LineWords words = WordsOf(line);
  if (words.size() < 2 || words[0].find("::") != line.npos) return false;
  return std::ranges::all_of(words, [](std::string_view word) {
    const size_t colon = word.find(':');
    return colon != word.npos && !HasSeparator(word.substr(0, colon));
  });
}

// Slots are a few small numbers, and signs are many large ones.
bool HasSlotsLast(const Lines& lines) {
  std::array<size_t, 2> longest{};
  for (const std::string_view line : lines) {
    if (!IsSlotLine(line)) continue;
    for (const std::string_view word : WordsOf(line)) {
      const size_t colon = word.find(':');
      if (!IsDigits(word.substr(colon + 1)) || !IsPlainNumber(word.substr(0, colon))) return false;
      longest = {std::max(longest[0], colon), std::max(longest[1], word.size() - colon - 1)};
    }
  }
  return longest[0] > longest[1];
}

// How many runs of "count values..." make up the line, or 0 if it is no such line.
size_t CountSlots(std::string_view line) {
  const LineWords words = WordsOf(line);
  if (!std::ranges::all_of(words, IsPlainNumber)) return 0;
  size_t slots = 0;
  for (size_t at = 0; at < words.size(); ++slots) {
    const double count = IsDigits(words[at]) ? ParseNumber(words[at]).value_or(0) : 0;
    if (count < 1 || count >= static_cast<double>(words.size() - at)) return 0;
    at += static_cast<size_t>(count) + 1;
  }
  return slots;
}

bool IsMultiSlot(const Lines& lines) {
  const size_t slots = CountSlots(lines[lines.size() / 2]);
  const auto fitting = std::ranges::count(lines, slots, CountSlots);
  return slots > 1 && fitting * 10 >= std::ssize(lines) * 9 && lines[0].find('\t') == lines[0].npos;
}

}  // namespace

// In Paddle's formats the first word is the label's slot, so one side of it is the same on every
// line and is found nowhere else.
bool HasWeightedLabels(const Lines& lines, FunctionRef<bool(std::string_view)> is_label) {
  std::array<std::set<std::string_view>, 2> first_sides;
  std::array<std::set<std::string_view>, 2> other_sides;
  const bool fits = Most(lines, [&](std::string_view line) {
    const LineWords words = WordsOf(line.substr(0, line.find('#')));
    if (!IsFeatureLine(line, 1, false) || words[0].find(':') == line.npos) return false;
    for (size_t i = 0; i < words.size(); ++i) {
      const size_t colon = words[i].find(':');
      auto& sides = i == 0 ? first_sides : other_sides;
      sides[0].insert(words[i].substr(0, colon));
      sides[1].insert(words[i].substr(colon + 1));
    }
    return is_label(words[0].substr(0, words[0].find(':')));
  });
  const auto is_slot = [&](size_t side) {
    return first_sides[side].size() == 1 && !other_sides[side].contains(*first_sides[side].begin());
  };
  return fits && !is_slot(0) && !(is_slot(1) && IsDigits(*first_sides[1].begin()));
}

std::string_view NameOf(Format format) {
  return std::ranges::find(kFormatNames, format, [](const auto& entry) { return entry.second; })
      ->first;
}

std::vector<std::string> FormatNames() {
  std::vector<std::string> names;
  names.reserve(kFormatNames.size());
  for (const auto& entry : kFormatNames) names.emplace_back(entry.first);
  return names;
}

Format FormatNamed(std::string_view name) {
  for (const auto& [known, format] : kFormatNames) {
    if (known == name) return format;
  }
  throw InputError("unknown format '{}'", Printable(name));
}

Format SniffTextFormat(const Lines& lines, std::optional<Format> expected) {
  using enum Format;
  if (expected == kColumnar) expected = kDelimited;
  if (lines.empty()) return expected == kTfRecord ? kDelimited : expected.value_or(kDelimited);
  const auto is_object = [](std::string_view line) {
    line = Trim(line);
    return line.starts_with('{') && Trim(line.substr(1)).starts_with('"');
  };
  if (is_object(lines[0]) || Most(lines, is_object)) return kJsonLines;

  const auto has_bar = [](std::string_view line) { return line.find('|') != line.npos; };
  if (expected == kVw ? Most(lines, has_bar)
                      : Most(lines, IsVwLine) && !std::ranges::all_of(lines, IsSpacedTableRow)) {
    return kVw;
  }
  for (const auto& [format, colons] : {std::pair{kLibsvm, 1}, {kLibffm, 2}}) {
    Lines with_features;
    std::ranges::copy_if(lines, std::back_inserter(with_features),
                         [](auto line) { return !IsPlainNumber(Trim(line)); });
    const auto fits = [&, format = format, colons = colons](std::string_view line) {
      return line.find(':') != line.npos && IsFeatureLine(line, colons, expected != format);
    };
    if (with_features.empty() ? expected == format : Most(with_features, fits)) return format;
  }
  if (Most(lines, IsSlotLine)) {
    if (expected == kPaddle || expected == kPaddleReversed) return *expected;
    if (HasWeightedLabels(lines, [](std::string_view word) { return IsPlainNumber(word); }))
      return kLibsvm;
    return HasSlotsLast(lines) ? kPaddleReversed : kPaddle;
  }
  return expected != kDelimited && IsMultiSlot(lines) ? kMultiSlot : kDelimited;
}

}  // namespace rowmill::data
