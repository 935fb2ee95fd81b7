#include "train/report/monitor.h"

#include <algorithm>
#include <bit>

#include "base/log.h"
#include "base/text.h"

namespace rowmill::train {
namespace {

constexpr double kFlushInterval = 5;

}  // namespace

void Monitor::Step(const TrainState& state, const Progress::Position& position,
                   const store::StepStats& stats) {
  progress_.Step(position, stats.examples, stats.loss);
  // Often at first, then ever more seldom, so that the file stays small.
  unlogged_ += stats;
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

void Monitor::Epoch(const TrainState& state, const std::optional<eval::Metrics>& validation,
                    std::string_view validated_on) {
  LogTraining(state.steps);
  std::string line =
      fmt::format("epoch {}: {} examples so far, {} examples/s, loss {:.4f}", state.epoch,
                  FormatCount(state.examples),
                  FormatRate(static_cast<double>(state.examples) / state.time.training()),
                  state.history.back().loss);
  if (validation) {
    line += fmt::format("; {} {}", validated_on, validation->Describe());
    Scored(state.steps, validated_on, *validation);
  }
  log::Info("{}", line);
}

void Monitor::Scored(uint64_t step, std::string_view rows, const eval::Metrics& metrics) {
  for (const auto& [key, name, value] : metrics.Figures()) {
    if (value) events_.Add(step, fmt::format("{}/{}", rows, key), *value);
  }
  for (const eval::Metrics& label : metrics.labels)
    Scored(step, fmt::format("{}/{}", rows, label.name), label);
}

}  // namespace rowmill::train
