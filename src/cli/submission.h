// Runs a training command here, or under a scheduler.
#pragma once

#include <optional>

#include "base/function_ref.h"
#include "base/options.h"
#include "cli/command_line.h"
#include "train/train_options.h"

namespace rowmill::cli {

// Parses a training command's `flags`, which fill in `training`, and prints what `run` returns.
// With --on it submits the command instead, as a job with no job file. Each task of that runs the
// same command, and finds its place from OpenPAI's variables.
void TrainOrSubmit(CommandLine& line, const OptionList& flags, const train::RunOptions& training,
                   FunctionRef<std::optional<api::CommandResult>()> run);

}  // namespace rowmill::cli
