#include "train/report/progress.h"

#include <algorithm>

#include "base/log.h"
#include "base/text.h"

namespace rowmill::train {
namespace {

constexpr double kTerminalInterval = 0.1;
constexpr double kLogInterval = 5;

double PassesDone(const Progress::Position& position) {
  return static_cast<double>(position.epoch) + position.share;
}

}  // namespace

Progress::Progress() : on_terminal_(log::IsTerminal()) {}

Progress::~Progress() { log::SetStatusLine(""); }

void Progress::Step(const Position& position, uint64_t examples, double loss) {
  const double now = Now();
  examples_ += static_cast<double>(examples);
  loss_ += loss;
  if (origin_passes_ < 0 || PassesDone(position) < origin_passes_) {
    origin_passes_ = PassesDone(position);
    origin_time_ = now;
  }
  if (now - shown_at_ < (on_terminal_ ? kTerminalInterval : kLogInterval) || examples_ == 0) return;
  seconds_ += now - shown_at_;
  shown_at_ = now;

  const std::string line = Describe(position, now);
  if (on_terminal_) {
    log::SetStatusLine(line.substr(0, static_cast<size_t>(log::Columns() - 1)));
  } else {
    log::Info("{}", line);
  }
  const double fade = on_terminal_ ? 0.9 : 0;
  seconds_ *= fade;
  examples_ *= fade;
  loss_ *= fade;
}

std::string Progress::Describe(const Position& position, double now) const {
  std::string line = fmt::format("epoch {}", position.epoch + 1);
  if (position.epochs) line += fmt::format("/{}", *position.epochs);
  const double share = std::min(position.share, 1.0);
  if (share >= 0 && on_terminal_) {
    const int width = std::clamp(log::Columns() - 68, 5, 30);
    line += fmt::format(" [{:<{}}]", std::string(static_cast<size_t>(share * width), '='), width);
  }
  line += share >= 0 ? fmt::format(" {:3.0f}%", share * 100)
                     : fmt::format("  {} rows", FormatCount(position.examples));
  line += fmt::format("  {} examples/s  loss {:.4f}", FormatRate(examples_ / seconds_),
                      loss_ / examples_);
  const double done = PassesDone(position) - origin_passes_;
  if (share >= 0 && done > 0) {
    const double left =
        static_cast<double>(position.epochs.value_or(position.epoch + 1)) - PassesDone(position);
    line += fmt::format("  {} left{}",
                        FormatDuration(std::max(left, 0.0) / done * (now - origin_time_)),
                        position.epochs ? "" : " in epoch");
  }
  return line;
}

}  // namespace rowmill::train
