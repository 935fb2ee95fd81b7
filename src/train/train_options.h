// The settings of training.
#pragma once

#include <cstdint>
#include <optional>
#include <set>
#include <string>
#include <vector>

#include "base/collective.h"
#include "base/options.h"
#include "checkpoint/manifest.h"
#include "data/batch/pass_options.h"
#include "data/source/data_options.h"
#include "kernels/dense/gemm.h"
#include "models/ranking/click_models.h"
#include "table/optimizer.h"
#include "table/spill/memory_policy.h"

namespace rowmill::train {

struct OptimizerOptions {
  std::string optimizer;
  std::optional<double> lr;
  std::optional<double> vector_lr;
  std::optional<double> epsilon;
  std::string dense_optimizer;
  std::optional<double> dense_lr;
  std::optional<double> momentum;
  std::optional<double> l1;
  std::optional<double> l2;
  std::optional<double> weight_decay;
  std::optional<double> clip;
  std::string lr_schedule;
  std::optional<int64_t> warmup_steps;
  std::optional<int64_t> decay_steps;
  // Not an option: how many times the usual batch a large input has been given.
  double batch_growth = 1;

  OptionList List();
  // Gives every unset option its default. `records` is the size of the input, if that is small.
  void Complete(int64_t batch, std::optional<uint64_t> records);

  // For complete options.
  table::Optimizer Sparse() const;
  table::Optimizer Dense() const;

 private:
  table::Optimizer Shared(const std::string& name, double rate) const;
};

// Which ids have rows in the sparse tables, and in how many bits.
struct StorageOptions {
  std::optional<int64_t> min_count;
  std::optional<int64_t> evict_after;
  std::optional<int64_t> max_rows;
  std::string row_type;

  OptionList List();
  // Gives every unset option its default.
  table::Storage Complete();
};

// How the input is cut into steps, and how a step is computed.
struct StepOptions {
  static constexpr int64_t kUsualBatch = 1024;
  static constexpr int64_t kUsualLanes = 8;
  static constexpr int64_t kMostUsualLanes = 64;

  std::optional<int64_t> batch;
  std::optional<int64_t> lanes;
  std::string epochs;
  std::optional<int64_t> seed;
  std::string shard;
  std::string precision;

  OptionList List();
  // How many lanes suit the batch.
  int64_t LanesFor(int64_t examples_of_a_lane) const;
  // Gives every unset option its default. `records` is the size of the input, if that is small.
  void Complete(std::optional<uint64_t> records);
  // Empty for auto.
  std::optional<uint64_t> FixedEpochs() const;
  kernels::Precision ProductPrecision() const;
  // For complete options: what all of this worker's passes have in common.
  data::PassOptions PassOf(const Collective& worker) const;
};

// What the process runs on. No result depends on the number of threads.
struct MachineOptions {
  std::optional<int64_t> threads;
  std::string isa;

  OptionList List();
  int ThreadCount() const;
};

// For each process that holds rows.
struct MemoryOptions {
  std::string memory_limit;
  std::string spill;

  OptionList List();
  table::MemoryPolicy Policy() const;
};

// What every training run has, whatever it trains on.
struct RunOptions {
  std::vector<std::string> valid;
  std::vector<std::string> test;
  std::string out;
  std::optional<int64_t> checkpoint_every;
  std::optional<double> checkpoint_seconds;
  std::optional<int64_t> deltas;
  std::optional<int64_t> keep_checkpoints;
  bool resume = false;
  bool overwrite = false;
  bool accept_worse = false;
  std::string init_from;
  // Not a flag. If it is not 0, a checkpoint that a run with the same number left is resumed as if
  // by --resume: that is how a cluster recovers.
  uint64_t job = 0;
  // Not a flag: see Worker::command. A job that resizes may lose every task that knew its number.
  // So it also resumes an unfinished checkpoint of the same command, where it would be refused.
  uint64_t command = 0;
  std::vector<std::string> pretrained;
  bool freeze = false;
  bool is_on_devices = false;  // No option, but what all the workers have found.

  OptimizerOptions optimizers;
  StepOptions steps;
  StorageOptions storage;

  virtual ~RunOptions() = default;

  virtual checkpoint::ModelKind kind() const = 0;
  // The patterns of each flag whose files are trained on. The first flag is required.
  virtual std::vector<std::vector<std::string>> Inputs() const = 0;
  // Those, and then --valid and --test.
  std::vector<std::vector<std::string>> AllInputs() const;
  virtual OptionList List() = 0;
  // Those that the weights depend on. They are saved with the model.
  virtual OptionList Recorded() = 0;
  // Those of the recorded options that a model keeps for good.
  virtual OptionList Structural() = 0;
  // Those on which the tasks of a cluster must agree.
  OptionList Shared();

  void RequireOut() const;
  // Whether some options that were given, such as rates or counts of steps, would mean something
  // else with a larger batch.
  bool MindsTheBatch() const;
  // A large input gets larger steps, which more threads and workers can share.
  void SuitLargeInput(uint64_t records);
  // The same where the options are a model's, but for those that Outgrow has cleared.
  void SuitGrownInput(uint64_t records);
  // Whether --init-from is --out, so that the run adds to the model there.
  bool is_in_place() const;
  // Between checkpoints by the clock. Infinite if there are none.
  double CheckpointSeconds(bool from_pipe) const;

 protected:
  // The options of the steps, the optimizers and the storage, but for the `unused` ones.
  OptionList LearningList(const std::set<std::string>& unused = {});
  OptionList CheckpointList();
  void CheckRun() const;

 private:
  void GrowSteps(uint64_t records, bool minds_the_batch);
};

// For click models.
struct TrainOptions final : RunOptions {
  std::vector<std::string> data;
  data::ReadOptions reading;
  data::ColumnOptions columns;
  models::ModelOptions model;

  checkpoint::ModelKind kind() const override { return checkpoint::ModelKind::kClick; }
  std::vector<std::vector<std::string>> Inputs() const override { return {data}; }
  OptionList List() override;
  OptionList Recorded() override;
  OptionList Structural() override;
  // Throws an InputError for a bad value or combination.
  void Check();
};

}  // namespace rowmill::train
