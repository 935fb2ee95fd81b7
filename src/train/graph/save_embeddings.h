// Saves a finished network's embedding of every node.
#pragma once

#include "checkpoint/model_directory.h"
#include "eval/graph_scorer.h"

namespace rowmill::train {

// Every worker calls it, and gets the snapshot of one table.
checkpoint::Snapshot SaveAllEmbeddings(eval::GraphScorer& scorer,
                                       const checkpoint::ModelDirectory& out);

}  // namespace rowmill::train
