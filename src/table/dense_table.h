// A layer's parameters: a plain matrix, all of which takes part in every step.

#pragma once

#include <cstddef>
#include <cstdint>
#include <optional>

#include "kernels/matrix.h"
#include "table/row_stream.h"
#include "table/table_spec.h"

namespace rowmill::table {

// It has the rows whose numbers fall in some buckets, in order, so that a server's share of a save
// is the same for dense tables as for sparse ones. Threads may use different rows at once.
class DenseTable final : public Savable {
 public:
  // The rows get their first values.
  DenseTable(TableSpec spec, BucketRange buckets);

  const TableSpec& spec() const override { return spec_; }
  ConstMatrix weights() const { return rows_.view().Cols(0, spec_.width); }

  // Takes optimizer step number `step`, counted from 1, on the rows from `first` on.
  void Push(size_t first, ConstMatrix gradients, uint64_t step);
  // A thread that shares a step should get at least so many rows.
  size_t rows_for_a_thread() const { return DivideUp(8192, spec_.width); }
  // TakeBackLateSteps, for a push whose gradients were computed from the weights `seen`.
  void MergeLateSteps(ConstMatrix seen, Matrix gradients, uint64_t step);
  // Sets saved rows. Those that come without a state start on a new one.
  void Restore(const RowPiece& saved);

  RowStream Whole() const override;
  void TrackChanges(std::optional<SaveMark> since) override;
  std::optional<Tracking> tracking() const override;
  // A delta has every row.
  RowStream Changes() const override;

 private:
  TableSpec spec_;
  Buffer<Key> numbers_;
  Buffer<uint32_t> in_order_;  // 0, 1, 2 and so on, for the kernels.
  MatrixBuffer rows_;          // The weights, with their optimizer state beside them.
  std::optional<SaveMark> since_;
  uint64_t saved_digest_ = 0;
};

}  // namespace rowmill::table
