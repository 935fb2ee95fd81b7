#include "train/trainer.h"

#include <unistd.h>

#include <algorithm>
#include <cmath>
#include <utility>

#include "base/clock.h"
#include "base/interrupt.h"
#include "base/log.h"
#include "base/machine.h"
#include "base/text.h"
#include "data/lane_file_source.h"
#include "data/record_source.h"
#include "model/network.h"
#include "train/monitor.h"
#include "train/report.h"
#include "train/run_plan.h"
#include "train/scorer.h"
#include "train/stopping.h"

namespace rowmill {
namespace {

constexpr double kCheckpointSeconds = 600;

class Trainer {
 public:
  Trainer(RunPlan plan, ModelDirectory& out, Team& team, ThreadPool& pool)
      : plan_(std::move(plan)),
        options_(plan_.options),
        manifest_(plan_.manifest),
        state_(plan_.state),
        out_(out),
        team_(team),
        pool_(pool),
        stopping_({options_.steps.FixedEpochs(), state_.records,
                   CanReread(plan_.data) && (!shards_files() || !plan_.valid.empty()),
                   !plan_.valid.empty(),
                   manifest_.tables.front().optimizer.schedule.earlier_steps == 0}),
        network_(manifest_.architecture, pool),
        scorer_(manifest_, options_.reading, team, pool),
        step_(manifest_.snapshot.step) {
    result_.resumed_from_step = plan_.resumed ? step_ : 0;
    result_.judged_on = plan_.valid.empty() ? "held-out" : "validation";
    result_.report_path = JoinPath(out_.path(), "report.html");
    if (team.is_chief()) monitor_.emplace(out, manifest_);
  }

  TrainResult Run(double started_at) {
    const bool was_finished = state_.finished;
    const uint64_t steps_at_start = state_.steps;
    Announce();
    Open(plan_.saved);
    if (!was_finished) state_.time.starting += Now() - started_at;
    try {
      while (!state_.finished) {
        TrainOnePass();
        Conclude(JudgePass());
      }
    } catch (const Interrupted&) {
      if (state_.steps == steps_at_start) throw;
      Checkpoint();
      throw Interrupted("interrupted. Step {} is saved in {}; add --resume to go on", step_,
                        out_.path());
    }
    if (!plan_.test.empty())
      result_.test = Evaluate([&] { return scorer_.Evaluate(plan_.test); }).metrics;

    result_.tasks = team_.Tasks({.role = "worker",
                                 .pid = getpid(),
                                 .examples = own_examples_,
                                 .peak_memory = PeakMemoryBytes(),
                                 .busy_seconds = Now() - started_at});
    result_.manifest = manifest_;
    result_.state = state_;
    if (monitor_ && (!was_finished || out_.files().Open(result_.report_path) == nullptr))
      WriteReport();
    result_.seconds = Now() - started_at;
    return std::move(result_);
  }

 private:
  void Announce() const {
    if (!team_.is_chief()) return;
    if (state_.finished) return log::Info("{}: training has already finished", out_.path());
    for (const std::string& line : Describe(manifest_.schema)) log::Info("{}", line);
    for (const std::string& warning : plan_.warnings) log::Warning("{}", warning);
    log::Info("{} {}: batch {}, {} thread{}",
              plan_.resumed ? fmt::format("resuming at step {} of", step_) : "training",
              options_.model.model, options_.steps.batch.value(), pool_.size(),
              pool_.size() == 1 ? "" : "s");
    if (team_.size() > lanes()) {
      log::Warning(
          "{} of the {} workers will idle, since a batch has only {} lanes. Raise --lanes, and "
          "--batch with it",
          team_.size() - lanes(), team_.size(), lanes());
    }
  }

  uint32_t lanes() const { return static_cast<uint32_t>(options_.steps.lanes.value()); }
  bool shards_files() const { return options_.steps.shard == "files"; }

  void Open(const std::optional<SavedTables>& from) { team_.Open(manifest_.tables, from, lanes()); }

  PassOptions ThisPass() {
    const bool holds_out = stopping_.HoldsOut(state_);
    return {.batch = static_cast<size_t>(options_.steps.batch.value()),
            .lanes = lanes(),
            .own_lanes = LanesOf(team_.rank(), team_.size(), lanes()),
            .skip_bad_lines = options_.reading.skip_bad_lines,
            .shuffle_epoch = state_.epoch,
            .seed = static_cast<uint64_t>(options_.steps.seed.value()),
            .hold_out = holds_out,
            .held_out = holds_out && held_out_.size() == 0 ? &held_out_ : nullptr,
            .first_batch = state_.batch};
  }

  void TrainOnePass() {
    std::unique_ptr<RecordReader> reader = std::move(plan_.reader);
    if (state_.pass_ended) return;
    if (shards_files()) {
      LaneFileSource source(plan_.data, options_.reading, manifest_.schema, ThisPass(), pool_);
      return TrainOn(source);
    }
    if (reader == nullptr) {
      reader =
          std::make_unique<RecordReader>(plan_.data, options_.reading, manifest_.schema.Names());
    }
    reader->Expect(state_.furthest);
    RecordSource source(*reader, manifest_.schema, ThisPass(), pool_);
    TrainOn(source);
    state_.furthest = reader->mark();
  }

  void TrainOn(Source& source) {
    const auto next_batch = [&] {
      const ScopedTimer timer(state_.time.reading);
      return source.Next();
    };
    const Batch* batch = next_batch();
    if (batch != nullptr) Exchange(nullptr, batch);
    while (batch != nullptr) {
      Push push = Compute(*batch);
      const Batch* next = next_batch();
      push.tally.more = next != nullptr && !next->dry;
      const Tally tally = Exchange(&push, next);
      Advance(*batch, tally);
      // Other sources find the end of a pass again by reading to it.
      state_.pass_ended = tally.more == 0 && next != nullptr;
      if (tally.stop != 0) throw Interrupted("interrupted");
      const auto every = static_cast<uint64_t>(options_.checkpoint_every.value_or(0));
      if (tally.checkpoint != 0 || (every != 0 && step_ % every == 0)) Checkpoint();
      batch = tally.more != 0 ? next : nullptr;
    }
  }

  Push Compute(const Batch& batch) {
    const ScopedTimer timer(state_.time.computing);
    // Every example weighs the same, in a short last batch too.
    const float scale = 1 / static_cast<float>(options_.steps.batch.value());
    const double loss = network_.Train(batch, weights_, scale, gradients_);
    if (std::isnan(loss)) {
      throw Error(
          "training has diverged: at step {} the loss or a gradient is not finite. Lower --lr or "
          "--dense-lr, or set --clip",
          step_ + 1);
    }
    const bool checkpoint_due =
        team_.is_chief() && !options_.checkpoint_every && Now() > saved_at_ + kCheckpointSeconds;
    return {step_ + 1,
            batch.tables,
            gradients_,
            {batch.examples, batch.skipped.size(), loss, InterruptRequested(), checkpoint_due}};
  }

  Tally Exchange(const Push* push, const Batch* next) {
    const ScopedTimer timer(state_.time.tables);
    if (next == nullptr) return team_.Exchange(push, nullptr);
    const Pull pull{.keys = next->tables, .weights = &weights_};
    return team_.Exchange(push, &pull);
  }

  void Count(const Tally& tally) {
    if (tally.examples + tally.skipped == 0) return;
    state_.examples += tally.examples;
    state_.pass_loss += tally.loss;
    state_.pass_skipped += tally.skipped;
    state_.curve.Add(tally.examples, tally.loss);
  }

  void Advance(const Batch& batch, const Tally& tally) {
    ++step_;
    ++state_.steps;
    ++state_.batch;
    own_examples_ += batch.examples;
    Count(tally);
    if (batch.mark.records > state_.furthest.records) state_.furthest = batch.mark;
    ReportSkipped(batch);
    if (!monitor_) return;
    monitor_->Step(state_,
                   {state_.epoch, stopping_.PlannedEpochs(state_), batch.progress, state_.examples},
                   tally, network_.logits(), batch);
  }

  Evaluation Evaluate(FunctionRef<Evaluation()> run) {
    const ScopedTimer timer(state_.time.evaluating);
    return run();
  }

  Stopping::Verdict JudgePass() {
    Count(team_.Settle());
    const uint64_t examples =
        state_.examples - (state_.history.empty() ? 0 : state_.history.back().examples);
    if (examples == 0)
      throw InputError("{}: there are no examples to train on", plan_.data.front().name());
    std::optional<Metrics> judged;
    uint64_t skipped = state_.pass_skipped;
    if (!plan_.valid.empty()) {
      judged = Evaluate([&] { return scorer_.Evaluate(plan_.valid); }).metrics;
    } else if (stopping_.HoldsOut(state_)) {
      held_out_.Rewind();
      const Evaluation evaluation = Evaluate([&] { return scorer_.Evaluate(held_out_); });
      judged = evaluation.metrics;
      skipped += evaluation.skipped;
    }

    state_.history.push_back({state_.examples, state_.pass_loss / static_cast<double>(examples)});
    if (judged) {
      state_.history.back().judged_loss = judged->loss;
      state_.history.back().judged_bias_loss = judged->bias_loss;
    }
    state_.skipped = std::max(state_.skipped, skipped);
    ++state_.epoch;
    state_.batch = state_.pass_skipped = 0;
    state_.pass_loss = 0;
    state_.pass_ended = false;
    if (monitor_) monitor_->Epoch(state_, judged, result_.judged_on);
    const Stopping::Verdict verdict = stopping_.Judge(state_);
    if (judged && (state_.best_epoch == 0 || state_.best_epoch == state_.epoch))
      result_.judged = judged;
    return verdict;
  }

  void Conclude(Stopping::Verdict verdict) {
    using enum Stopping::Verdict;
    switch (verdict) {
      case kContinue:
        // Lets a restarted worker catch up with the others, instead of taking them all back.
        if (team_.is_async()) Checkpoint();
        return;
      case kSaveBestAndContinue:
        manifest_.best = Save();
        return Commit(*manifest_.best);
      case kKeepLast:
        return Finish(Save());
      case kKeepBest:
        if (monitor_) log::Info("keeping epoch {}", state_.best_epoch);
        Finish(manifest_.best.value());
        if (!plan_.test.empty()) Open(out_.Tables(manifest_));
        return;
      case kRefit:
        if (monitor_)
          log::Info("epoch {} was best; training that long again, on all rows", state_.best_epoch);
        state_.refitting = true;
        state_.epoch = step_ = 0;
        return Open(std::nullopt);
    }
  }

  Snapshot Save() {
    const ScopedTimer timer(state_.time.saving);
    return {step_, team_.Save(out_.path(), team_.is_chief() ? out_.NewGeneration() : 0)};
  }

  void Commit(const Snapshot& snapshot) {
    manifest_.snapshot = snapshot;
    manifest_.training = state_.ToJson();
    if (monitor_) {
      const ScopedTimer timer(state_.time.saving);
      out_.Commit(manifest_);
      // What described an earlier model is out of date from here on.
      out_.files().Remove(result_.report_path);
      if (!plan_.resumed) monitor_->events().RemoveOthers();
      monitor_->events().Flush();
    }
    team_.AwaitCommit(!state_.finished);
    saved_at_ = Now();
  }

  void Checkpoint() {
    Count(team_.Settle());
    Commit(Save());
  }

  void Finish(
      Snapshot snapshot) {  // NOLINT(performance-unnecessary-value-param): it may be `best`.
    state_.finished = true;
    manifest_.best.reset();
    Commit(snapshot);
  }

  void WriteReport() {
    if (result_.test) monitor_->Scored(state_.steps, "test", *result_.test);
    monitor_->events().Flush();
    out_.files().WriteAtomically(result_.report_path,
                                 RenderReport(result_, monitor_->RecentMetrics()));
  }

  RunPlan plan_;
  const TrainOptions& options_;
  Manifest& manifest_;
  TrainState& state_;
  ModelDirectory& out_;
  Team& team_;
  ThreadPool& pool_;
  const Stopping stopping_;
  Network network_;
  Scorer scorer_;
  std::optional<Monitor> monitor_;

  uint64_t step_;  // Of the weights in the tables.
  uint64_t own_examples_ = 0;
  double saved_at_ = Now();
  std::vector<MatrixBuffer> weights_;
  std::vector<MatrixBuffer> gradients_;
  StoredRecords held_out_;
  TrainResult result_;
};

}  // namespace

TrainResult Train(const TrainOptions& options, Team& team, FileSystem& files, ThreadPool& pool) {
  const double started_at = Now();
  ModelDirectory out(files, options.out);
  // A checkpoint must not change under the plan. A new folder is made only once the plan is sound.
  const bool lock_first = out.HasModel();
  if (team.is_chief() && lock_first) out.LockForWriting();
  RunPlan plan = PlanRun(options, out);
  if (team.is_chief() && !lock_first) {
    out.LockForWriting();
    if (out.HasModel()) throw InputError("{}: another run has just saved a model here", out.path());
  }
  return Trainer(std::move(plan), out, team, pool).Run(started_at);
}

}  // namespace rowmill
