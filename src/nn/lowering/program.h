// A model's layers as a list of a few primitive operations. Each layer is lowered to them once.
// ONNX, PyTorch, JAX and TFLite each supply the primitives, and know nothing of any layer.

#pragma once

#include <cstddef>
#include <string>
#include <string_view>
#include <vector>

#include "base/json_fwd.h"

namespace rowmill::nn {

struct Architecture;

// A value is a matrix with a row for each example, and goes by the index of the operation that
// gives it. It may have no columns.
using ValueId = size_t;

struct Operation {
  enum Type {
    kInput,       // The one called `name`. docs/export.md lists them.
    kParameters,  // The next `count` rows of the dense tables, which are taken in order.
    kColumns,     // From column `count` on.
    kConcat,
    // These three go element by element. The second input may also be one row of parameters, or one
    // column, which is then repeated.
    kAdd,
    kSubtract,
    kMultiply,
    kAffine,    // x W + b, and then ReLU if `relu` is set. W and b are parameters.
    kRescale,   // Times `factor`, plus a `shift` for each column.
    kFold,      // The sum of a row's blocks, each as wide as the result.
    kPairDots,  // The dot product of each pair of a row's blocks, which are `count` wide.
    kInverseRoot,
    kExp,
    kLogSumExp,  // Of each row.
    // The same values in the same order, in rows of another width. There may then be several rows
    // for each example.
    kReshape,

    // Only a step of training has the rest. The methods of StepProgram define them.
    kFeed,
    kWeights,
    kRows,  // `count` of them, from row `first` on.
    kTake,
    kSumBags,
    kKeepLargest,
    kSoftmaxOfBags,
    kTileProducts,
    kLeakyRelu,
    kSoftplus,
    kOneHot,
    kBits,
  };

  Type type = kInput;
  std::vector<ValueId> inputs;
  size_t width = 0;
  std::string name;
  size_t count = 0;
  bool relu = false;
  double factor = 1;
  std::vector<double> shift;
  size_t first = 0;
  size_t dimension = 0;
  bool transposed = false;
};

// The methods append an operation, and return its value.
class Program {
 public:
  // Its last value is the logits, as they are when scoring.
  static Program Of(const Architecture& model);

  Program() = default;
  Program(Program&&) = default;
  virtual ~Program() = default;

  const std::vector<Operation>& operations() const { return operations_; }
  size_t WidthOf(ValueId value) const { return operations_[value].width; }
  Json ToJson() const;

  virtual ValueId Input(std::string name, size_t width);
  // A row for each of data::kMostHistoryItems places in each example's list of this field.
  ValueId SequenceInput(std::string_view kind, size_t field, size_t width);
  // From such rows to their sum for each example.
  ValueId SumSequence(ValueId x);
  virtual ValueId Parameters(size_t rows, size_t width);
  ValueId Columns(ValueId x, size_t first, size_t width);
  ValueId Concat(std::vector<ValueId> parts);
  ValueId Add(ValueId a, ValueId b) { return Elementwise(Operation::kAdd, a, b); }
  ValueId Subtract(ValueId a, ValueId b) { return Elementwise(Operation::kSubtract, a, b); }
  ValueId Multiply(ValueId a, ValueId b) { return Elementwise(Operation::kMultiply, a, b); }
  ValueId Affine(ValueId x, ValueId weights, ValueId bias, bool relu);
  // Without a `shift`, it adds zeros.
  ValueId Rescale(ValueId x, double factor, std::vector<double> shift = {});
  ValueId Fold(ValueId x, size_t width);
  ValueId PairDots(ValueId x, size_t block);
  ValueId InverseRoot(ValueId x);
  ValueId LogSumExp(ValueId x);
  ValueId Softmax(ValueId x);
  ValueId Reshape(ValueId x, size_t width);

 protected:
  ValueId Append(Operation operation);

 private:
  ValueId Elementwise(Operation::Type type, ValueId a, ValueId b);

  std::vector<Operation> operations_;
};

// Only a whole ONNX model makes a program's inputs for sequences. Throws an InputError for a model
// that needs them.
void RequireNoSequences(const Architecture& model);

// The architecture with its program, as python/rowmill/_int8/layers.py reads it.
std::string DescribeForFrameworks(const Architecture& model);

}  // namespace rowmill::nn
