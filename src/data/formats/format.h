// The input formats, and how to recognise them.
#pragma once

#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "base/function_ref.h"

namespace rowmill::data {

// docs/input.md describes each. In all but the first and the last a record names the columns that
// it has, and the format is called keyed.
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
  kColumnar,  // Parquet, or a data frame.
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

// Whether most lines of libsvm start with label:weight. `is_label` says what a label may be.
bool HasWeightedLabels(const std::vector<std::string_view>& lines,
                       FunctionRef<bool(std::string_view)> is_label);

}  // namespace rowmill::data
