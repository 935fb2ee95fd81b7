// Decides between a new run, an update and a resumption.
#pragma once

#include <cstdint>
#include <functional>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "checkpoint/manifest.h"
#include "checkpoint/model_directory.h"
#include "checkpoint/warm_start/pretrained.h"
#include "checkpoint/warm_start/reshape.h"
#include "data/source/input_files.h"
#include "train/train_options.h"
#include "train/train_state.h"

namespace rowmill::train {

// Where a run starts: afresh, from another model, or from its own checkpoint. Planning changes no
// file, and every worker of a job comes to the same plan.
struct RunPlan {
  checkpoint::Manifest manifest;
  TrainState state;
  std::optional<checkpoint::SavedTables> saved;
  bool resumed = false;
  // The model in use in the folder, if this run goes on from it and so is to replace it.
  std::optional<checkpoint::SavedTables> predecessor;
  // The weights that the run began with, unless it began afresh, or they are in manifest.start.
  std::optional<checkpoint::SavedTables> origin;
  // Set if `saved` has other tables than the manifest, and must first be rewritten.
  std::optional<checkpoint::Reshaping> reshaping;
  // The sparse tables that every epoch starts from those weights again. docs/models.md says why.
  std::vector<size_t> rewound_tables;
  // For whenever the tables start afresh.
  std::vector<checkpoint::PretrainedVectors> pretrained;
  // These are printed before the training.
  std::vector<std::string> description;
  std::vector<std::string> warnings;

  // These fill in `options` from the saved model, through the lists, which are bound to them.
  void StartFrom(const checkpoint::ModelDirectory& source, checkpoint::ModelKind kind,
                 RunOptions& options, const OptionList& structural, const OptionList& recorded);
  void Resume(const checkpoint::ModelDirectory& out, checkpoint::Manifest checkpoint,
              checkpoint::ModelKind kind, RunOptions& options, const OptionList& recorded);
  // After StartFrom, once state.records is known. If the model's batch and rates were chosen for a
  // far smaller input, this leaves them to be chosen again, but for those that the user has
  // `given`.
  bool Outgrow(const OptionList& recorded, const Json& given);
  // A folder or a glob in --data easily takes in the files that are meant to judge the model.
  void LeaveOutOfData(const std::vector<data::InputFile>& scored, std::string_view flag,
                      std::vector<data::InputFile>& data);
  void RequireSameInput(bool is_same, const std::string& folder) const;
  // For a run that is not resumed, once state.records is known: completes the steps' and the
  // optimizers' options. Returns the sparse optimizer and the dense one.
  std::pair<table::Optimizer, table::Optimizer> Begin(RunOptions& options, uint64_t fingerprint);
  // For such a run, once its tables have been described.
  void SetStorage(RunOptions& options);
  // Last of all: settles the run's place among the others in its folder.
  void PlaceIn(const checkpoint::ModelDirectory& out, const RunOptions& options);

  // Whether the run can return to the weights that it began with, or has done so. A checkpoint of
  // format 1 does not say which those were.
  bool can_restart() const;
  // The step of those weights.
  uint64_t first_step() const { return manifest.tables.front().optimizer.schedule.earlier_steps; }
};

// The checkpoint in `out` that the run goes on from, if any. A run in place goes on only from one
// of the same input, and otherwise starts from the model there, even with --resume.
std::optional<checkpoint::Manifest> FindCheckpoint(
    const RunOptions& options, const checkpoint::ModelDirectory& out,
    const std::function<bool(const TrainState&)>& has_same_input = {});
// Throws an InputError if the run would replace a model without being told to.
void RequireRoom(const RunOptions& options, const checkpoint::ModelDirectory& out);

}  // namespace rowmill::train
