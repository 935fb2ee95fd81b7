#include "base/text.h"

#include <fmt/format.h>
#include <fmt/ranges.h>
#include <simdjson.h>

#include <algorithm>

#include "base/error.h"

namespace rowmill {
namespace {

char LowerChar(char c) { return c >= 'A' && c <= 'Z' ? static_cast<char>(c - 'A' + 'a') : c; }

bool IsContinuation(char c) { return (static_cast<unsigned char>(c) & 0xc0) == 0x80; }

}  // namespace

std::string_view Trim(std::string_view text) {
  const auto is_space = [](char c) { return c == ' ' || c == '\t' || c == '\r' || c == '\n'; };
  while (!text.empty() && is_space(text.front())) text.remove_prefix(1);
  while (!text.empty() && is_space(text.back())) text.remove_suffix(1);
  return text;
}

std::vector<std::string_view> Split(std::string_view text, char separator) {
  std::vector<std::string_view> parts;
  for (size_t end = text.find(separator); end != text.npos; end = text.find(separator)) {
    parts.push_back(text.substr(0, end));
    text.remove_prefix(end + 1);
  }
  parts.push_back(text);
  return parts;
}

std::string Join(std::span<const std::string> parts, std::string_view separator) {
  return fmt::format("{}", fmt::join(parts, separator));
}

std::string Lower(std::string_view text) {
  std::string lower(text);
  std::ranges::transform(lower, lower.begin(), LowerChar);
  return lower;
}

bool EqualsIgnoringCase(std::string_view a, std::string_view b) {
  return std::ranges::equal(a, b, {}, LowerChar, LowerChar);
}

std::string ToHex(uint64_t value) { return fmt::format("{:016x}", value); }

uint64_t FromHex(const std::string& text) {
  const uint64_t value = ParseInteger<uint64_t>(text, 16).value_or(0);
  if (ToHex(value) != text) throw InputError("'{}' is not 16 hex digits", Printable(text));
  return value;
}

std::string PercentDecoded(std::string_view text, bool (*is_escaped)(uint8_t)) {
  std::string decoded;
  while (!text.empty()) {
    const std::optional<uint8_t> byte = text.size() >= 3 && text[0] == '%'
                                            ? ParseInteger<uint8_t>(text.substr(1, 2), 16)
                                            : std::nullopt;
    const bool is_escape = byte && is_escaped(*byte);
    decoded += is_escape ? static_cast<char>(*byte) : text[0];
    text.remove_prefix(is_escape ? 3 : 1);
  }
  return decoded;
}

std::string Printable(std::string_view text, size_t limit) {
  std::string shown;
  size_t characters = 0;
  // A character has at most four bytes, and the cut must not fall within one.
  size_t end = std::min(text.size(), 4 * limit + 4);
  while (end < std::min(text.size(), 4 * limit + 8) && IsContinuation(text[end])) ++end;
  for (const char c : AsUtf8(text.substr(0, end))) {
    if (!IsContinuation(c) && characters++ == limit) return shown + "...";
    const auto byte = static_cast<unsigned char>(c);
    // U+0080 to U+009F control a terminal too.
    if (byte >= 0x80 && byte < 0xa0 && shown.ends_with('\xc2')) {
      shown.replace(shown.size() - 1, 1, fmt::format("\\x{:02x}", byte));
      continue;
    }
    shown += byte < 0x20 || byte == 0x7f ? fmt::format("\\x{:02x}", byte) : std::string(1, c);
  }
  return shown;
}

bool IsUtf8(std::string_view text) { return simdjson::validate_utf8(text.data(), text.size()); }

std::string AsUtf8(std::string_view bytes) {
  if (IsUtf8(bytes)) return std::string(bytes);
  std::string text;
  for (const unsigned char byte : bytes)
    text += byte < 0x80 ? std::string(1, static_cast<char>(byte)) : fmt::format("\\x{:02x}", byte);
  return text;
}

std::string FormatCount(uint64_t count) {
  if (count < 1000) return std::to_string(count);
  return fmt::format("{},{:03}", FormatCount(count / 1000), count % 1000);
}

std::string FormatRate(double per_second) {
  if (per_second >= 1e6) return fmt::format("{:.2f}M", per_second / 1e6);
  if (per_second >= 1e3) return fmt::format("{:.1f}k", per_second / 1e3);
  return fmt::format("{:.0f}", per_second);
}

std::string FormatBytes(uint64_t bytes) {
  if (bytes < 1024) return fmt::format("{} B", bytes);
  auto value = static_cast<double>(bytes) / 1024;
  std::string_view units = "KMGTPE";
  for (; value >= 1024; value /= 1024) units.remove_prefix(1);
  return fmt::format("{:.1f} {}iB", value, units[0]);
}

std::string FormatDuration(double seconds) {
  if (seconds < 10) return fmt::format("{:.2f} s", seconds);
  const auto whole = static_cast<uint64_t>(seconds);
  if (whole < 60) return fmt::format("{} s", whole);
  if (whole < 3600) return fmt::format("{}m {:02}s", whole / 60, whole % 60);
  return fmt::format("{}h {:02}m", whole / 3600, whole / 60 % 60);
}

}  // namespace rowmill
