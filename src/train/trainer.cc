#include "train/trainer.h"

#include <unistd.h>

#include <algorithm>
#include <utility>

#include "base/log.h"
#include "base/math.h"
#include "base/os/clock.h"
#include "base/os/interrupt.h"
#include "base/os/machine.h"
#include "base/text.h"
#include "base/trace.h"
#include "store/from_chief.h"
#include "train/acceptance.h"
#include "train/checkpointer.h"
#include "train/device/device_stepper.h"
#include "train/handover.h"
#include "train/model_size.h"
#include "train/report/monitor.h"
#include "train/step_loop.h"
#include "train/table_limits.h"

namespace rowmill::train {
namespace {

using Phase = TrainState::Phase;

// This keeps the servers' log short, and the times in the note fresh.
constexpr double kSecondsBetweenNotes = 10;

// Takes a run through its epochs: it validates each, decides when to stop, and puts the model in
// use.
class Trainer final : private StepHook {
 public:
  // `first_resumed_from` is what TakeOver has returned.
  Trainer(TrainingTask& task, Stepper& stepper, checkpoint::ModelDirectory& out,
          store::Worker& worker, ThreadPool& pool, std::optional<uint64_t> first_resumed_from)
      : task_(task),
        stepper_(stepper),
        plan_(task.plan()),
        options_(task.options()),
        manifest_(plan_.manifest),
        state_(plan_.state),
        out_(out),
        worker_(worker),
        handover_(worker.handover()),
        has_taken_over_(first_resumed_from.has_value()),
        pool_(pool),
        stopping_(task.StoppingFacts()),
        acceptance_(plan_, stopping_.has_validation(), options_.accept_worse),
        pipe_(task.pipe()),
        checkpointer_(out, worker, options_, manifest_.run,
                      [this](bool is_in_use) { AfterCommit(is_in_use); }),
        step_(manifest_.snapshot.step) {
    state_.job = options_.job;
    state_.command = options_.command;
    result_.resumed_from_step = first_resumed_from.value_or(plan_.resumed ? step_ : 0);
    result_.validated_on = stopping_.has_validation() ? "validation" : "held-out";
    if (worker.is_chief()) monitor_.emplace(out, manifest_.run.number);
    result_.report_path = ReportPath(out);
  }

  TrainResult Run(double started_at) {
    const bool was_finished = state_.finished;
    Announce();
    Start();
    if (!was_finished) {
      state_.time.starting += Now() - started_at - baseline_seconds_;
      TrainToTheEnd();
    }
    result_.spilled_rows = worker_.tables().status().spilled_rows;
    if (task_.HasTest()) result_.test = Timed([&] { return task_.Test(); });
    const bool reports =
        monitor_ && (!was_finished || out_.files().Open(result_.report_path) == nullptr);
    ReportExtras extras = reports ? task_.ForReport() : ReportExtras();
    if (extras.inputs.empty()) {
      for (const std::vector<std::string>& patterns : options_.Inputs())
        extras.inputs.insert(extras.inputs.end(), patterns.begin(), patterns.end());
    }
    extras.previous = acceptance_.baseline();
    extras.description = plan_.description;
    extras.warnings = plan_.warnings;

    result_.tasks = worker_.Tasks({.role = "worker",
                                   .pid = getpid(),
                                   .examples = loop_.own_examples(),
                                   .peak_memory = PeakMemoryBytes(),
                                   .cpu_seconds = store::TaskReport::OwnCpuSeconds(),
                                   .busy_seconds = Now() - started_at});
    task_.AddProcessReports(result_.tasks);
    result_.validation = state_.best_validation;
    result_.manifest = manifest_;
    result_.state = state_;
    if (reports) WriteReport(extras);
    result_.seconds = Now() - started_at;
    return std::move(result_);
  }

 private:
  void Announce() const {
    if (!worker_.is_chief()) return;
    if (state_.finished) return log::Info("{}: training has already finished", out_.path());
    if (has_taken_over_) {
      return log::Info("going on at step {} with {} worker{}", step_, worker_.size(),
                       worker_.size() == 1 ? "" : "s");
    }
    for (const std::string& line : plan_.description) log::Info("{}", line);
    for (const std::string& warning : plan_.warnings) log::Warning("{}", warning);
    const auto batch = static_cast<uint64_t>(options_.steps.batch.value());
    const uint64_t examples = DivideUp(std::min(batch, state_.records.value_or(batch)),
                                       std::min(worker_.size(), lanes()));
    AnnounceDenseSize(manifest_, examples, /*holds_tables=*/options_.job == 0);
    log::Info("{} {}: batch {}, {} thread{}",
              plan_.resumed ? fmt::format("resuming at step {} of", step_) : "training",
              manifest_.ModelName(), options_.steps.batch.value(), pool_.size(),
              pool_.size() == 1 ? "" : "s");
    if (worker_.size() > lanes()) {
      log::Warning(
          "{} of the {} workers will idle, since a batch has only {} lanes. Raise --lanes, and "
          "--batch with it",
          worker_.size() - lanes(), worker_.size(), lanes());
    }
  }

  void TrainToTheEnd() {
    const uint64_t steps_at_start = state_.steps;
    try {
      while (!state_.concluded) {
        TrainOnePass();
        if (state_.phase == Phase::kHeldOut) {
          limits_.AfterPass();
          state_.concluded = true;
        } else {
          Follow(ValidatePass());
        }
      }
      if (!final_weights_) PostNote();
      Finish();
    } catch (const Interrupted&) {
      // Where workers may leave, one that is interrupted does so, and the others go on.
      if (state_.steps == steps_at_start || (handover_ != nullptr && !stops_together_)) throw;
      SaveAndStop();
    } catch (const InputError&) {
      checkpointer_.CommitPending();  // A bad line does not spoil the checkpoint before it.
      throw;
    }
  }

  [[noreturn]] void SaveAndStop() {
    const InterruptsDeferred no_interrupts;
    Checkpoint();
    const std::string way_out =
        fmt::format("Step {} is saved in {}; {} to go on", step_, out_.path(),
                    pipe_ != nullptr     ? "give that as --init-from"
                    : options_.overwrite ? "give --resume in place of --overwrite"
                                         : "add --resume");
    if (reached_limit_ != 0)
      throw Error("{}. {}", table::MemoryGuard::Advice(reached_limit_), way_out);
    throw Interrupted("interrupted. {}", way_out);
  }

  uint32_t lanes() const { return static_cast<uint32_t>(options_.steps.lanes.value()); }

  // Opens the tables, and measures the baseline if the run must do as well as its predecessor.
  void Start() {
    // What has been read from a pipe cannot be read again, so it is learnt before stopping.
    std::optional<InterruptsDeferred> until_the_pipe_stops;
    if (pipe_ != nullptr) until_the_pipe_stops.emplace();
    const auto measure_baseline = [&] {
      const ScopedTimer timer(baseline_seconds_);
      acceptance_.set_baseline(Validate());
    };
    if (!plan_.resumed && worker_.is_chief()) task_.SaveInput(out_);
    if (plan_.reshaping) Reshape(*plan_.reshaping);
    if (acceptance_.compares() && plan_.resumed &&
        manifest_.snapshot.Digest() != manifest_.run.parent) {
      Open(manifest_.start ? Origin() : plan_.predecessor);
      measure_baseline();
    }
    Open(plan_.saved);
    if (plan_.resumed || (manifest_.run.in_place && !plan_.reshaping))
      checkpointer_.StartFrom(manifest_.snapshot);
    if (acceptance_.compares() && !acceptance_.baseline()) measure_baseline();
    if (MustSaveFirstWeights()) manifest_.start = Save(Checkpointer::kCheckpoint);
  }

  // A run that starts from a model may need its weights again, whatever becomes of the folder that
  // they came from. An update in place has them in the model in use, unless they were reshaped.
  bool MustSaveFirstWeights() const {
    if (!plan_.saved || plan_.resumed) return false;
    const bool rewinds =
        !plan_.rewound_tables.empty() && (state_.recounts || stopping_.PlannedEpochs(state_) != 1U);
    const bool goes_back = stopping_.refits() || rewinds;
    if (plan_.reshaping) return goes_back || acceptance_.compares();
    return goes_back && !manifest_.run.in_place;
  }

  void Reshape(const checkpoint::Reshaping& reshaping) {
    manifest_.snapshot =
        store::FromChief(worker_, [&] { return reshaping.Save(manifest_.tables, out_); });
    plan_.saved = {.folder = out_.path(),
                   .specs = reshaping.SavedSpecs(manifest_.tables),
                   .snapshot = manifest_.snapshot};
  }

  // The weights that the run began with. Afresh, there are none but any pretrained vectors.
  std::optional<checkpoint::SavedTables> Origin() {
    if (manifest_.start) return InOwnFolder(*manifest_.start);
    if (plan_.first_step() != 0) return plan_.origin ? plan_.origin : plan_.predecessor.value();
    if (plan_.pretrained.empty()) return std::nullopt;
    const auto save = [&] {
      return checkpoint::SavePretrained(plan_.pretrained, manifest_.tables, out_);
    };
    return {{.folder = out_.path(),
             .specs = table::WithoutState(manifest_.tables),
             .snapshot = store::FromChief(worker_, save)}};
  }

  void Rewind() {
    const trace::Event event("rewind tables");
    {
      const ScopedTimer timer(state_.time.tables);
      checkpointer_.CommitPending();
      if (state_.epoch != 0) worker_.tables().Rewind(plan_.rewound_tables, Origin());
      if (state_.recounts) worker_.tables().Rewind({plan_.rewound_tables.back()}, std::nullopt);
      state_.must_rewind = false;
    }
    // Lets a restarted worker catch up with the others, instead of taking them all back.
    if (worker_.is_async()) Checkpoint();
  }

  // For tables in the run's own folder.
  void GoBackTo(const checkpoint::SavedTables& saved) {
    checkpointer_.CommitPending();
    Open(saved);
    checkpointer_.StartFrom(saved.snapshot);
    step_ = saved.snapshot.step;
  }

  checkpoint::SavedTables InOwnFolder(const checkpoint::Snapshot& snapshot) const {
    return {.folder = out_.path(), .specs = manifest_.tables, .snapshot = snapshot};
  }

  // With nothing saved, the tables start afresh.
  void Open(const std::optional<checkpoint::SavedTables>& from) {
    const trace::Event event("open tables");
    worker_.tables().Open(manifest_.tables, from ? from : Origin(), lanes());
  }

  void TrainOnePass() {
    const trace::Event event("pass");
    PostNote();
    if (state_.must_rewind && state_.phase != Phase::kHeldOut) {
      Rewind();
      PostNote();
    }
    do {
      data::PassOptions pass = options_.steps.PassOf(worker_);
      pass.shuffle_epoch = state_.epoch;
      pass.portion = stopping_.PortionOf(state_);
      pass.first_batch = state_.batch;
      task_.MakePass(pass, [&](data::Source& source) { loop_.Run(source); });
    } while (SaveAtPause());
  }

  bool is_paused() const { return pipe_ != nullptr && pipe_->is_paused(); }

  // If the pipe has paused, saves a checkpoint, resumes reading and returns true. Returns false at
  // the end of the input.
  bool SaveAtPause() {
    if (!is_paused()) return false;
    state_.records_before_pause = state_.furthest.records;
    state_.batch = 0;
    if (pipe_->is_stopped()) throw Interrupted("interrupted");
    if (step_ != manifest_.snapshot.step) SaveAndGoOn();
    pipe_->CheckpointSaved();
    pipe_->Continue();
    return true;
  }

  // The trainer's own hook shows the progress, stops the run, and saves its checkpoints.
  void BeforePush(const data::Batch& /*batch*/, store::Push& push) override {
    // An interrupted pipe ends by itself, once all that was read from it has been learnt.
    push.report.flags.stop = pipe_ == nullptr && handover_ == nullptr && InterruptRequested();
    push.report.flags.regroup = handover_ != nullptr && handover_->is_due();
    push.report.flags.checkpoint |= checkpointer_.IsDueByTheClock();
  }

  void AfterStep(FinishedStep& finished) override {
    if (monitor_) {
      monitor_->Step(state_,
                     {.epoch = state_.epoch,
                      .epochs = stopping_.PlannedEpochs(state_),
                      .share = finished.batch.progress,
                      .examples = state_.examples},
                     finished.report.stats);
    }
    if (finished.report.flags.stop) {
      stops_together_ = true;
      reached_limit_ = worker_.tables().status().reached_limit;
      throw Interrupted("interrupted");
    }
    if (finished.report.flags.regroup) {
      checkpointer_.CommitPending();
      PostNote();
      handover_->Regroup();
    }
    if (handover_ != nullptr && Now() > posted_at_ + kSecondsBetweenNotes) PostNote();
    checkpointer_.Poll();
    // A resumed run could not find a place within a window that a pause has cut short.
    if (is_paused()) return;
    if (finished.report.flags.checkpoint || checkpointer_.IsDueAfter(step_)) SaveAndGoOn();
  }

  // Steps follow from the note. Whatever else is done to the tables after it must be harmless if it
  // is done again, but for Open, which takes the note back.
  void PostNote() {
    if (handover_ == nullptr || !worker_.is_chief()) return;
    checkpoint::Manifest manifest = manifest_;
    manifest.embeddings.reset();
    manifest.training = state_.ToJson();
    RunNote{.manifest = manifest.Serialise(),
            .step = step_,
            .resumed_from_step = result_.resumed_from_step,
            .most_deltas = checkpointer_.most_deltas()}
        .Post(*handover_);
    posted_at_ = Now();
  }

  template <class Evaluate>
  std::invoke_result_t<Evaluate> Timed(const Evaluate& evaluate) {
    const trace::Event event("evaluate");
    const ScopedTimer timer(state_.time.evaluating);
    return evaluate();
  }

  eval::Metrics Validate() {
    return Timed([&] { return task_.Validate(); }).metrics;
  }

  // Adds the pass to the history, with its validation if it has one.
  Stopping::Verdict ValidatePass() {
    limits_.AfterPass();
    ValidateProgressively();
    const uint64_t examples =
        state_.examples - (state_.history.empty() ? 0 : state_.history.back().examples);
    if (examples == 0) throw InputError("{}: there are no examples to train on", task_.InputName());
    std::optional<eval::Metrics> validation;
    uint64_t skipped = state_.pass_skipped;
    store::LabelStats labels = state_.labels;
    uint64_t labelled = examples;
    if (stopping_.has_validation() || stopping_.PortionOf(state_) == data::Portion::kNotHeldOut) {
      const eval::Evaluation evaluation = Timed([&] { return task_.Validate(); });
      validation = evaluation.metrics;
      skipped += evaluation.skipped;
      labels += evaluation.labels;  // Those of held-out examples are part of the input.
      labelled += stopping_.has_validation() ? 0 : validation->examples;
    }
    if (state_.history.empty())
      acceptance_.RequireVariedLabels(labels, labelled, task_.InputName());

    state_.history.push_back(
        {.examples = state_.examples, .loss = state_.pass_loss / static_cast<double>(examples)});
    if (validation) {
      state_.history.back().validation_loss = validation->loss;
      state_.history.back().validation_bias_loss = validation->bias_loss;
    }
    state_.skipped = std::max(state_.skipped, skipped);
    ++state_.epoch;
    state_.batch = state_.pass_skipped = 0;
    state_.pass_loss = 0;
    state_.must_rewind = !plan_.rewound_tables.empty();
    if (monitor_) monitor_->Epoch(state_, validation, result_.validated_on);
    const Stopping::Verdict verdict = stopping_.Decide(state_);
    if (validation && (state_.best_epoch == 0 || state_.best_epoch == state_.epoch)) {
      state_.best_validation = validation;
      if (monitor_) task_.KeepForReport();
    }
    return verdict;
  }

  void Follow(Stopping::Verdict verdict) {
    using enum Stopping::Verdict;
    switch (verdict) {
      case kContinue:
        // Lets a restarted worker catch up with the others, instead of taking them all back.
        if (worker_.is_async() && !state_.must_rewind) Checkpoint();
        return;
      case kSaveBestAndContinue:
        manifest_.best = Save(Checkpointer::kModel);
        return Commit(*manifest_.best);
      case kKeepLast:
        return EndSearch();
      case kKeepBest:
        if (monitor_) log::Info("keeping epoch {}", state_.best_epoch);
        if (stopping_.ends_with_held_out() || acceptance_.compares() || task_.HasTest() ||
            task_.needs_final_weights() || state_.recounts) {
          GoBackTo(InOwnFolder(manifest_.best.value()));
        }
        if (!stopping_.ends_with_held_out() && !state_.recounts) final_weights_ = manifest_.best;
        return EndSearch();
      case kRefit:
        return Refit();
    }
  }

  void EndSearch() {
    manifest_.best.reset();
    state_.concluded = !stopping_.ends_with_held_out();
    if (state_.concluded) return;
    if (monitor_) log::Info("learning from the held-out rows");
    state_.phase = Phase::kHeldOut;
  }

  void Refit() {
    if (monitor_)
      log::Info("epoch {} was best; training that long again, on all rows", state_.best_epoch);
    if (plan_.first_step() != 0) {
      GoBackTo(Origin().value());
    } else {
      checkpointer_.CommitPending();
      Open(std::nullopt);
      step_ = 0;
    }
    state_.phase = Phase::kRefit;
    state_.epoch = 0;
  }

  checkpoint::Snapshot Save(Checkpointer::Kind kind) {
    const trace::Event event("save");
    const ScopedTimer timer(state_.time.saving);
    stepper_.WriteBack();
    return checkpointer_.Save(step_, kind);
  }

  const checkpoint::Manifest& ManifestOf(const checkpoint::Snapshot& snapshot) {
    manifest_.snapshot = snapshot;
    if (!state_.finished) manifest_.embeddings.reset();
    manifest_.training = state_.ToJson();
    return manifest_;
  }

  void Commit(const checkpoint::Snapshot& snapshot) {
    const trace::Event event("commit");
    const ScopedTimer timer(state_.time.saving);
    // A worker that restarts measures the baseline first, which it cannot do alone.
    checkpointer_.Commit(ManifestOf(snapshot), !state_.finished && !acceptance_.compares());
  }

  void AfterCommit(bool is_in_use) {
    // What described an earlier model is out of date from here on.
    if (is_in_use) {
      out_.files().Remove(result_.report_path);
      monitor_.value().events().RemoveOtherRuns();
    }
    monitor_.value().events().Flush();
  }

  void Checkpoint() {
    state_.Count(worker_.tables().Flush());
    const checkpoint::Snapshot snapshot = Save(Checkpointer::kCheckpoint);
    if (pipe_ == nullptr) return Commit(snapshot);
    // A pipe's checkpoint goes into use, so it must be as acceptable as a finished model.
    const InterruptsDeferred no_interrupts;
    pipe_->CheckpointSaved();
    const auto objection = acceptance_.ObjectionSoFar([&] { return Validate(); });
    if (!objection) return Commit(snapshot);
    log::Warning("step {} is not put in use: {}", step_, *objection);
    checkpointer_.Withhold(ManifestOf(snapshot));
  }

  // Sync training from files commits at a later step, once the save is on disk. Async runs and
  // pipes, which may bring no later step, commit at once.
  void SaveAndGoOn() {
    if (worker_.is_async() || pipe_ != nullptr) {
      Checkpoint();
    } else {
      checkpointer_.CommitSoon(ManifestOf(Save(Checkpointer::kCheckpoint)));
    }
    if (Now() < validated_at_ + 1 || !ValidateProgressively()) return;
    log::Info("checkpoint at step {}: progressive {}", step_,
              result_.progressive.value().Describe());
  }

  // Only the first pass meets examples that the model has not seen.
  bool ValidateProgressively() {
    if (!monitor_ || !state_.history.empty() || loop_.own_examples() == 0) return false;
    validated_at_ = Now();
    result_.progressive = task_.Progressive();
    if (result_.progressive) monitor_->Scored(state_.steps, "progressive", *result_.progressive);
    return result_.progressive.has_value();
  }

  // Puts the model in use, or throws if it must not be.
  void Finish() {
    acceptance_.RequireNoDivergence();
    if (state_.recounts) {
      worker_.tables().Rewind({plan_.rewound_tables.back()}, Origin());
      if (state_.best_validation) state_.best_validation->losses.clear();
    }
    // A checkpoint does not keep each example's loss, which the comparison needs.
    const std::optional<eval::Metrics>& known = state_.best_validation;
    const auto objection = acceptance_.Deterioration(
        [&] { return known && !known->losses.empty() ? *known : Validate(); });
    const checkpoint::Snapshot snapshot =
        final_weights_ ? *final_weights_ : Save(Checkpointer::kModel);
    if (objection) {
      checkpointer_.Withhold(ManifestOf(snapshot));
      throw Error(
          "{}: {}. The model in use is unchanged. To replace it all the same, add --resume "
          "--accept-worse",
          out_.path(), *objection);
    }
    Timed([&] { task_.SaveEmbeddings(out_); });
    state_.finished = true;
    manifest_.start.reset();
    Commit(snapshot);
  }

  void WriteReport(const ReportExtras& extras) {
    if (result_.test) monitor_->Scored(state_.steps, "test", *result_.test);
    monitor_->events().Flush();
    out_.files().WriteAtomically(result_.report_path, RenderReport(result_, extras),
                                 checkpoint::IndexPathIn(out_.files(), out_.path()));
  }

  TrainingTask& task_;
  Stepper& stepper_;
  RunPlan& plan_;
  const RunOptions& options_;
  checkpoint::Manifest& manifest_;
  TrainState& state_;
  checkpoint::ModelDirectory& out_;
  store::Worker& worker_;
  store::Handover* const handover_;
  const bool has_taken_over_;  // From earlier workers of the same job.
  ThreadPool& pool_;
  const Stopping stopping_;
  Acceptance acceptance_;
  data::PipePauses* const pipe_;  // Null unless the input is a pipe.
  Checkpointer checkpointer_;

  std::optional<Monitor> monitor_;

  uint64_t step_;  // Of the weights in the tables.
  double baseline_seconds_ = 0;
  // Set if the model is an earlier epoch's, which is saved already.
  std::optional<checkpoint::Snapshot> final_weights_;
  uint64_t reached_limit_ = 0;  // Of memory, if that is what has stopped the run.
  double validated_at_ = 0;
  double posted_at_ = 0;
  bool stops_together_ = false;  // Whether all the workers have agreed to stop.

  TableLimits limits_{task_, worker_, step_};
  StepLoop loop_{stepper_, worker_, state_, step_, {&limits_, this}};

  TrainResult result_;
};

// Collective. If earlier workers have left a run, this makes it a checkpoint for the plan to find,
// and returns the step that it was resumed from.
std::optional<uint64_t> TakeOver(store::Worker& worker, checkpoint::ModelDirectory& out) {
  if (worker.handover() == nullptr) return std::nullopt;
  return store::FromChief(worker, [&]() -> std::optional<uint64_t> {
    const std::optional<HandedOver> run = SaveHandedOver(*worker.handover(), out);
    if (!run) return std::nullopt;
    if (run->snapshot) worker.tables().set_held(*run->snapshot);
    return run->resumed_from_step;
  });
}

}  // namespace

TrainResult PlanAndTrain(
    const std::string& folder,
    FunctionRef<std::unique_ptr<TrainingTask>(const checkpoint::ModelDirectory&)> plan,
    store::Worker& worker, io::FileSystem& files, ThreadPool& pool, const WorkerDevice& device) {
  const double started_at = Now();
  checkpoint::ModelDirectory out(files, folder);
  const std::optional<uint64_t> resumed_from = TakeOver(worker, out);
  // A checkpoint must not change under the plan. A new folder is made only once the plan is sound.
  const bool lock_first = out.HasModel() || out.Unfinished();
  if (worker.is_chief() && lock_first) out.LockForWriting();
  const std::unique_ptr<TrainingTask> task = [&] {
    const trace::Event event("plan");
    return plan(out);
  }();
  if (device.device != nullptr && task->plan().Architecture().layers.empty()) {
    throw InputError("{} has no layers for a device to compute. Use --device cpu",
                     task->plan().manifest.ModelName());
  }
  if (worker.is_chief() && !lock_first) {
    out.LockForWriting();
    if (out.HasModel()) throw InputError("{}: another run has just saved a model here", out.path());
  }
  task->plan().PlaceIn(out, task->options());
  const std::unique_ptr<Stepper> stepper = device.device != nullptr
                                               ? MakeDeviceStepper(*task, worker, device, pool)
                                               : MakeCpuStepper(*task, worker, pool);
  TrainResult result = Trainer(*task, *stepper, out, worker, pool, resumed_from).Run(started_at);
  if (device.device != nullptr) result.device = device.device->Report();
  return result;
}

}  // namespace rowmill::train
