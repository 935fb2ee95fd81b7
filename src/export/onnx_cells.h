// What the encoder does to a cell, as ONNX nodes. Each takes and returns tensors of any shape.
#pragma once

#include <string>
#include <vector>

#include "data/schema/schema.h"
#include "export/onnx_graph.h"

namespace rowmill::exports {

// The ways of writing an id that the column takes for this one, as far as they are usual.
std::vector<std::string> SpellingsOf(const data::Column& column, table::Id id);

// From doubles to doubles: rounded as the column rounds them, and NaN where they are missing.
OnnxGraph::Name CleanNumbers(const data::Column& column, const OnnxGraph::Name& numbers,
                             OnnxGraph& graph);
// From those to floats. NaN gives 0.
OnnxGraph::Name ScaledNumbers(const data::Scaling& scaling, const OnnxGraph::Name& numbers,
                              OnnxGraph& graph);

// Keys are int64, with the bits of a table::Key.

// From one clean number for each example.
OnnxGraph::Name KeysOfRanges(const data::Column& column, const OnnxGraph::Name& numbers,
                             OnnxGraph& graph);
// From one text for each example to its seconds since 1970, or data::kNoTime. Text that is neither
// a number nor a date in UTC makes the runtime fail.
OnnxGraph::Name SecondsOf(const data::Column& time, const OnnxGraph::Name& texts, OnnxGraph& graph);
OnnxGraph::Name KeysOfTimePart(data::TimePart part, const OnnxGraph::Name& seconds,
                               OnnxGraph& graph);
// As rowmill::Mix.
OnnxGraph::Name Mixed(const OnnxGraph::Name& keys, OnnxGraph& graph);

}  // namespace rowmill::exports
