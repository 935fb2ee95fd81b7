#include "train/train_options.h"

#include <algorithm>
#include <bit>
#include <cmath>

#include "base/error.h"
#include "base/os/machine.h"
#include "base/text.h"
#include "checkpoint/model_directory.h"
#include "data/cells/values.h"
#include "io/file_system.h"

namespace rowmill::train {
namespace {

using kernels::Rule;

constexpr double kTiny = 1e-30;
constexpr double kHuge = 1e30;

double SparseRate(Rule rule) {
  return rule == Rule::kSgd        ? 0.25
         : rule == Rule::kMomentum ? 0.05
         : rule == Rule::kAdam     ? 0.003
                                   : 0.06;
}

double DenseRate(Rule rule) {
  return rule == Rule::kSgd            ? 0.1
         : rule == Rule::kAdam         ? 0.001
         : rule == Rule::kScheduleFree ? 0.003
                                       : 0.01;
}

// To two digits, so that a default can be typed back in.
double Rounded(double rate) { return data::ParseNumber(fmt::format("{:.2g}", rate)).value(); }

}  // namespace

OptionList OptimizerOptions::List() {
  return {
      {.name = "optimizer",
       .target = &optimizer,
       .placeholder = "NAME",
       .help = "For the tables: adagrad (default), rowwise-adagrad, adam, ftrl, sgd or momentum",
       .choices = table::Optimizer::Choices(/*for_dense=*/false)},
      {"lr", &lr, "X",
       "The tables' learning rate. Default for adagrad: 0.06, or less for small input", kTiny,
       kHuge},
      {"vector-lr", &vector_lr, "X",
       "The rate for the vectors in the tables. Default: a third of --lr", kTiny, kHuge},
      {"epsilon", &epsilon, "X",
       "The tables' epsilon, or FTRL's beta. Default: 1 / batch, or 1e-8 for adam", kTiny, kHuge},
      {.name = "dense-optimizer",
       .target = &dense_optimizer,
       .placeholder = "NAME",
       .help =
           "For the tower and the cross layers. Default: schedule-free for deep-counts, else adam",
       .choices = table::Optimizer::Choices(/*for_dense=*/true)},
      {"dense-lr", &dense_lr, "X",
       "Their learning rate. Default: 0.001 for adam and 0.003 for schedule-free, or less for "
       "small input",
       kTiny, kHuge},
      {"momentum", &momentum, "X", "For the momentum optimizer. Default: 0.9", 0, 0.9999},
      {"l1", &l1, "X", "FTRL's L1 strength. Default: 0", 0, kHuge},
      {"l2", &l2, "X", "FTRL's L2 strength. Default: 0", 0, kHuge},
      {"weight-decay", &weight_decay, "X",
       "Add X times each weight in a step to its gradient. Default: 0", 0, kHuge},
      {"clip", &clip, "X", "Limit each gradient to X either way. Default: 0, no limit", 0, kHuge},
      {.name = "lr-schedule",
       .target = &lr_schedule,
       .placeholder = "NAME",
       .help = "constant (default), linear, cosine or inverse-sqrt",
       .choices = table::Schedule::Names()},
      {"warmup-steps", &warmup_steps, "N",
       "Raise the rates from zero over N steps. Default: 0, or 64 for large input"},
      {"decay-steps", &decay_steps, "N", "The length of the schedule, after the warm-up"},
  };
}

// docs/models.md lists the defaults and the reasons for them.
void OptimizerOptions::Complete(int64_t batch, std::optional<uint64_t> records) {
  if (optimizer.empty()) optimizer = "adagrad";
  if (dense_optimizer.empty()) dense_optimizer = "adam";
  if (lr_schedule.empty()) lr_schedule = "constant";
  const Rule sparse = table::Optimizer::RuleNamed(optimizer);
  const Rule dense = table::Optimizer::RuleNamed(dense_optimizer);
  // Small input is learnt slowly, so that its best moment does not fall within the first epoch.
  const double size = records ? std::clamp(static_cast<double>(*records) / 65536, 0.125, 1.0) : 1;
  if (!lr) lr = Rounded(SparseRate(sparse) * (3 + 4 * size) / 7);
  // Vectors and towers grow from small first values, which fewer steps must make up for.
  const double haste = std::sqrt(std::sqrt(batch_growth));
  if (!vector_lr) vector_lr = Rounded(*lr / 3 * haste);
  if (!dense_lr) dense_lr = Rounded(DenseRate(dense) * size * haste);
  // At full rates from the start, such a batch sets the vectors back by hundreds of steps.
  if (!warmup_steps && batch_growth > 1) warmup_steps = 64;
  // This is one example's share of the mean loss. It keeps the first steps of a rare id small.
  if (!epsilon) epsilon = sparse == Rule::kAdam ? 1e-8 : 1 / static_cast<double>(batch);
  if (!momentum) momentum = 0.9;
  for (std::optional<double>* zero : {&l1, &l2, &weight_decay, &clip}) *zero = zero->value_or(0);
  for (std::optional<int64_t>* zero : {&warmup_steps, &decay_steps}) *zero = zero->value_or(0);
  if (lr_schedule != "constant" && decay_steps == 0) {
    throw InputError("--lr-schedule {} needs its length in --decay-steps", lr_schedule);
  }
}

table::Optimizer OptimizerOptions::Shared(const std::string& name, double rate) const {
  table::Optimizer result{.rule = table::Optimizer::RuleNamed(name),
                          .rate = rate,
                          .schedule = {.shape = table::Schedule::ShapeNamed(lr_schedule),
                                       .warmup_steps = static_cast<uint64_t>(warmup_steps.value()),
                                       .decay_steps = static_cast<uint64_t>(decay_steps.value())},
                          .clip = clip.value(),
                          .weight_decay = weight_decay.value(),
                          .l1 = l1.value(),
                          .l2 = l2.value()};
  if (result.rule == Rule::kMomentum) result.beta1 = momentum.value();
  return result;
}

table::Optimizer OptimizerOptions::Sparse() const {
  table::Optimizer result = Shared(optimizer, lr.value());
  result.vector_rate = vector_lr.value();
  result.epsilon = epsilon.value();
  return result;
}

table::Optimizer OptimizerOptions::Dense() const {
  table::Optimizer result = Shared(dense_optimizer, dense_lr.value());
  result.epsilon = result.normalises() ? 1e-8 : result.rule == Rule::kFtrl ? 1e-3 : 1e-10;
  return result;
}

OptionList StorageOptions::List() {
  return {
      {"min-count", &min_count, "N", "Make an id's row once it has been seen N times. Default: 1",
       1, table::AdmissionCounter::kMaxCount},
      {"evict-after", &evict_after, "STEPS",
       "Drop the rows that no step has used for this long. Default: 0, never", 0, 1 << 30},
      {"max-rows", &max_rows, "N",
       "Beyond N sparse rows in all, drop those used longest ago. Default: 0, no limit"},
      {.name = "row-type",
       .target = &row_type,
       .placeholder = "TYPE",
       .help = "How the sparse weights are stored: fp32 (default), bf16 or fp16",
       .choices = {"fp32", "bf16", "fp16"}},
  };
}

table::Storage StorageOptions::Complete() {
  if (row_type.empty()) row_type = "fp32";
  if (!min_count) min_count = 1;
  for (std::optional<int64_t>* zero : {&evict_after, &max_rows}) *zero = zero->value_or(0);
  return {.type = table::Storage::TypeNamed(row_type),
          .min_count = static_cast<uint32_t>(*min_count),
          .eviction = {.after = static_cast<uint64_t>(evict_after.value()),
                       .max_rows = static_cast<uint64_t>(max_rows.value())}};
}

OptionList StepOptions::List() {
  return {
      {"epochs", &epochs, "auto|N",
       "Passes over the data. Default: auto, which stops by held-out loss"},
      {"batch", &batch, "N", "Examples in a step. Default: 16 to 4096, by the size of the input", 1,
       1 << 20},
      {"lanes", &lanes, "N",
       "Slices of the input and of each batch. Default: 8, or more for large input", 1, 4096},
      {"seed", &seed, "N", "For first weights, shuffling and the held-out set. Default: 0"},
      {.name = "shard",
       .target = &shard,
       .placeholder = "HOW",
       .help = "What a lane gets: records (default), an equal range of them; or files, so that no "
               "two workers unpack the same one",
       .choices = {"records", "files"}},
      {.name = "precision",
       .target = &precision,
       .placeholder = "TYPE",
       .help = "Of the matrix products in training: fp32 (default), or bf16, which is faster on a "
               "GPU, a TPU, or a CPU with AVX512-BF16",
       .choices = {"fp32", "bf16"}},
  };
}

bool RunOptions::MindsTheBatch() const {
  OptimizerOptions given = optimizers;
  return std::ranges::any_of(given.List(), &Option::is_set) || storage.evict_after > 0;
}

void RunOptions::SuitLargeInput(uint64_t records) { GrowSteps(records, MindsTheBatch()); }

void RunOptions::SuitGrownInput(uint64_t records) {
  GrowSteps(records, optimizers.lr || optimizers.vector_lr || optimizers.epsilon ||
                         optimizers.dense_lr || optimizers.warmup_steps || optimizers.decay_steps ||
                         storage.evict_after > 0);
}

// docs/models.md gives the evidence for these.
void RunOptions::GrowSteps(uint64_t records, bool minds_the_batch) {
  const uint64_t fewest_steps = is_on_devices ? 1024 : 2048;
  const uint64_t largest_batch = is_on_devices ? 16384 : 4096;
  const auto grown =
      static_cast<int64_t>(std::min(std::bit_floor(records / fewest_steps), largest_batch));
  if (grown <= StepOptions::kUsualBatch) return;
  if (!steps.batch && minds_the_batch) return;
  if (!steps.batch) {
    steps.batch = grown;
    optimizers.batch_growth = static_cast<double>(grown) / StepOptions::kUsualBatch;
  }
  // With whole files, more lanes would only be empty.
  if (!steps.lanes && steps.shard != "files") steps.lanes = steps.LanesFor(128);
}

int64_t StepOptions::LanesFor(int64_t examples_of_a_lane) const {
  const auto fitting = std::bit_floor(static_cast<uint64_t>(batch.value() / examples_of_a_lane));
  return std::clamp(static_cast<int64_t>(fitting), kUsualLanes, kMostUsualLanes);
}

void StepOptions::Complete(std::optional<uint64_t> records) {
  // A small input still gets a hundred steps or so in each epoch.
  constexpr uint64_t kLargest = kUsualBatch;
  if (!batch)
    batch = records ? std::clamp<uint64_t>(std::bit_floor(*records / 64), 16, kLargest) : kLargest;
  if (!lanes) lanes = kUsualLanes;
  if (!seed) seed = 0;
  if (shard.empty()) shard = "records";
  if (precision.empty()) precision = "fp32";
  epochs = epochs.empty() || !FixedEpochs() ? "auto" : std::to_string(FixedEpochs().value());
}

std::optional<uint64_t> StepOptions::FixedEpochs() const {
  if (epochs.empty() || epochs == "auto") return std::nullopt;
  const auto count = ParseInteger<uint64_t>(epochs);
  if (count.value_or(0) == 0) {
    throw InputError("--epochs is '{}', but must be 'auto' or a whole number from 1",
                     Printable(epochs));
  }
  return count;
}

kernels::Precision StepOptions::ProductPrecision() const {
  using enum kernels::Precision;
  return precision == "bf16" ? kBf16 : precision == "int16" ? kInt16 : kFp32;
}

data::PassOptions StepOptions::PassOf(const Collective& worker) const {
  const auto all_lanes = static_cast<uint32_t>(lanes.value());
  return {.batch = static_cast<size_t>(batch.value()),
          .lanes = all_lanes,
          .own_lanes = LanesOf(worker.rank(), worker.size(), all_lanes),
          .seed = static_cast<uint64_t>(seed.value())};
}

OptionList MachineOptions::List() {
  return {
      {"threads", &threads, "N", "Busy threads. Default: the usable cores", 1, 1024},
      {"isa", &isa, "NAME",
       "Use this instruction set: avx512, avx2, sse4, neon or scalar. Default: the best"},
  };
}

int MachineOptions::ThreadCount() const {
  return threads ? static_cast<int>(*threads) : UsableCores();
}

OptionList MemoryOptions::List() {
  return {
      {"memory-limit", &memory_limit, "SIZE",
       "For each process that holds rows, such as 8G. Default: most of the container or machine"},
      {"spill", &spill, "DIR", "Keep the rows that do not fit in this folder, instead of stopping"},
  };
}

table::MemoryPolicy MemoryOptions::Policy() const {
  return {memory_limit.empty() ? 0 : ParseSize(memory_limit, "--memory-limit"), spill};
}

bool RunOptions::is_in_place() const {
  return !init_from.empty() && io::IsSamePath(init_from, out);
}

// A slow pipe might never get to the step of its next checkpoint.
double RunOptions::CheckpointSeconds(bool from_pipe) const {
  constexpr double kUsual = 600;
  return checkpoint_seconds.value_or(checkpoint_every && !from_pipe ? HUGE_VAL : kUsual);
}

std::vector<std::vector<std::string>> RunOptions::AllInputs() const {
  std::vector<std::vector<std::string>> inputs = Inputs();
  inputs.insert(inputs.end(), {valid, test});
  return inputs;
}

OptionList RunOptions::LearningList(const std::set<std::string>& unused) {
  OptionList list;
  Append(list, "Steps", steps.List());
  Append(list, "Optimizers", optimizers.List());
  Append(list, "Large tables", storage.List());
  std::erase_if(list, [&](const Option& option) { return unused.contains(option.name); });
  return list;
}

OptionList RunOptions::CheckpointList() {
  return {
      {"checkpoint-every", &checkpoint_every, "STEPS", "Save this often. Default: by the clock", 1},
      {"checkpoint-seconds", &checkpoint_seconds, "X",
       "Save this often by the clock. Default: 600, unless --checkpoint-every is given", 0.001},
      {"deltas", &deltas, "N",
       "Let up to N checkpoints in a row hold only the rows that changed. Default: 16", 0, 1000},
      {"keep-checkpoints", &keep_checkpoints, "N",
       "Keep the last N models and checkpoints, in later runs too. Default: 2 in place, else 1", 1,
       1000},
      {"resume", &resume, "", "Go on from the checkpoint in --out, if there is one"},
      {"overwrite", &overwrite, "", "Replace the model in --out, once this run has finished"},
      {"accept-worse", &accept_worse, "",
       "Update a model in place although --valid got worse, or all the labels are alike"},
      {"init-from", &init_from, "DIR",
       "Start from this model's columns, weights and optimizer state. It may be --out"}};
}

OptionList RunOptions::Shared() {
  OptionList list = List();
  // Machines may mount the files elsewhere, and a task may be restarted with --resume.
  std::erase_if(list, [](const Option& option) {
    return option.items == Option::kInputFiles || option.name == "out" ||
           option.name == "init-from" || option.name == "scratch" || option.name == "resume" ||
           option.name == "overwrite";
  });
  return list;
}

void RunOptions::RequireOut() const {
  if (out.empty()) throw InputError("--out is required: the folder for the model");
}

void RunOptions::CheckRun() const {
  steps.FixedEpochs();
  RequireOut();
  if (checkpoint::ModelDirectory::IsKeptCheckpoint(out))
    throw InputError("{}: --out must be a folder. To go on from a checkpoint, use --init-from",
                     out);
  if (resume && overwrite) throw InputError("give --resume or --overwrite, not both");
}

OptionList TrainOptions::List() {
  OptionList list;
  Append(list, "Files",
         {Option::Files(
              "data", &data,
              "What to train on: paths, s3:// URLs, globs, folders, or - for standard input"),
          {"out", &out, "DIR", "Where the model, its checkpoints and its report go"},
          Option::Files("valid", &valid, "Judge each epoch on these, instead of on held-out rows"),
          Option::Files("test", &test, "Score the finished model on these")});
  Append(list, "Files", reading.List());
  Append(list, "", Recorded());
  Append(list, "Checkpoints", CheckpointList());
  return list;
}

OptionList TrainOptions::Structural() {
  OptionList list;
  Append(list, "Columns", columns.List());
  Append(list, "Model", model.List());
  Append(list, "Model",
         {{"pretrained", &pretrained, "COL=FILE,...",
           "Start these columns' vectors from word2vec text, tsv or npy files. COL:TYPE takes one "
           "type of a graph's nodes"},
          {"freeze", &freeze, "", "Keep those columns' vectors as they are"}});
  return list;
}

OptionList TrainOptions::Recorded() {
  OptionList list = Structural();
  Append(list, "", LearningList());
  return list;
}

void TrainOptions::Check() {
  Validate(List());
  if (data.empty()) throw InputError("--data is required: the files to train on");
  CheckRun();
}

}  // namespace rowmill::train
