// Small functions on strings.
#pragma once

#include <charconv>
#include <cstdint>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

namespace rowmill {

constexpr bool IsDigit(char c) { return c >= '0' && c <= '9'; }

// Without leading and trailing spaces, tabs and line ends.
std::string_view Trim(std::string_view text);
std::vector<std::string_view> Split(std::string_view text, char separator);
std::string Join(std::span<const std::string> parts, std::string_view separator);
// ASCII letters only.
std::string Lower(std::string_view text);
bool EqualsIgnoringCase(std::string_view a, std::string_view b);

// Nothing unless all of the text is a whole number that fits the type.
template <class Integer>
std::optional<Integer> ParseInteger(std::string_view text, int base = 10) {
  Integer value = 0;
  const auto [stop, error] = std::from_chars(text.begin(), text.end(), value, base);
  return error == std::errc() && stop == text.end() ? std::optional(value) : std::nullopt;
}
// 64-bit values go into JSON as 16 hex digits, which every parser keeps exact. Any other text is an
// InputError.
std::string ToHex(uint64_t value);
uint64_t FromHex(const std::string& text);
// Turns the likes of %20 into their bytes, for those bytes that `is_escaped` accepts.
std::string PercentDecoded(
    std::string_view text, bool (*is_escaped)(uint8_t) = [](uint8_t /*byte*/) { return true; });

// A user's text, safe to show in a terminal: control bytes are escaped and a long text is cut.
std::string Printable(std::string_view text, size_t limit = 60);
bool IsUtf8(std::string_view text);
// For showing what may not be text, such as a file's name. Unless it is UTF-8, its bytes above 127
// are written as \xe9 is.
std::string AsUtf8(std::string_view bytes);

std::string FormatCount(uint64_t count);     // 1,234,567
std::string FormatRate(double per_second);   // 1.23M
std::string FormatBytes(uint64_t bytes);     // 1.2 MiB
std::string FormatDuration(double seconds);  // 0.25 s, 3m 05s

}  // namespace rowmill
