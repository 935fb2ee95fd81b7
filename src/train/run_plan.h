// Decides between a new run, an update and a resumption.
#pragma once

#include <cstdint>
#include <functional>
#include <optional>
#include <string>
#include <vector>

#include "base/function_ref.h"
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

  // These three fill in `options` from the saved model.
  void StartFrom(const checkpoint::ModelDirectory& source, RunOptions& options);
  void Resume(const checkpoint::ModelDirectory& out, checkpoint::Manifest checkpoint,
              RunOptions& options);
  // Does whichever of those two the options ask for, if either, for an input of this fingerprint.
  void ResumeOrStartFrom(const checkpoint::ModelDirectory& out, RunOptions& options,
                         uint64_t fingerprint);
  // After StartFrom, once state.records is known. If the model's batch and rates were chosen for a
  // far smaller input, this leaves them to be chosen again, but for those that the user has
  // `given`.
  bool Outgrow(RunOptions& options, const Json& given);
  // A folder or a glob in --data easily takes in the files that are meant to judge the model.
  void LeaveOutOfData(const std::vector<data::InputFile>& scored, std::string_view flag,
                      std::vector<data::InputFile>& data);
  void RequireSameInput(bool is_same, const std::string& folder) const;
  // For a run that is not resumed, once state.records and `pretrained` are known: completes the
  // options that all runs have, and sets the manifest's tables to those that `describe` gives.
  using DescribeTables = FunctionRef<std::vector<table::TableSpec>(
      uint64_t seed, const table::Optimizer& sparse, const table::Optimizer& dense)>;
  void Begin(RunOptions& options, uint64_t fingerprint, DescribeTables describe);
  // Last of all: settles the run's place among the others in its folder.
  void PlaceIn(const checkpoint::ModelDirectory& out, const RunOptions& options);

  // Of a model of any kind.
  nn::Architecture Architecture() const;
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
// The model that the run will go on from, as far as can be told before its input is read: such a
// checkpoint, or else that of --init-from. Throws an InputError if it is of another kind.
std::optional<checkpoint::Manifest> FindEarlierModel(const RunOptions& options,
                                                     const checkpoint::ModelDirectory& out);
// Throws an InputError if the run would replace a model without being told to.
void RequireRoom(const RunOptions& options, const checkpoint::ModelDirectory& out);

}  // namespace rowmill::train
