// rowmill's side of peers/table_step.py, through the calls that training makes: find the distinct
// ids, pull their rows, expand them to one for each id, sum the gradients over 8 lanes, and push.
//
// Usage: bench_table_step IDS_FILE ROWS DIM, where the file has steps of 4096 x 26 64-bit ids.

#include <fmt/format.h>

#include <algorithm>
#include <cstdlib>
#include <memory>
#include <numeric>
#include <span>
#include <vector>

#include "base/error.h"
#include "base/os/machine.h"
#include "base/random.h"
#include "io/file_system.h"
#include "kernels/sparse/rows.h"
#include "measure.h"
#include "table/keys/deduplicator.h"
#include "table/lane_sum.h"
#include "table/table.h"

namespace rowmill {
namespace {

constexpr size_t kIds = size_t{4096} * 26;
constexpr uint32_t kLanes = 8;

class Stepper final : public table::LaneGradients {
 public:
  Stepper(size_t rows, size_t dim)
      : table_({.name = "bench", .width = dim, .optimizer = {.rate = 0.05}}) {
    const std::vector<float> first(dim, 0.01F);
    for (size_t done = 0; done < rows; done += kIds) {
      list_.keys.resize(std::min(kIds, rows - done));
      std::iota(list_.keys.begin(), list_.keys.end(), done);
      table_.Restore(list_, {first.data(), list_.keys.size(), dim, 0}, {});
    }
    output_.Resize(kIds, dim);
    upstream_.Resize(kIds, dim);
    Random random(0, Purpose::kGenerate);
    std::generate_n(upstream_.view().data, kIds * dim,
                    [&] { return static_cast<float>(random.Normal()); });
  }

  void Step(std::span<const table::Key> ids) {
    deduplicator_.Run(ids, positions_.data(), list_.keys);
    found_.resize(list_.keys.size());
    rows_.Resize(list_.keys.size(), table_.spec().width);
    table_.Find(list_.keys, found_.data());
    table_.Pull(list_.keys, found_.data(), table::Absent::kInitial, rows_.view());
    kernels::Pool(rows_.view(), {positions_.data()}, output_.view());
    table::SumLanes(*this, kLanes, rows_.view());
    table_.Push(list_, found_.data(), rows_.view(), ++step_);
  }

  void AddLane(uint32_t lane, Matrix sums) const override {
    kernels::Scatter(upstream_.view().Rows(lane * kLaneIds, kLaneIds),
                     {&positions_[lane * kLaneIds]}, sums);
  }

  void ForEachTouched(LaneRange lanes,
                      FunctionRef<void(std::span<const uint32_t>)> visit) const override {
    visit({&positions_[lanes.begin * kLaneIds], lanes.size() * kLaneIds});
  }

 private:
  static constexpr size_t kLaneIds = kIds / kLanes;

  table::Table table_;
  table::Deduplicator deduplicator_;
  table::KeyList list_;
  std::vector<uint32_t> positions_ = std::vector<uint32_t>(kIds);
  Buffer<uint32_t> found_;
  MatrixBuffer rows_;
  MatrixBuffer output_;
  MatrixBuffer upstream_;
  uint64_t step_ = 0;
};

// The step's traffic and nothing else: it writes a vector for each id, reads a gradient for each,
// and changes each distinct row, whose place it is told.
double Limit(std::span<const table::Key> ids, size_t rows, size_t dim) {
  constexpr size_t kAhead = 24;
  std::vector<Buffer<table::Key>> distinct(ids.size() / kIds);
  std::vector<uint32_t> positions(kIds);
  for (size_t step = 0; step < distinct.size(); ++step)
    table::Deduplicator().Run(ids.subspan(step * kIds, kIds), positions.data(), distinct[step]);
  Buffer<float> table(rows * 2 * dim, 0);
  Buffer<float> output(kIds * dim);
  const Buffer<float> upstream(kIds * dim, 1);
  size_t steps = 0;
  return BestRate([&] {
    const Buffer<table::Key>& keys = distinct[steps++ % distinct.size()];
    for (size_t i = 0; i < keys.size(); ++i) {
      if (i + kAhead < keys.size())
        Prefetch(&table[keys[i + kAhead] * 2 * dim], 2 * dim * sizeof(float));
      for (size_t at = 0; at < 2 * dim; at += kCacheLine / sizeof(float))
        table[keys[i] * 2 * dim + at] += 1;
    }
    std::ranges::copy(upstream, output.begin());
    return kIds;
  });
}

void Measure(const std::string& path, size_t rows, size_t dim) {
  const auto file = io::SystemFiles().Open(path);
  ROWMILL_CHECK(file != nullptr && file->size() >= kIds * sizeof(table::Key));
  std::vector<table::Key> ids(file->size() / sizeof(table::Key) / kIds * kIds);
  file->Read(0, ids.size() * sizeof(table::Key), ids.data());

  size_t steps = 0;
  const double rate = BestRate([&, stepper = std::make_shared<Stepper>(rows, dim)] {
    stepper->Step({&ids[steps++ * kIds % ids.size()], kIds});
    return kIds;
  });
  const uint64_t peak = PeakMemoryBytes();
  fmt::print("{{\"ids_per_s\": {:.0f}, \"limit\": {:.0f}, \"peak_memory_bytes\": {}}}\n", rate,
             Limit(ids, rows, dim), peak);
}

}  // namespace
}  // namespace rowmill

int main(int argc, char** argv) try {
  ROWMILL_CHECK(argc == 4);
  rowmill::Measure(argv[1], std::stoul(argv[2]), std::stoul(argv[3]));
} catch (const std::exception& error) {
  std::fputs(error.what(), stderr);
  return 1;
}
