// What the encoder does to a cell, as ONNX nodes. Each takes and returns tensors of any shape.
#pragma once

#include <string>
#include <vector>

#include "data/schema/schema.h"
#include "export/onnx_graph.h"

namespace rowmill::exports::onnx {

// The ways of writing an id that the column takes for this one, as far as they are usual.
std::vector<std::string> SpellingsOf(const data::Column& column, table::Id id);

// From doubles to doubles: rounded as the column rounds them, and NaN where they are missing.
Value CleanNumbers(const data::Column& column, const Value& numbers);
// From those to floats. NaN gives 0.
Value ScaledNumbers(const data::Scaling& scaling, const Value& numbers);

// Keys are int64, with the bits of a table::Key.
inline constexpr auto kMissingKey = static_cast<int64_t>(table::kMissingKey);

// From one clean number for each example.
Value KeysOfRanges(const data::Column& column, const Value& numbers);
// From one text for each example to its seconds since 1970, or data::kNoTime. Text that is neither
// a number nor a date in UTC makes the runtime fail.
Value SecondsOf(const data::Column& time, const Value& texts);
Value KeysOfTimePart(data::TimePart part, const Value& seconds);
// As rowmill::Mix.
Value Mixed(const Value& keys);

}  // namespace rowmill::exports::onnx
