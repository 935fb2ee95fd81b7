// Small functions on strings.
#pragma once

#include <cstdint>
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
