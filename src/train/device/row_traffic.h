// Moves the rows of sparse tables between the host and a device.
#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <span>
#include <vector>

#include "base/thread_pool.h"
#include "store/model_tables.h"
#include "train/device/device.h"
#include "train/device/row_cache.h"
#include "train/device/step_layout.h"

namespace rowmill::train {

// How each of a step's distinct keys gets its row.
struct RowPlan {
  // Some of one table's keys, by their positions. They are a run of an array's rows.
  struct Run {
    Buffer<uint32_t> positions;
    size_t first = 0;
  };
  struct Table {
    Buffer<uint32_t> host_rows;
    Buffer<uint32_t> slots;  // For each key, as are the host's rows if there is a cache.
    std::array<Run, 2> streamed;
    std::array<Run, 2> entering;
    Run kept;  // Those that enter are among them.
  };

  std::span<const table::KeyList> keys;
  std::vector<Table> tables;
  std::vector<Buffer<uint32_t>> places;  // See nn::FedLane.
};

class RowTraffic {
 public:
  RowTraffic(const StepLayout& layout, size_t sparse_tables, store::ModelTables& tables,
             Device& device, ThreadPool& pool);

  // Lets go of the cached rows of tables that have been replaced since the last pass.
  void BeginPass();
  // The rows that `running` streams are late. On servers all are, since any worker may change them.
  // Adds the groups' sizes and their arrays' rows.
  void Plan(std::span<const table::KeyList> keys, const RowPlan* running, RowPlan& plan,
            std::vector<size_t>& sizes, std::vector<size_t>& rows);
  // Sets the plan's places, and fills the arrays of slots.
  void Place(RowPlan& plan, const Device::Stage& stage) const;
  // Fills the arrays of rows. Tables that are on servers have been `pulled`.
  void Fill(const RowPlan& plan, Timing timing, const Device::Stage& stage,
            std::span<const MatrixBuffer> pulled) const;
  // For the push: narrows `keys` to those that were streamed, and sets their gradients.
  void TakeGradients(const RowPlan& plan, const Device::Result& result,
                     std::span<const table::KeyList> keys, std::span<table::KeyList> streamed,
                     std::span<MatrixBuffer> gradients) const;

  // These write cached rows back to the host: those whose slots are about to be taken, or all.
  void WriteBackLeaving();
  void WriteBackAll();

 private:
  void FindSlots(size_t table, RowPlan& plan);
  void AdmitRows(size_t table, RowPlan& plan, std::vector<bool>& enters);
  void Divide(size_t table, const RowPlan* running, const std::vector<bool>& enters,
              RowPlan& plan) const;
  void ReadRows(size_t table, const Buffer<table::Key>& keys, const RowPlan::Run& run,
                std::span<const MatrixBuffer> pulled, Matrix array) const;
  void WriteBack(size_t group, const std::vector<RowCache::Entry>& entries);
  const WeightGroup& GroupOf(size_t table) const { return layout_.groups()[group_of_[table]]; }

  const StepLayout& layout_;
  store::ModelTables& tables_;
  Device& device_;
  ThreadPool& pool_;
  std::vector<size_t> group_of_;  // For each sparse table but that of the counts.
  std::vector<uint64_t> generations_;
  std::vector<RowCache> caches_;  // For each group.
};

}  // namespace rowmill::train
