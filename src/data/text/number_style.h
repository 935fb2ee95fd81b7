// Numbers as spreadsheets write them for people: 1,234.5 or 1.234,5 or 1 234,5.
#pragma once

#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

namespace rowmill::data {

// The cell with a decimal point and no grouping, if it is a number whose decimal mark is `mark`.
std::optional<std::string> PlainNumber(std::string_view cell, char mark);

struct NumberStyle {
  char mark = '.';
  // For each of a file's columns, whether its cells go through PlainNumber. Empty if none does.
  std::vector<bool> columns;
};

struct Dialect;
struct FileLayout;

// Whether some cell could hold a decimal comma or a mark between thousands.
bool MayHaveNumberMarks(std::string_view text, const Dialect& dialect);

// Judges a file by some of its rows, unless `chosen` is "point" or "comma". If they could be read
// either way, the mark that a model was trained with decides. Without one that is an InputError.
NumberStyle SniffNumberStyle(std::span<const std::vector<std::string>> rows, const FileLayout& file,
                             std::string_view chosen, char known_mark);

}  // namespace rowmill::data
