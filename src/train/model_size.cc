#include "train/model_size.h"

#include "base/error.h"
#include "base/log.h"
#include "base/os/machine.h"
#include "base/text.h"

namespace rowmill::train {

void AnnounceDenseSize(const checkpoint::Manifest& manifest, uint64_t examples, bool holds_tables) {
  uint64_t weights = 0;
  uint64_t saved_bytes = 0;  // With the optimizer's state.
  for (const table::TableSpec& table : manifest.tables) {
    weights += table.dense_rows * table.width;
    saved_bytes += table.dense_rows * (table.width + table.state_width()) * sizeof(float);
  }
  // A step has the weights as they were pulled, as packed for each direction, and their gradient.
  uint64_t floats = 4 * weights;
  // It also has each layer's outputs, and their gradients.
  for (const nn::LayerSpec& layer : manifest.architecture.layers)
    floats += 2 * examples * layer.width;
  const uint64_t training_bytes = floats * sizeof(float) + (holds_tables ? saved_bytes : 0);

  constexpr uint64_t kWorthSaying = uint64_t{1} << 20;
  constexpr uint64_t kSurprising = uint64_t{256} << 20;
  constexpr std::string_view kCure =
      "Lower --dim, --hidden or --batch, --ignore some columns, or choose a smaller --model";
  const std::string text = fmt::format(
      "the dense layers have {} weights: {} on disk, and about {} of memory in training",
      FormatCount(weights), FormatBytes(saved_bytes), FormatBytes(training_bytes));
  if (const uint64_t usable = UsableMemoryBytes(); training_bytes > usable)
    throw InputError("{}, but this process may use {}. {}", text, FormatBytes(usable), kCure);
  if (saved_bytes > kSurprising) {
    log::Warning("{}. If that is too much: {}", text, kCure);
  } else if (saved_bytes > kWorthSaying) {
    log::Info("{}", text);
  }
}

}  // namespace rowmill::train
