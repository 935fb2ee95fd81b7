#include "data/columnar/arrow_types.h"

#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <charconv>
#include <cmath>

#include "base/error.h"
#include "base/text.h"
#include "data/cells/times.h"
#include "data/formats/keyed_record.h"

namespace rowmill::data {
namespace {

float FromHalf(uint16_t bits) {
  const int exponent = bits >> 10 & 31;
  const auto fraction = static_cast<float>(bits & 1023);
  const float size = exponent == 31  ? (fraction == 0 ? INFINITY : NAN)
                     : exponent == 0 ? std::ldexp(fraction, -24)
                                     : std::ldexp(fraction + 1024, exponent - 25);
  return bits >> 15 != 0 ? -size : size;
}

int64_t NumberIn(std::string_view text) {
  int64_t number = 0;
  std::from_chars(text.data(), text.data() + text.size(), number);
  return number;
}

// A decimal's digits are its exact value, which no float holds.
void AppendDecimal(__int128_t value, int64_t scale, std::string& out) {
  std::string digits = fmt::format("{:0{}}", value < 0 ? -value : value, std::max(scale + 1, 1L));
  if (scale > 0) digits.insert(digits.end() - scale, '.');
  if (scale < 0) digits.append(static_cast<size_t>(-scale), '0');
  (out += value < 0 ? "-" : "") += digits;
}

template <class Float>
void AppendFloat(Float number, std::string& out) {
  if (!std::isnan(number)) CellOfFloat(number).AppendTo(out);
}

}  // namespace

ArrowType ArrowType::Of(const ArrowSchema& schema, const std::string& source, size_t depth) {
  struct Known {
    std::string_view prefix;
    Kind kind;
    int64_t width = 0;
    TypedCell::Type cell_type = TypedCell::kInteger;
    int64_t scale = 1;
  };
  static constexpr auto kKnown = std::to_array<Known>({
      {"n", kNull},
      {"b", kBoolean},
      {"c", kSigned, 1},
      {"s", kSigned, 2},
      {"i", kSigned, 4},
      {"l", kSigned, 8},
      {"C", kUnsigned, 1},
      {"S", kUnsigned, 2},
      {"I", kUnsigned, 4},
      {"L", kUnsigned, 8},
      {"e", kFloat, 2},
      {"f", kFloat, 4},
      {"g", kFloat, 8},
      {"d:", kDecimal, 16},
      {"u", kBytes, 4},
      {"z", kBytes, 4},
      {"U", kBytes, 8},
      {"Z", kBytes, 8},
      {"v", kByteViews},
      {"w:", kFixedBytes},
      {"tdD", kSigned, 4, TypedCell::kDays},
      {"tdm", kSigned, 8, TypedCell::kDays, kSecondsInDay * 1000},
      {"tss", kSigned, 8, TypedCell::kSeconds},
      {"tsm", kSigned, 8, TypedCell::kMilliseconds},
      {"tsu", kSigned, 8, TypedCell::kMicroseconds},
      {"tsn", kSigned, 8, TypedCell::kNanoseconds},
      // Times of day and durations are counts of their unit.
      {"tts", kSigned, 4},
      {"ttm", kSigned, 4},
      {"tt", kSigned, 8},
      {"tD", kSigned, 8},
      {"+l", kList, 4},
      {"+L", kList, 8},
      {"+m", kMap, 4},
      {"+w:", kFixedList},
      {"+s", kStruct},
  });
  const std::string_view format = schema.format;
  const std::string name = schema.name == nullptr ? "" : AsUtf8(schema.name);
  const auto* known =
      std::ranges::find_if(kKnown, [&](const Known& k) { return format.starts_with(k.prefix); });
  if (known == kKnown.end() || format.ends_with(",256") || depth > kMaxNesting) {
    throw InputError("{}: column '{}' has the Arrow type '{}', which is not read. Cast or drop it",
                     source, Printable(name), Printable(format));
  }
  ArrowType type{.kind = known->kind,
                 .width = known->width,
                 .cell_type = known->cell_type,
                 .scale = known->scale,
                 .name = name};
  const std::vector<std::string_view> numbers = Split(format.substr(known->prefix.size()), ',');
  if (type.kind == kFixedBytes || type.kind == kFixedList) type.width = NumberIn(numbers.at(0));
  if (type.kind == kDecimal) type.scale = std::clamp<int64_t>(NumberIn(numbers.at(1)), -76, 76);
  if (type.kind == kDecimal && numbers.size() > 2) type.width = NumberIn(numbers[2]) / 8;
  if (schema.dictionary != nullptr) {
    type.kind = kDictionary;
    type.children.push_back(Of(*schema.dictionary, source, depth + 1));
    if (type.children[0].is_nested())
      throw InputError("{}: column '{}' is a dictionary of nested values", source, Printable(name));
  }
  for (int64_t i = 0; i < schema.n_children; ++i)
    type.children.push_back(Of(*schema.children[i], source, depth + 1));
  return type;
}

bool ArrowType::is_spark_vector() const {
  constexpr std::array<std::string_view, 4> kNames = {"type", "size", "indices", "values"};
  const auto is_flat_list = [](const ArrowType& type) {
    return type.kind == kList && !type.children[0].is_nested();
  };
  return kind == kStruct && std::ranges::equal(children, kNames, {}, &ArrowType::name) &&
         is_flat_list(children[2]) && is_flat_list(children[3]);
}

int64_t ArrowValues::Integer(int64_t index) const {
  if (type_.width == 8) return At<int64_t>(index);
  if (type_.width == 4) return At<int32_t>(index);
  return type_.width == 2 ? At<int16_t>(index) : At<int8_t>(index);
}

uint64_t ArrowValues::Unsigned(int64_t index) const {
  return static_cast<uint64_t>(Integer(index)) & ~uint64_t{0} >> (64 - 8 * type_.width);
}

int64_t ArrowValues::FirstItem(int64_t index) const {
  return type_.kind == ArrowType::kFixedList ? (array_.offset + index) * type_.width
                                             : Integer(index);
}

std::string_view ArrowValues::Text(int64_t index) const {
  if (type_.kind == ArrowType::kBytes)
    return {Bytes(2) + Integer(index), Bytes(2) + Integer(index + 1)};
  if (type_.kind == ArrowType::kFixedBytes)
    return {Bytes(1) + (array_.offset + index) * type_.width, static_cast<size_t>(type_.width)};

  // A short text lies in its view, and a longer one in one of the buffers after it.
  constexpr size_t kInline = 12;
  const char* view = Bytes(1) + (array_.offset + index) * 16;
  const auto size = LoadBytes<uint32_t>(view);
  if (size <= kInline) return {view + 4, size};
  return {Bytes(2 + LoadBytes<uint32_t>(view + 8)) + LoadBytes<uint32_t>(view + 12), size};
}

void ArrowValues::AppendCell(int64_t index, std::string& out) const {
  if (IsNull(index)) return;
  switch (type_.kind) {
    case ArrowType::kBoolean:
      return TypedCell{TypedCell::kBoolean, Bit(1, index) ? 1 : 0}.AppendTo(out);
    case ArrowType::kSigned:
      return TypedCell{type_.cell_type, FloorDivide(Integer(index), type_.scale)}.AppendTo(out);
    case ArrowType::kUnsigned: {
      const auto value = static_cast<int64_t>(Unsigned(index));
      return TypedCell{value < 0 ? TypedCell::kUnsigned : TypedCell::kInteger, value}.AppendTo(out);
    }
    case ArrowType::kFloat:
      if (type_.width == 8) return AppendFloat(At<double>(index), out);
      return AppendFloat(type_.width == 4 ? At<float>(index) : FromHalf(At<uint16_t>(index)), out);
    case ArrowType::kDecimal:
      return AppendDecimal(type_.width == 16 ? At<__int128_t>(index) : Integer(index), type_.scale,
                           out);
    case ArrowType::kDictionary: {
      const ArrowValues values(type_.children[0], *array_.dictionary);
      const uint64_t place = Unsigned(index);
      if (place >= static_cast<uint64_t>(values.array_.length))
        throw InputError("column '{}' has an index beyond its dictionary", Printable(type_.name));
      return values.AppendCell(static_cast<int64_t>(place), out);
    }
    default:
      const std::string_view text = Text(index);
      const bool is_ascii = std::ranges::all_of(text, [](signed char c) { return c > 0; });
      out += is_ascii ? Trim(text) : Trim(TextOfBytes(text));
  }
}

}  // namespace rowmill::data
