// Closes a file descriptor when its owner goes.
#pragma once

#include <cstdint>
#include <span>
#include <string>
#include <string_view>
#include <utility>

namespace rowmill {

// Owns a file descriptor, or nothing if it is negative.
class Descriptor {
 public:
  explicit Descriptor(int number = -1) : number_(number) {}
  Descriptor(Descriptor&& other) noexcept : number_(std::exchange(other.number_, -1)) {}
  Descriptor& operator=(Descriptor&& other) noexcept {
    std::swap(number_, other.number_);
    return *this;
  }
  ~Descriptor();

  // A new file in `folder`, which goes when it is closed or its process is killed. After a failure
  // it is nothing, and errno says why.
  static Descriptor OfUnnamedFile(const std::string& folder);

  explicit operator bool() const { return number_ >= 0; }
  int get() const { return number_; }

  // Writes every byte. `name` is for the error message.
  void Write(std::string_view bytes, const std::string& name) const;
  // These move every byte, or set errno and return false.
  [[nodiscard]] bool WriteAt(uint64_t offset, std::string_view bytes) const;
  [[nodiscard]] bool ReadAt(uint64_t offset, std::span<char> out) const;

 private:
  int number_;
};

}  // namespace rowmill
