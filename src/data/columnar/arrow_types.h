// The types of Arrow's C interface that are read, and how to reach their values.

#pragma once

#include <bit>
#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

#include "base/bytes.h"
#include "data/cells/typed_cell.h"
#include "data/columnar/arrow_abi.h"

namespace rowmill::data {

struct ArrowType {
  enum Kind {
    kNull,
    kBoolean,
    kSigned,
    kUnsigned,
    kFloat,
    kDecimal,
    kBytes,
    kFixedBytes,
    kByteViews,
    kDictionary,
    kList,
    kFixedList,
    kMap,
    kStruct,
  };

  Kind kind = kNull;
  int64_t width = 0;  // Of a value, an offset or an index, in bytes. Of a fixed list, in items.
  // What a signed value counts. A date is divided by `scale` to give days, and a decimal has that
  // many digits after its point.
  TypedCell::Type cell_type = TypedCell::kInteger;
  int64_t scale = 1;
  std::string name;
  std::vector<ArrowType> children;  // Of a dictionary, the type of its values.

  // Throws an InputError, which names `source`, for a type that is not read.
  static ArrowType Of(const ArrowSchema& schema, const std::string& source, size_t depth = 0);

  bool is_nested() const { return kind >= kList; }
  // Spark's vectors are structs that are either dense or sparse.
  bool is_spark_vector() const;
};

// One array and its type. Indices count from the array's own offset.
class ArrowValues {
 public:
  ArrowValues(const ArrowType& type, const ArrowArray& array) : type_(type), array_(array) {}

  const ArrowType& type() const { return type_; }
  const ArrowArray& array() const { return array_; }
  ArrowValues Child(size_t i) const { return {type_.children[i], *array_.children[i]}; }
  // Where a struct's children have its value `index`.
  int64_t IndexInChildren(int64_t index) const { return array_.offset + index; }

  bool IsNull(int64_t index) const {
    return type_.kind == ArrowType::kNull ||
           (array_.null_count != 0 && array_.buffers[0] != nullptr && !Bit(0, index));
  }

  template <class T>
  T At(int64_t index) const {
    return LoadBytes<T>(Bytes(1) + (array_.offset + index) * int64_t{sizeof(T)});
  }

  // A signed value, or an offset.
  int64_t Integer(int64_t index) const;
  // Of a list, the indices of its items in Child(0).
  int64_t FirstItem(int64_t index) const;

  // Appends a value that is not nested as a cell. A null appends nothing, and so does NaN, which
  // frames use for one.
  void AppendCell(int64_t index, std::string& out) const;

  const char* Bytes(size_t buffer) const {
    return static_cast<const char*>(array_.buffers[buffer]);
  }

 private:
  bool Bit(size_t buffer, int64_t index) const {
    const int64_t bit = array_.offset + index;
    return (Bytes(buffer)[bit / 8] >> bit % 8 & 1) != 0;
  }
  uint64_t Unsigned(int64_t index) const;
  std::string_view Text(int64_t index) const;

  const ArrowType& type_;
  const ArrowArray& array_;
};

// For a number that is not NaN.
template <class Float>
TypedCell CellOfFloat(Float number) {
  // Beyond this the shortest decimal of a float32 is not its value.
  constexpr Float kWhole = sizeof(Float) == 4 ? 0x1p24 : 0x1p47;
  if (number < kWhole && number > -kWhole) {
    const auto whole = static_cast<int64_t>(number);
    if (static_cast<Float>(whole) == number) return {TypedCell::kWholeFloat, whole};
  }
  if constexpr (sizeof(Float) == 4) {
    return {TypedCell::kFloat32, std::bit_cast<uint32_t>(number)};
  } else {
    return {TypedCell::kFloat64, std::bit_cast<int64_t>(number)};
  }
}

}  // namespace rowmill::data
