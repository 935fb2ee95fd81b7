// The bytes of a request or a reply, and how values go in and out of them.
#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <span>
#include <string>
#include <string_view>
#include <type_traits>
#include <vector>

#include "base/error.h"

namespace rowmill {

// Immutable bytes in pieces. Copies share them, as does the network.
struct Message {
  struct Piece {
    std::string_view bytes;
    std::shared_ptr<const void> owner;
  };

  std::vector<Piece> pieces;

  size_t size() const;
  void Append(const Message& more) {
    pieces.insert(pieces.end(), more.pieces.begin(), more.pieces.end());
  }
};

// To one string and back, for a gather.
std::string Flatten(const Message& message);
Message Unflatten(std::string bytes);

class BadMessage : public Error {
 public:
  explicit BadMessage(std::string_view cause) : Error("bad message: {}", cause) {}
};

template <class T>
concept Scalar = std::is_arithmetic_v<T> || std::is_enum_v<T>;

// Values are little-endian, with no gaps.
class Writer {
 public:
  template <Scalar T>
  Writer& Put(T value) {
    return PutBytes({reinterpret_cast<const char*>(&value), sizeof value});
  }
  Writer& PutString(std::string_view text) { return Put<uint64_t>(text.size()).PutBytes(text); }

  // Keeps about so many more bytes in one piece, which costs the network less than many.
  void Reserve(size_t bytes);
  // Shares the message's pieces instead of copying them.
  void Append(const Message& more);

  // Returns room in the message itself, so that bulk data is written once. The room never moves,
  // and must be filled before the message is sent.
  template <Scalar T>
  std::span<T> Extend(size_t count) {
    return {reinterpret_cast<T*>(Extend(count * sizeof(T), alignof(T))), count};
  }

  Message Finish() { return std::move(message_); }

 private:
  Writer& PutBytes(std::string_view bytes);
  char* Extend(size_t bytes, size_t alignment);

  Message message_;
  std::shared_ptr<char[]> block_;
  size_t block_size_ = 0;
  size_t used_ = 0;
};

// Throws a BadMessage rather than read past the end.
class Reader {
 public:
  explicit Reader(Message message) : message_(std::move(message)), left_(message_.size()) {}

  template <Scalar T>
  T Get() {
    if constexpr (std::is_same_v<T, bool>) return Get<uint8_t>() != 0;
    T value{};
    Read(&value, sizeof value);
    return value;
  }
  // A count of things of at least `bytes_each`, checked against what is left.
  size_t GetCount(size_t bytes_each);
  std::string GetString();
  void Read(void* out, size_t bytes);
  size_t left() const { return left_; }
  void ExpectEnd() const;

 private:
  Message message_;
  size_t left_;
  size_t piece_ = 0;
  size_t offset_ = 0;
};

}  // namespace rowmill
