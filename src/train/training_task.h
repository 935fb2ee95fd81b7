// The interface between the training loop and a kind of model.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "base/function_ref.h"
#include "data/batch/batch.h"
#include "data/batch/pass_options.h"
#include "data/text/pipe_pauses.h"
#include "eval/scorer.h"
#include "train/report/report.h"
#include "train/run_plan.h"
#include "train/stopping.h"

namespace rowmill::train {

// What the training loop needs to know of a kind of model and its data: click files, a graph or
// events. Every worker makes the same calls in the same order, unless a method says otherwise.
class TrainingTask {
 public:
  virtual ~TrainingTask() = default;

  virtual RunPlan& plan() = 0;
  virtual const RunOptions& options() const = 0;  // Complete.
  virtual Stopping::Facts StoppingFacts() const = 0;
  // For messages.
  virtual std::string InputName() const { return options().Inputs().front().front(); }

  // For the chief alone, before a new run's first step: saves what the model keeps of its input.
  virtual void SaveInput(const checkpoint::ModelDirectory& /*out*/) {}

  // Calls `train` with the source of one pass, or of a pipe's records up to its next pause.
  virtual void MakePass(data::PassOptions pass, FunctionRef<void(data::Source&)> train) = 0;
  // For a click model: what it has predicted for such a batch, before learning from it.
  virtual void NotePredictions(const data::Batch& /*batch*/, ConstMatrix /*logits*/) {}
  // Of such a batch. A model without a label for each example has none.
  virtual store::LabelStats LabelsOf(const data::Batch& /*batch*/) const { return {}; }

  // Null unless the input is a pipe.
  virtual data::PipePauses* pipe() { return nullptr; }
  // For the chief alone: how its latest examples were predicted, just before each was learnt from.
  virtual std::optional<eval::Metrics> Progressive() { return std::nullopt; }

  // These use the weights in the worker's tables.

  // On the validation set if there is one, or else on what the last pass held out.
  virtual eval::Evaluation Validate() = 0;
  virtual bool HasTest() const = 0;
  // Only the chief's result counts.
  virtual eval::Metrics Test() = 0;
  // Whether the tables must hold the finished model, even if it is an earlier epoch's.
  virtual bool needs_final_weights() const { return false; }
  // For a finished graph network: saves every node's embedding, and lists that in the manifest.
  virtual void SaveEmbeddings(const checkpoint::ModelDirectory& /*out*/) {}
  // These two are for the chief alone. The first follows each Validate that may be the one to show.
  virtual void KeepForReport() {}
  virtual ReportExtras ForReport() = 0;

  // Adds the processes that the worker does not know of.
  virtual void AddProcessReports(std::vector<store::TaskReport>& /*tasks*/) {}
};

}  // namespace rowmill::train
