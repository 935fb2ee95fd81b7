// Where a model's weights are in a step on a device, and which arrays cross the bus.
#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <span>
#include <string>
#include <vector>

#include "kernels/dense/gemm.h"
#include "nn/lowering/step_program.h"
#include "table/table_spec.h"

namespace rowmill::train {

// What is early crosses while the step before is running. What is late depends on that step.
enum Timing : size_t { kEarly, kLate };
inline constexpr std::array kTimings = {kEarly, kLate};

// A dense table, or sparse ones that have one width and one optimizer. A step's matrix of them has
// the rows that were streamed early, those that were streamed late, and then those that the device
// keeps. The device steps the last, and sends back the gradients of the others.
struct WeightGroup {
  const table::TableSpec* spec = nullptr;
  std::vector<size_t> tables;
  size_t kept_rows = 0;  // Of a cache, the first is for padding.
  nn::Dimension dimension = 0;

  // These are places among the arrays. A dense table is streamed late, or not at all.
  std::vector<size_t> streamed;
  // For a cache: the step's slots, and the rows that enter it, with their state and their slots.
  size_t slots = 0;
  std::array<size_t, 2> entering{};
  std::array<size_t, 2> entering_slots{};

  bool has_cache() const { return kept_rows != 0 && !spec->is_dense(); }
  size_t kept_width() const { return spec->width + spec->state_width(); }
};

class StepLayout {
 public:
  struct Settings {
    bool keeps_dense = false;
    uint64_t cache_bytes = 0;
    float scale = 1;  // Of the gradient.
    kernels::Precision precision = kernels::Precision::kFp32;
  };

  // It borrows both. A table of counts is in no group.
  StepLayout(const nn::Architecture& model, std::span<const table::TableSpec> tables,
             Settings settings);

  const std::vector<WeightGroup>& groups() const { return groups_; }
  const nn::StepProgram& program() const { return program_; }
  // The program's feeds come first, and its dimensions.
  size_t arrays() const { return arrays_.size(); }
  size_t dimensions() const { return program_.dimensions().size() + groups_.size() + 1; }

  // As python/rowmill/_device/step.py reads it.
  std::string Describe() const;
  // Sets the sizes and the rows that follow from the feeds' sizes, or are the same in every step.
  void Measure(const std::vector<size_t>& of_feeds, std::vector<size_t>& sizes,
               std::vector<size_t>& rows) const;
  // Fills in the optimizers' constants that change from step to step.
  void SetRates(uint64_t step, std::span<void* const> arrays) const;

 private:
  struct Array {
    enum Role { kFeed, kRows, kDense, kRates } role = kFeed;
    nn::Feed::Type type = nn::Feed::kFloats;
    nn::Dimension dimension = 0;
    size_t width = 0;
    Timing timing = kEarly;
  };

  void PlaceGroup(WeightGroup& group);
  size_t Add(Array array);

  const Settings settings_;
  std::vector<WeightGroup> groups_;
  const nn::StepProgram program_;
  std::vector<Array> arrays_;
  size_t rates_ = 0;
};

}  // namespace rowmill::train
