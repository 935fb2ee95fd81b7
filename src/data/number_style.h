#pragma once

#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

// Numbers as spreadsheets write them for people: 1,234.5 or 1.234,5 or 1 234,5.
namespace rowmill {

// The cell with a decimal point and no grouping, if it is a number whose decimal mark is `mark`.
std::optional<std::string> PlainNumber(std::string_view cell, char mark);

struct NumberStyle {
  char mark = '.';
  // For each of a file's columns, whether its cells go through PlainNumber. Empty if none does.
  std::vector<bool> columns;
};

// Judges a file by some of its rows, unless `chosen` is "point" or "comma". Throws an InputError
// that starts with `file` if they could be read either way.
NumberStyle SniffNumberStyle(std::span<const std::vector<std::string>> rows, size_t columns,
                             char separator, std::string_view chosen, std::string_view file);

}  // namespace rowmill
