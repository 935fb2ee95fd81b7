#include "data/schema/column_names.h"

#include <fmt/format.h>

#include <algorithm>
#include <charconv>
#include <utility>

#include "base/text.h"

namespace rowmill::data {
namespace {

std::optional<std::string> Stem(std::string_view name,
                                std::initializer_list<std::string_view> endings) {
  const std::string folded = FoldName(name);
  for (const std::string_view ending : endings) {
    if (folded.ends_with(ending)) return folded.substr(0, folded.size() - ending.size());
  }
  return std::nullopt;
}

}  // namespace

void ColumnNames::Add(std::string name, ColumnShape shape) {
  names.push_back(std::move(name));
  shapes.push_back(shape);
}

std::optional<size_t> ColumnNames::Find(std::string_view name) const {
  auto found = std::ranges::find(names, name);
  if (found != names.end()) return found - names.begin();
  size_t position = 0;
  const char* end = name.data() + name.size();
  if (std::from_chars(name.data(), end, position).ptr == end) {
    return position >= 1 && position <= names.size() ? std::optional(position - 1) : std::nullopt;
  }
  found = std::ranges::find(names, LooseName(name), LooseName);
  return found != names.end() ? std::optional<size_t>(found - names.begin()) : std::nullopt;
}

std::string FoldName(std::string_view name) {
  std::string folded = Lower(name);
  // Between digits they matter: the range 2-14 is not the column 214.
  if (name.empty() || IsDigit(name[0])) return folded;
  std::erase_if(folded, [](char c) { return c == ' ' || c == '_' || c == '-'; });
  return folded;
}

DeclaredType TakeDeclaredType(std::string_view& name) {
  using enum DeclaredType;
  for (const auto& [ending, type] : {std::pair<std::string_view, DeclaredType>{":token", kId},
                                     {":token_seq", kIds},
                                     {":float", kNumber},
                                     {":float_seq", kIds}}) {
    if (!name.ends_with(ending)) continue;
    name.remove_suffix(ending.size());
    return type;
  }
  return kNone;
}

std::string LooseName(std::string_view name) {
  TakeDeclaredType(name);
  if (name.size() > 1 && name[0] == '#') name.remove_prefix(1);
  return FoldName(name);
}

std::optional<std::string> StemOfIds(std::string_view name) {
  return Stem(name, {"id", "ids", "idx", "index", "indices"});
}

std::optional<std::string> StemOfValues(std::string_view name) {
  return Stem(name, {"val", "vals", "value", "values", "weight", "weights"});
}

ColumnMap::ColumnMap(const ColumnNames& columns) : shapes_(columns.shapes) {
  const auto has_listed_numbers = [&](const Slot& slot) {
    return IsSparseText(columns.format) ||
           (columns.format == Format::kColumnar && slot.shape.is_list && slot.shape.separator == 0);
  };
  for (size_t column = 0; column < size(); ++column) {
    std::string_view name = columns.names[column];
    all_.push_back(column);
    (shapes_[column].is_list ? lists_ : singles_).push_back(column);
    Slot* last = slots_.empty() ? nullptr : &slots_.back();
    if (last != nullptr && name == fmt::format("{}[{}]", last->name, last->width) &&
        last->column + last->width == column && !last->shape.is_list) {
      ++last->width;
    } else if (last != nullptr && has_listed_numbers(*last) && name.starts_with(last->name + ':')) {
      last->numbers.Add(name.substr(last->name.size() + 1), column);
      listed_numbers_.push_back(column);
    } else {
      if (name.ends_with("[0]")) name.remove_suffix(3);
      by_name_.Add(name, slots_.size());
      by_folded_name_.emplace(FoldName(name), slots_.size());
      slots_.push_back({.name = std::string(name), .column = column, .shape = shapes_[column]});
    }
  }
}

const ColumnMap::Slot* ColumnMap::FindFolded(std::string_view name) const {
  const auto found = by_folded_name_.find(FoldName(name));
  return found != by_folded_name_.end() ? &slots_[found->second] : nullptr;
}

}  // namespace rowmill::data
