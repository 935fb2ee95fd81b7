// A step of training as a program: from the batch's distinct rows, through the layers, to the
// losses. A device differentiates and compiles it. What it needs of a batch comes in feeds, which
// are plain matrices that the host fills lane by lane.

#pragma once

#include <cstddef>
#include <cstdint>
#include <functional>
#include <map>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "nn/chunk.h"
#include "nn/lowering/program.h"

namespace rowmill::nn {

// What the rows of a value stand for, such as examples or edges. They are those of all the lanes,
// and then padding, so that one compiled program serves many steps.
using Dimension = size_t;

// Where a lane's rows of something are among the step's.
struct Placement {
  uint32_t first = 0;
  const uint32_t* places = nullptr;  // If null, they follow each other from `first` on.

  int32_t operator()(size_t row) const {
    return static_cast<int32_t>(places != nullptr ? places[row] : first + row);
  }
};

struct FedLane {
  Chunk chunk;
  std::vector<RowRange> rows;  // On each dimension.
  // For each sparse table, the row of its group's weights that each distinct key has.
  std::span<const Buffer<uint32_t>> places;

  Placement On(Dimension dimension) const { return {static_cast<uint32_t>(rows[dimension].first)}; }
};

using IndexMatrix = MatrixView<int32_t>;

struct Feed {
  // Padding is 0, but -1 for owners, which are the rows that a sum of bags adds to.
  enum Type { kFloats, kIndexes, kOwners } type = kFloats;
  Dimension dimension = 0;
  size_t width = 0;
  // If so, it cannot be filled before the step ahead of it has changed the counts.
  bool reads_counts = false;
  // Sets the lane's rows of the matrix that starts at `all`.
  std::function<void(const FedLane&, void* all)> fill;
};

class StepProgram final : public Program {
 public:
  // A value whose rows the lanes refer to.
  struct Source {
    ValueId values = 0;
    std::function<Placement(const FedLane&)> placement;
  };
  // Bags of a source's rows, with a row for each entry.
  struct Lists {
    Dimension bags = 0;
    Dimension entries = 0;
    ValueId places = 0;
    ValueId owners = 0;
    ValueId factors = 0;
  };
  using CountRows = std::function<size_t(const Chunk&)>;
  using FindBags = std::function<kernels::Bags(const Chunk&)>;
  using FindRows = std::function<const uint32_t*(const Chunk&)>;

  // Tables of one group have one width, and share a matrix of weights. It borrows the model.
  StepProgram(const Architecture& model, std::vector<size_t> group_of_table,
              const std::vector<size_t>& group_widths);

  const Architecture& model() const { return model_; }
  const std::vector<Feed>& feeds() const { return feeds_; }
  const std::vector<CountRows>& dimensions() const { return dimensions_; }
  // The loss is the sum of all their entries.
  const std::vector<ValueId>& losses() const { return losses_; }
  // The last layer's.
  ValueId outputs() const { return layer_values_.back(); }

  // The rest is for the lowering of layers and heads.

  static constexpr Dimension kExamples = 0;
  Dimension NewDimension(CountRows count);
  Dimension DimensionOf(Axis axis);
  Dimension DimensionOf(Slice slice) { return DimensionOf(model_.layers[slice.layer].axis); }

  ValueId Floats(Dimension dimension, size_t width,
                 std::function<void(const FedLane&, Matrix)> fill);
  ValueId Indexes(Dimension dimension, size_t width,
                  std::function<void(const FedLane&, IndexMatrix)> fill);
  ValueId Owners(Dimension dimension, size_t width,
                 std::function<void(const FedLane&, IndexMatrix)> fill);
  // For each item of the sequences on an axis, its example.
  ValueId ExampleOfItems(Axis items);

  ValueId Input(std::string name, size_t width) override;
  ValueId Parameters(size_t rows, size_t width) override;
  ValueId Value(Slice slice);
  Source RowsOf(size_t table) const;
  static Source RowsOf(ValueId values, Dimension dimension);
  // The rows of a value on the nodes of an earlier round that are also those of `axis`.
  ValueId Matching(ValueId x, Axis from, Axis axis);

  // For each row of `indexes`, those rows of x side by side.
  ValueId Take(ValueId x, ValueId indexes);
  ValueId Gather(const Source& source, Dimension dimension, FindRows rows);
  Lists ListsOf(const Source& source, Dimension bags, const FindBags& find);
  // The rows of x in the lists, times their factors.
  ValueId Entries(ValueId x, const Lists& lists);
  ValueId Pool(const Source& source, Dimension bags, const FindBags& find);

  // In these three, each row of x belongs to the bag that `owners` names.

  // The result has `rows_for_each` rows for each of the dimension's.
  ValueId SumBags(ValueId x, ValueId owners, Dimension bags, size_t rows_for_each = 1);
  // Zeroes all but the largest entry in each column of a bag, the first among equals.
  ValueId KeepLargest(ValueId x, ValueId owners, Dimension bags);
  // Of each column of a bag. With `has_zero`, a score of 0 stands beside each bag's own.
  ValueId SoftmaxOfBags(ValueId x, ValueId owners, Dimension bags, bool has_zero);

  // Each row of `a` is a matrix of `rows` rows, and is multiplied by the matrix in that row of `b`,
  // or by its transpose. The result has a row for each of those of the products.
  ValueId TileProducts(ValueId a, ValueId b, size_t rows, bool transposed);
  ValueId LeakyRelu(ValueId x, double leak);
  ValueId Softplus(ValueId x);
  // A row of zeros for an index that is negative.
  ValueId OneHot(ValueId indexes, size_t width);
  // The bits of a row's words as zeros and ones, the lowest first.
  ValueId Bits(ValueId words, size_t width);

 private:
  struct Fields {
    ValueId vectors = 0;
    ValueId first_order = 0;
    ValueId squares = 0;
  };

  ValueId LowerLayer(const LayerSpec& layer);
  template <class T>
  ValueId AddFeed(Feed feed, std::function<void(const FedLane&, MatrixView<T>)> fill);

  // These give a click model's inputs: step_fields.cc
  ValueId Numbers();
  Fields PoolFields();
  Fields PoolSingles(size_t first, size_t count);
  Fields PoolList(size_t field);
  ValueId PaddedVectors(ValueId rows, size_t table);

  const Architecture& model_;
  const std::vector<size_t> group_of_table_;
  std::vector<ValueId> weights_;  // Of each group.
  std::vector<CountRows> dimensions_;
  std::map<Axis, Dimension> axes_;
  std::map<Axis, ValueId> examples_of_items_;
  std::vector<Feed> feeds_;
  std::vector<ValueId> layer_values_;
  std::vector<ValueId> losses_;
  std::optional<Fields> fields_;
  // Of the layer that is being lowered: its table, and how many of those rows it has taken.
  size_t table_ = kNoTable;
  size_t taken_rows_ = 0;
};

}  // namespace rowmill::nn
