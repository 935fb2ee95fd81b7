// An embedding table that grows as it meets new ids.
#pragma once

#include <algorithm>
#include <array>
#include <cstddef>
#include <cstdint>
#include <memory>
#include <optional>
#include <span>
#include <string_view>
#include <vector>

#include "base/memory.h"
#include "base/thread_pool.h"
#include "kernels/matrix.h"
#include "table/admission_counter.h"
#include "table/change_log.h"
#include "table/eviction.h"
#include "table/keys/key_index.h"
#include "table/keys/key_list.h"
#include "table/row_format.h"
#include "table/row_names.h"
#include "table/row_stream.h"
#include "table/spill/disk_table.h"
#include "table/table_spec.h"

namespace rowmill::table {

// The rows that this process holds. Those in memory lie end to end, with their optimizer state
// beside their weights, and close ranks when some leave. Const methods may run at once; a change
// needs the table to itself.
class Table final : public Savable {
 public:
  static constexpr size_t kMaxRows = kernels::kNoRow - 1;  // In memory.

  explicit Table(TableSpec spec);

  const TableSpec& spec() const override { return spec_; }
  size_t size() const { return index_.size() + spilled(); }
  size_t spilled() const { return can_spill() ? disk_->size() : 0; }
  // Memory in use.
  size_t bytes() const;
  // The latest that it has taken, from which ages are counted.
  uint64_t step() const { return step_; }
  void set_step(uint64_t step) { step_ = step; }

  // Steps: table.cc

  // Sets rows[i] to the row of keys[i], or to kNoRow. Pull and Push take the result, which holds
  // for as long as arrangement() stays the same. Find sees only the rows in memory. Fetch first
  // brings back those that were spilled, and its keys may repeat.
  void Find(std::span<const Key> keys, uint32_t* rows) const { index_.Find(keys, rows); }
  void Fetch(std::span<const Key> keys, uint32_t* rows);
  void Prefetch(std::span<const Key> keys);
  // A thread that shares a step should get at least so many keys, or about 20 microseconds of work.
  size_t keys_for_a_thread() const {
    return std::max<size_t>((12 << 10) / (format_.stride + 30), 1);
  }
  uint64_t arrangement() const { return arrangement_; }

  // Copies the weights of `keys` to `out`. Never changes the table.
  void Pull(std::span<const Key> keys, const uint32_t* rows, Absent absent, Matrix out) const;
  // Fetch and Pull at once, for training. If `out` is wider than the weights, it gets the state
  // too, and the rows must then be there, in fp32.
  void Read(std::span<const Key> keys, Matrix out);

  // Takes optimizer step number `step`, counted from 1, on each key's row. Absent keys are counted.
  // Those that have been seen often enough get a row, and their entry in `rows`; the others'
  // gradients are dropped. The gradients are finite. The threads of a `pool` share the work.
  void Push(const KeyList& list, uint32_t* rows, ConstMatrix gradients, uint64_t step,
            ThreadPool& pool = ThreadPool::InPlace());
  // TakeBackLateSteps, for a push whose gradients were computed from the weights `seen`.
  void MergeLateSteps(std::span<const Key> keys, const uint32_t* rows, ConstMatrix seen,
                      Matrix gradients, uint64_t step);
  void ForgetCounts() { counts_.Clear(); }

  // Adds rows, whose keys are new and distinct. If `state` has no columns, the rows get the
  // optimizer's initial state. Without `last_steps`, they count as just touched.
  void Restore(const KeyList& list, ConstMatrix weights, ConstMatrix state,
               std::span<const uint32_t> last_steps = {});
  // The same for an empty table, in `parts` that threads read at once. read(i, visit) gives the
  // rows[i] rows of part i.
  void RestoreParts(std::span<const size_t> rows, ThreadPool& pool,
                    FunctionRef<void(size_t, RowVisitor)> read);
  void RestoreCounts(std::span<const AdmissionCounter::Entry> entries) { counts_.Restore(entries); }
  void Reserve(size_t rows, ThreadPool& pool = ThreadPool::InPlace());

  // Reserves memory for twice the rows that it has gained since the last call, and returns that.
  std::array<std::span<char>, 3> MakeRoomAhead();

  // Overwrites rows, first making those that are absent. Either matrix may have no columns, and
  // then leaves that part as it is. Of a key that repeats, the last counts.
  void Assign(const KeyList& list, ConstMatrix weights, ConstMatrix state,
              std::span<const uint32_t> last_steps = {});

  // Sweeps, each of which reads every row: table_sweeps.cc

  // The width and the row type must stay the same. If the optimizer's rule changes, every row's
  // state starts afresh.
  void Respecify(TableSpec spec);
  void Remove(std::span<const Key> keys);
  void KeepOnly(std::span<const Key> keys);
  // For a table whose spec has eviction on.
  void CountAges(AgeCounts& ages) const;
  void Evict(Age cutoff);

  // Lets it spill.
  void Attach(std::shared_ptr<DiskTier> disk);
  bool can_spill() const { return disk_ != nullptr; }
  // A row's coldness is its age, over the square of how often it has been used. On long-tailed ids
  // that takes a third fewer reads than age alone. This counts the rows in memory, by their bytes.
  AgeCounts WeighColdness() const;
  // Moves the colder rows to disk. A failure loses no row.
  void Spill(Age least_coldness);

  // Saves: table_streams.cc

  RowStream Whole() const override;
  void TrackChanges(std::optional<SaveMark> since) override;
  std::optional<Tracking> tracking() const override;
  RowStream Changes() const override;
  size_t rows_to_cut() const override { return spilled() == 0 ? size() : 0; }
  std::vector<RowStream> Cut(std::span<const size_t> bounds, ThreadPool& pool) const override;

 private:
  Matrix all_rows() const { return {rows_.as<float>(), index_.size(), format_.stride}; }
  Age AgeOf(const float* row) const { return static_cast<Age>(step_) - format_.LastStep(row); }
  Age ColdnessOf(const float* row) const;

  // Makes the rows at these places of `list`, and fills in their entries in `rows`.
  void MakeRows(const KeyList& list, std::span<const uint32_t> places, uint32_t* rows,
                const Initializer& initializer, ThreadPool& pool);
  // For a push after which some keys are still without a row.
  void UpdateAdmitted(const KeyList& list, const uint32_t* rows, ConstMatrix gradients,
                      uint64_t step, ThreadPool& pool);
  void Update(std::span<const Key> keys, const uint32_t* rows, ConstMatrix gradients, uint64_t step,
              ThreadPool& pool);
  void UpdateNarrow(const kernels::Update& update, std::span<const Key> keys, const uint32_t* rows,
                    ConstMatrix gradients, uint64_t step);
  void SetRestored(ConstMatrix weights, ConstMatrix state, std::span<const uint32_t> last_steps,
                   Matrix made) const;
  // Returns the new rows, which have no contents or names yet.
  Matrix AppendKeys(std::span<const Key> keys);

  void Reformat(const TableSpec& spec, bool spills);
  void Drop(const RowSet& leaving);
  void Compact(const RowSet& leaving);
  // Drops the spilled rows for which `leaves` holds.
  void DropSpilled(FunctionRef<bool(Key key, const float* row)> leaves);
  void CopyOut(Key key, size_t row, RowBlock& block) const;
  void ScanMemory(RowParts parts, RowVisitor visit) const;
  // `keys` are those rows', if the parts have keys.
  void ScanRows(size_t first, size_t count, const Key* keys, RowParts parts,
                RowVisitor visit) const;

  TableSpec spec_;
  RowFormat format_;
  uint64_t step_ = 0;
  uint64_t arrangement_ = 0;
  std::optional<size_t> rows_at_last_look_;

  KeyIndex index_;
  Region rows_;
  RowNames names_;

  AdmissionCounter counts_;
  std::unique_ptr<DiskTable> disk_;
  std::optional<ChangeLog> changes_;
  uint32_t change_logs_ = 0;
};

}  // namespace rowmill::table
