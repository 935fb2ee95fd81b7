#pragma once

#include <memory>
#include <vector>

#include "data/input_files.h"
#include "data/record_reader.h"
#include "train/run_plan.h"

namespace rowmill {

struct ClickPlan : RunPlan {
  TrainOptions options;  // Complete.
  std::vector<InputFile> data;
  std::vector<InputFile> valid;
  std::vector<InputFile> test;
  // Set if the input is a pipe.
  std::unique_ptr<PipePauses> pipe;
  // The reader that has looked ahead in the input, and must therefore make the first pass. May be
  // null.
  std::unique_ptr<RecordReader> reader;
};

// Settles the options, the schema and the model, and finds what it can of bad input before any
// training.
ClickPlan PlanClicks(TrainOptions options, const ModelDirectory& out);

}  // namespace rowmill
