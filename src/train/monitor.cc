#include "train/monitor.h"

#include <algorithm>
#include <bit>

#include "base/log.h"
#include "base/text.h"

namespace rowmill {
namespace {

constexpr size_t kRecentExamples = 1 << 15;
constexpr double kFlushInterval = 5;

}  // namespace

void Monitor::Step(const TrainState& state, const Progress::Position& position, const Tally& tally,
                   ConstMatrix logits, ConstMatrix labels) {
  progress_.Step(position, tally.examples, tally.loss);
  for (size_t i = 0; i < labels.rows; ++i, next_recent_ = (next_recent_ + 1) % kRecentExamples) {
    if (next_recent_ == recent_.size()) recent_.emplace_back();
    recent_[next_recent_] = {logits[i][0], labels[i][0]};
  }
  // Often at first, then ever more seldom, so that the file stays small.
  unlogged_ += tally;
  if (state.steps % std::clamp<uint64_t>(std::bit_floor(state.steps / 64), 8, 1024) == 0)
    LogTraining(state.steps);
}

void Monitor::LogTraining(uint64_t step) {
  if (unlogged_.examples == 0) return;
  const double now = Now();
  const auto examples = static_cast<double>(unlogged_.examples);
  events_.Add(step, "loss", unlogged_.loss / examples);
  events_.Add(step, "examples_per_second", examples / (now - logged_at_));
  unlogged_ = {};
  logged_at_ = now;
  if (now - flushed_at_ < kFlushInterval) return;
  events_.Flush();
  flushed_at_ = now;
}

void Monitor::Epoch(const TrainState& state, const std::optional<Metrics>& judged,
                    std::string_view judged_on) {
  LogTraining(state.steps);
  std::string line = fmt::format(
      "epoch {}: {} rows so far, {} rows/s, loss {:.4f}", state.epoch, FormatCount(state.examples),
      FormatRate(static_cast<double>(state.examples) / state.time.training()),
      state.history.back().loss);
  if (judged) {
    line += fmt::format("; {} loss {:.4f}", judged_on, judged->logloss);
    if (judged->auc) line += fmt::format(", AUC {:.4f}", *judged->auc);
    Scored(state.steps, judged_on, *judged);
  }
  log::Info("{}", line);
}

void Monitor::Scored(uint64_t step, std::string_view rows, const Metrics& metrics) {
  events_.Add(step, fmt::format("{}/logloss", rows), metrics.logloss);
  if (metrics.auc) events_.Add(step, fmt::format("{}/auc", rows), *metrics.auc);
}

Metrics Monitor::RecentMetrics() const {
  Scores scores;
  for (const auto& [logit, label] : recent_) scores.Add(logit, label);
  return scores.Summarise();
}

}  // namespace rowmill
