// The layers that pass messages along a subgraph's edges. Each input has a row for each node that
// sends, and the output for the first few of them, which receive.

#pragma once

#include "kernels/matrix.h"
#include "nn/graph_batch.h"
#include "nn/lowering/step_program.h"

namespace rowmill::nn {

// Sets each row of `out` to the weighted sum of its node's messages. If `out` is twice as wide as
// `in`, the node's own row comes first, as GraphSAGE has it.
void SumMessages(ConstMatrix in, const WeightedLists& messages, Matrix out);

// The messages from a layer's first input to its own nodes.
StepProgram::Lists MessagesOf(const LayerSpec& layer, StepProgram& program);

}  // namespace rowmill::nn
