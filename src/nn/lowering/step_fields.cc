// The start of a click model's step: from the distinct rows to the inputs of its layers.

#include <vector>

#include "base/error.h"
#include "nn/counts.h"
#include "nn/lowering/step_program.h"

namespace rowmill::nn {

ValueId StepProgram::Input(std::string name, size_t /*width*/) {
  if (name == "numbers") return Numbers();
  if (!fields_) fields_ = PoolFields();
  const Fields fields = fields_.value();
  if (name == "vectors") return fields.vectors;
  return name == "squares" ? fields.squares : fields.first_order;
}

ValueId StepProgram::Numbers() {
  const ValueId numbers =
      Floats(kExamples, model_.numbers_width(), [](const FedLane& lane, Matrix out) {
        GatherNumbers(lane.chunk.batch, lane.chunk.count_features, lane.chunk.first, out);
      });
  feeds_.back().reads_counts = model_.has_counts();
  return numbers;
}

// Neighbouring fields of one id each are gathered at once, which for most models is all of them.
StepProgram::Fields StepProgram::PoolFields() {
  const std::vector<FieldSpec>& specs = model_.fields;
  const auto is_single = [&](size_t field) {
    return field < specs.size() && specs[field].reduction == FieldSpec::Reduction::kOne;
  };
  const auto group_of = [&](size_t field) { return group_of_table_[specs[field].table]; };
  ROWMILL_CHECK(!specs.empty());  // A plan without a column to learn from is refused.

  std::vector<ValueId> vectors;
  Fields all;
  for (size_t first = 0, end = 1; first < specs.size(); first = end++) {
    while (is_single(first) && is_single(end) && group_of(end) == group_of(first)) ++end;
    const Fields some = is_single(first) ? PoolSingles(first, end - first) : PoolList(first);
    vectors.push_back(some.vectors);
    all.first_order = first == 0 ? some.first_order : Add(all.first_order, some.first_order);
    all.squares = first == 0 ? some.squares : Add(all.squares, some.squares);
  }
  all.vectors = Concat(std::move(vectors));
  return all;
}

StepProgram::Fields StepProgram::PoolSingles(size_t first, size_t count) {
  const ValueId places = Indexes(kExamples, count, [first](const FedLane& lane, IndexMatrix out) {
    for (size_t column = 0; column < out.cols; ++column) {
      const uint32_t* own = lane.chunk.BagsOf(first + column).positions;
      const Placement place{.places =
                                lane.places[lane.chunk.model.fields[first + column].table].data()};
      for (size_t i = 0; i < out.rows; ++i) out[i][column] = place(own[i]);
    }
  });
  const size_t table = model_.fields[first].table;
  const ValueId rows = RowsOf(table).values;
  const ValueId vectors = Take(PaddedVectors(rows, table), places);
  const ValueId weights = Columns(rows, model_.table_dims[table], model_.first_order_width());
  return {.vectors = vectors,
          .first_order = Fold(Take(weights, places), WidthOf(weights)),
          .squares = Fold(Multiply(vectors, vectors), model_.dim)};
}

StepProgram::Fields StepProgram::PoolList(size_t field) {
  const FieldSpec spec = model_.fields[field];
  const Source rows = RowsOf(spec.table);
  const Lists lists =
      ListsOf(rows, kExamples, [field](const Chunk& chunk) { return chunk.BagsOf(field); });
  ValueId entries = Entries(rows.values, lists);
  if (spec.reduction == FieldSpec::Reduction::kMax)
    entries = KeepLargest(entries, lists.owners, kExamples);
  const ValueId sums = SumBags(entries, lists.owners, kExamples);
  const ValueId squares = SumBags(Multiply(entries, entries), lists.owners, kExamples);
  return {.vectors = PaddedVectors(sums, spec.table),
          .first_order = Columns(sums, model_.table_dims[spec.table], model_.first_order_width()),
          .squares = PaddedVectors(squares, spec.table)};
}

ValueId StepProgram::PaddedVectors(ValueId rows, size_t table) {
  const size_t own = model_.table_dims[table];
  if (own == model_.dim) return Columns(rows, 0, own);
  std::vector parts(1 + model_.dim - own, Rescale(Columns(rows, 0, 1), 0));
  parts[0] = Columns(rows, 0, own);
  return Concat(std::move(parts));
}

}  // namespace rowmill::nn
