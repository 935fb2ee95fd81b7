// Plain values as bytes and back, for scratch files and for what the workers of a job tell each
// other about their input. Both ends run the same build.

#pragma once

#include <cstring>
#include <span>
#include <string>
#include <string_view>
#include <type_traits>

#include "base/error.h"

namespace rowmill {

template <class T>
T LoadBytes(const char* bytes) {
  T value;
  std::memcpy(&value, bytes, sizeof value);
  return value;
}

template <class T>
void AppendValue(const T& value, std::string& out) {
  static_assert(std::is_trivially_copyable_v<T>);
  out.append(reinterpret_cast<const char*>(&value), sizeof value);
}

// The count, and then the elements of a vector, a span or a text.
template <class Array>
void AppendArray(const Array& values, std::string& out) {
  AppendValue<uint64_t>(values.size(), out);
  out.append(reinterpret_cast<const char*>(values.data()), std::span(values).size_bytes());
}

// Reads what those two wrote. Throws an Error where the bytes run out.
class ByteReader {
 public:
  explicit ByteReader(std::string_view bytes) : rest_(bytes) {}

  bool done() const { return rest_.empty(); }

  std::string_view Take(uint64_t count, size_t item_bytes = 1) {
    if (count > rest_.size() / item_bytes) throw Error("a scratch file or a message ends early");
    const std::string_view taken = rest_.substr(0, count * item_bytes);
    rest_.remove_prefix(taken.size());
    return taken;
  }

  template <class T>
  T Value() {
    return LoadBytes<T>(Take(sizeof(T)).data());
  }

  std::string_view Text() { return Take(Value<uint64_t>()); }

  template <class Vector>
  void Array(Vector& out) {
    const auto count = Value<uint64_t>();
    const std::string_view bytes = Take(count, sizeof(typename Vector::value_type));
    out.resize(count);
    bytes.copy(reinterpret_cast<char*>(out.data()), bytes.size());
  }

 private:
  std::string_view rest_;
};

}  // namespace rowmill
