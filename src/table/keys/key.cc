#include "table/keys/key.h"

#include <charconv>

namespace rowmill::table {

Id IdOf(std::string_view text) {
  const bool negative = text.starts_with('-');
  const char* digits = text.data() + (negative ? 1 : 0);
  const char* end = text.data() + text.size();
  uint64_t value = 0;
  const auto [stop, error] = std::from_chars(digits, end, value);
  const std::string_view rest(stop, end);
  const bool integer = error == std::errc() && (*digits != '0' || stop == digits + 1) &&
                       (rest.empty() || (rest.size() > 1 && rest[0] == '.' &&
                                         rest.find_first_not_of('0', 1) == rest.npos));
  if (integer && (!negative || value == 0)) return {value, {}};
  if (integer && value <= uint64_t{1} << 63)
    return {KeyOfNegative(static_cast<int64_t>(0 - value)), {text.data(), stop}};
  return {HashText(text), text};
}

std::string TextOf(Id id) {
  return id.name.empty() && id.key != kMissingKey ? std::to_string(id.key) : std::string(id.name);
}

}  // namespace rowmill::table
