// Writes and reads any struct for which this namespace has `Fields(message, f)`, which calls `f`
// with the message's fields in order. Arrays of plain values go as they lie in memory.
#pragma once

#include <algorithm>
#include <cstdint>
#include <map>
#include <optional>
#include <string>
#include <type_traits>
#include <vector>

#include "cluster/rpc/message.h"

namespace rowmill::wire {

// One list serves both directions, so `S` may be const.
template <class S, class T>
concept Is = std::is_same_v<std::remove_const_t<S>, T>;

struct Encoder {
  void operator()(const auto&... values) { (Write(values), ...); }

  template <class T>
  void Write(const T& value) {
    if constexpr (Scalar<T>) {
      out.Put(value);
    } else {
      Fields(value, *this);
    }
  }
  void Write(const std::string& text) { out.PutString(text); }
  template <class T>
  void Write(const std::optional<T>& value) {
    Write(value.has_value());
    if (value) Write(*value);
  }
  template <class T, class Allocator>
  void Write(const std::vector<T, Allocator>& values) {
    out.Put<uint64_t>(values.size());
    if constexpr (std::is_trivially_copyable_v<T>) {
      const size_t bytes = values.size() * sizeof(T);
      std::copy_n(reinterpret_cast<const char*>(values.data()), bytes,
                  out.Extend<char>(bytes).data());
    } else {
      for (const T& value : values) Write(value);
    }
  }
  void Write(const std::map<std::string, std::string>& pairs) {
    out.Put<uint64_t>(pairs.size());
    for (const auto& [key, value] : pairs) (*this)(key, value);
  }

  Writer& out;
};

// Throws a BadMessage.
struct Decoder {
  void operator()(auto&... values) { (Read(values), ...); }

  template <class T>
  void Read(T& value) {
    if constexpr (Scalar<T>) {
      value = in.Get<T>();
    } else {
      Fields(value, *this);
    }
  }
  void Read(std::string& text) { text = in.GetString(); }
  template <class T>
  void Read(std::optional<T>& value) {
    if (in.Get<bool>()) Read(value.emplace());
  }
  template <class T, class Allocator>
  void Read(std::vector<T, Allocator>& values) {
    if constexpr (std::is_trivially_copyable_v<T>) {
      values.resize(in.GetCount(sizeof(T)));
      in.Read(values.data(), values.size() * sizeof(T));
    } else {
      // One by one, so that a false count runs out of message before it runs out of memory.
      const size_t count = in.GetCount(sizeof(uint64_t));
      values.resize(std::min(count, values.size()));
      for (size_t i = 0; i < count; ++i)
        Read(i < values.size() ? values[i] : values.emplace_back());
    }
  }
  void Read(std::map<std::string, std::string>& pairs) {
    for (size_t count = in.GetCount(2 * sizeof(uint64_t)); count > 0; --count)
      Read(pairs[in.GetString()]);
  }

  Reader& in;
};

}  // namespace rowmill::wire
