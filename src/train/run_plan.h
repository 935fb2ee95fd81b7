#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "data/input_files.h"
#include "data/record_reader.h"
#include "store/manifest.h"
#include "store/model_directory.h"
#include "train/train_options.h"
#include "train/train_state.h"

namespace rowmill {

// Where a run starts: afresh, from another model, or from its own checkpoint.
struct RunPlan {
  TrainOptions options;  // Complete.
  std::vector<InputFile> data;
  std::vector<InputFile> valid;
  std::vector<InputFile> test;

  Manifest manifest;
  TrainState state;
  std::optional<SavedTables> saved;
  bool resumed = false;
  std::vector<std::string> warnings;  // About the columns.
  // The reader that has looked ahead in the input, and must therefore make the first pass. May be
  // null.
  std::unique_ptr<RecordReader> reader;
};

// Settles the options, the schema and the model, and finds what it can of bad input before any
// training. Changes no file. Every worker of a job comes to the same plan.
RunPlan PlanRun(TrainOptions options, const ModelDirectory& out);

}  // namespace rowmill
