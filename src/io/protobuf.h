// Writes the fields of protocol buffers, for other programs' formats of which we need too little
// to be worth generated code. A message is its fields, one after another.
#pragma once

#include <cstdint>
#include <string>
#include <string_view>

namespace rowmill::protobuf {

template <class T>
std::string RawBytes(T value) {
  return {reinterpret_cast<const char*>(&value), sizeof value};
}

inline std::string Varint(uint64_t value) {
  std::string bytes;
  for (; value >= 0x80; value >>= 7) bytes += static_cast<char>(value | 0x80);
  return bytes + static_cast<char>(value);
}

inline std::string Integer(uint64_t field, uint64_t value) {
  return Varint(field << 3) + Varint(value);
}
inline std::string Double(uint64_t field, double value) {
  return Varint(field << 3 | 1) + RawBytes(value);
}
inline std::string Float(uint64_t field, float value) {
  return Varint(field << 3 | 5) + RawBytes(value);
}
// Text, bytes or a message.
inline std::string Bytes(uint64_t field, std::string_view contents) {
  return (Varint(field << 3 | 2) + Varint(contents.size())).append(contents);
}

}  // namespace rowmill::protobuf
