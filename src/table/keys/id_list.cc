#include "table/keys/id_list.h"

#include <algorithm>
#include <array>
#include <charconv>
#include <functional>
#include <numeric>

#include "base/error.h"

namespace rowmill::table {

void IdList::Add(Id id) {
  if (!id.name.empty()) {
    if (text_ == nullptr) text_ = std::make_unique<std::pmr::monotonic_buffer_resource>();
    auto* copy = static_cast<char*>(text_->allocate(id.name.size(), 1));
    list_.names.resize(size());
    list_.names.emplace_back(copy, id.name.copy(copy, id.name.size()));
  } else if (!list_.names.empty()) {
    list_.names.emplace_back();
  }
  list_.keys.push_back(id.key);
}

void IdList::Append(const KeyList& more) {
  if (more.names.empty()) return AppendPacked(more.keys, "");
  for (size_t i = 0; i < more.keys.size(); ++i) Add(more.IdAt(i));
}

void IdList::AppendIntegers(std::span<const int64_t> values) {
  if (std::reduce(values.begin(), values.end(), int64_t{0}, std::bit_or<>()) >= 0)
    return AppendPacked({reinterpret_cast<const Key*>(values.data()), values.size()}, "");
  std::array<char, 20> digits;
  for (const int64_t value : values) {
    if (value >= 0) {
      Add({static_cast<Key>(value)});
    } else {
      const char* end = std::to_chars(digits.begin(), digits.end(), value).ptr;
      Add({KeyOfNegative(value), {digits.data(), end}});
    }
  }
}

void IdList::AppendPacked(std::span<const Key> keys, std::string_view names) {
  if (names.empty()) {
    AppendAll(keys, list_.keys);
    if (!list_.names.empty()) list_.names.resize(size());
    return;
  }
  if (std::ranges::count(names, '\0') != std::ssize(keys))
    throw InputError("the names do not match the {} keys", keys.size());
  for (const Key key : keys) {
    const std::string_view name = names.data();
    Add({key, name});
    names.remove_prefix(name.size() + 1);
  }
}

void IdList::Clear() {
  list_.keys.clear();
  list_.names.clear();
  list_.counts.clear();
  text_.reset();
}

std::string IdList::PackNames() const {
  std::string packed;
  for (const std::string_view name : list_.names) (packed += name) += '\0';
  return packed;
}

}  // namespace rowmill::table
