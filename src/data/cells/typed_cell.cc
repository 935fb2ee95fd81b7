#include "data/cells/typed_cell.h"

#include <fmt/compile.h>

#include <bit>

#include "data/cells/times.h"
#include "data/cells/values.h"

namespace rowmill::data {
namespace {

float Float32Of(int64_t bits) { return std::bit_cast<float>(static_cast<uint32_t>(bits)); }

int64_t UnitsInSecond(TypedCell::Type type) {
  return type == TypedCell::kMilliseconds   ? 1'000
         : type == TypedCell::kMicroseconds ? 1'000'000
         : type == TypedCell::kNanoseconds  ? 1'000'000'000
                                            : 1;
}

// The point tells a list of floats from one of ids.
template <class Float>
std::string FloatText(Float number) {
  const std::string text = fmt::format(FMT_COMPILE("{}"), number);
  return text.find_first_of(".en") == text.npos ? text + ".0" : text;
}

}  // namespace

void TypedCell::AppendTo(std::string& out) const {
  if (is_short()) return AppendValue(word(), out);
  AppendValue(static_cast<uint16_t>(type << 8), out);
  AppendValue(value, out);
}

std::optional<double> TypedCell::Number() const {
  if (is_time()) return std::nullopt;
  if (type == kUnsigned) return static_cast<double>(static_cast<uint64_t>(value));
  if (type == kFloat32) return ParseNumber(Text());
  return type == kFloat64 ? std::bit_cast<double>(value) : static_cast<double>(value);
}

int64_t TypedCell::Seconds() const {
  if (type == kDays) return static_cast<int32_t>(value) * kSecondsInDay;
  return FloorDivide(value, UnitsInSecond(type));
}

std::string TypedCell::Text() const {
  switch (type) {
    case kInteger:
      return std::to_string(value);
    case kUnsigned:
      return std::to_string(static_cast<uint64_t>(value));
    case kBoolean:
      return value != 0 ? "true" : "false";
    case kWholeFloat:
      return std::to_string(value) + ".0";
    case kFloat32:
      return FloatText(Float32Of(value));
    case kFloat64:
      return FloatText(std::bit_cast<double>(value));
    case kDays:
      return Moment{Seconds()}.DateText();
    default:
      const int64_t units = UnitsInSecond(type);
      const int64_t fraction = (value % units + units) % units;
      return Moment{Seconds(), fraction * (1'000'000'000 / units)}.Text();
  }
}

}  // namespace rowmill::data
