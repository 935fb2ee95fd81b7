#pragma once

#include <optional>
#include <string>
#include <string_view>
#include <vector>

namespace rowmill {

// docs/formats.md describes each. All but the first are keyed: a record names the columns it has.
enum class Format {
  kDelimited,
  kLibsvm,
  kLibffm,
  kVw,
  kPaddle,
  kPaddleReversed,
  kMultiSlot,
  kJsonLines,
  kTfRecord,
};

inline constexpr std::string_view kParquetSignature = "PAR1\x15";

// Whether a value is an id in a list unless it shows otherwise, and what is absent is zero.
constexpr bool IsSparseText(Format format) {
  return format >= Format::kLibsvm && format <= Format::kMultiSlot;
}

std::string_view NameOf(Format format);
// What --format takes.
std::vector<std::string> FormatNames();
Format FormatNamed(std::string_view name);

// Tells the format from the first lines of a text. Without labels several formats look alike, and
// the `expected` one is then preferred.
Format SniffTextFormat(const std::vector<std::string_view>& lines, std::optional<Format> expected);

}  // namespace rowmill
