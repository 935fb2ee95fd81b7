// Puts values into a message and takes them out again. docs/internals.md describes the bytes.
//
// A struct goes as its fields in the order of their declaration, so it needs no code here. Decoding
// throws a BadMessage.
#pragma once

#include <boost/pfr/core.hpp>

#include <algorithm>
#include <array>
#include <cstdint>
#include <map>
#include <optional>
#include <string>
#include <type_traits>
#include <vector>

#include "base/wire/message.h"

namespace rowmill {

template <class T>
void Encode(const T& value, Writer& out) {
  if constexpr (Scalar<T>) {
    out.Put(value);
  } else {
    boost::pfr::for_each_field(value, [&](const auto& field) { Encode(field, out); });
  }
}
template <class T>
void Decode(Reader& in, T& value) {
  if constexpr (Scalar<T>) {
    value = in.Get<T>();
  } else {
    boost::pfr::for_each_field(value, [&](auto& field) { Decode(in, field); });
  }
}

inline void Encode(const std::string& text, Writer& out) { out.PutString(text); }
inline void Decode(Reader& in, std::string& text) { text = in.GetString(); }

// A message within a message is not copied, and has no count.
inline void Encode(const Message& body, Writer& out) { out.Append(body); }

template <class T>
void Encode(const std::optional<T>& value, Writer& out) {
  out.Put(value.has_value());
  if (value) Encode(*value, out);
}
template <class T>
void Decode(Reader& in, std::optional<T>& value) {
  if (in.Get<bool>()) Decode(in, value.emplace());
}

template <class T, size_t N>
void Encode(const std::array<T, N>& values, Writer& out) {
  for (const T& value : values) Encode(value, out);
}
template <class T, size_t N>
void Decode(Reader& in, std::array<T, N>& values) {
  for (T& value : values) Decode(in, value);
}

// Plain values go as they lie in memory.
template <class T, class Allocator>
void Encode(const std::vector<T, Allocator>& values, Writer& out) {
  out.Put<uint64_t>(values.size());
  if constexpr (std::is_trivially_copyable_v<T>) {
    const size_t bytes = values.size() * sizeof(T);
    std::copy_n(reinterpret_cast<const char*>(values.data()), bytes,
                out.Extend<char>(bytes).data());
  } else {
    for (const T& value : values) Encode(value, out);
  }
}
template <class T, class Allocator>
void Decode(Reader& in, std::vector<T, Allocator>& values) {
  if constexpr (std::is_trivially_copyable_v<T>) {
    values.resize(in.GetCount(sizeof(T)));
    in.Read(values.data(), values.size() * sizeof(T));
  } else {
    // One by one, so that a false count runs out of message before it runs out of memory.
    const size_t count = in.GetCount(sizeof(uint64_t));
    values.resize(std::min(count, values.size()));
    for (size_t i = 0; i < count; ++i)
      Decode(in, i < values.size() ? values[i] : values.emplace_back());
  }
}

inline void Encode(const std::map<std::string, std::string>& pairs, Writer& out) {
  out.Put<uint64_t>(pairs.size());
  for (const auto& [key, value] : pairs) out.PutString(key).PutString(value);
}
inline void Decode(Reader& in, std::map<std::string, std::string>& pairs) {
  for (size_t count = in.GetCount(2 * sizeof(uint64_t)); count > 0; --count)
    Decode(in, pairs[in.GetString()]);
}

template <class T>
T Decode(Reader& in) {
  T value;
  Decode(in, value);
  return value;
}

Message ToMessage(const auto&... values) {
  Writer out;
  (Encode(values, out), ...);
  return out.Finish();
}

// The values must be all that is left of `in`.
void DecodeRest(Reader& in, auto&... values) {
  (Decode(in, values), ...);
  in.ExpectEnd();
}

}  // namespace rowmill
