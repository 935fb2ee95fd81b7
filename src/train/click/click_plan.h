// Plans the training of a click model.
#pragma once

#include <memory>
#include <vector>

#include "data/source/input_files.h"
#include "train/click/click_input.h"
#include "train/run_plan.h"

namespace rowmill::train {

struct ClickPlan : RunPlan {
  TrainOptions options;  // Complete.
  std::unique_ptr<ClickInput> input;
  std::vector<data::InputFile> valid;
  std::vector<data::InputFile> test;
};

// Settles the options, the schema and the model, and finds what it can of bad input before any
// training. Every worker calls it.
ClickPlan PlanClicks(TrainOptions options, const checkpoint::ModelDirectory& out,
                     store::Worker& worker, ThreadPool& pool);

}  // namespace rowmill::train
