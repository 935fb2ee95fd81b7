// Makes synthetic click data for the demo and the benchmarks.
#pragma once

#include <cstdint>

#include "io/output_file.h"

namespace rowmill::data {

struct GeneratedClicks {
  double click_rate = 0;
  // The loss of the model that made the labels, which no trained one can beat.
  double true_logloss = 0;
};

// Writes a click log in Criteo's layout: a label, 13 counts and 26 ids with Zipf(1.05) tails over
// the Kaggle set's cardinalities. Labels come from one fixed rank-4 factorisation machine. `seed`
// picks the rows, so a file with another seed is a test set for the same task.
GeneratedClicks GenerateClicks(uint64_t rows, uint64_t seed, io::OutputFile& out);

}  // namespace rowmill::data
