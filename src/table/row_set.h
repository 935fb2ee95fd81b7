// A bit set of rows.
#pragma once

#include <bit>
#include <cstddef>
#include <cstdint>
#include <vector>

namespace rowmill::table {

// Row numbers, at a bit each.
class RowSet {
 public:
  bool empty() const { return size_ == 0; }
  size_t size() const { return size_; }
  bool contains(size_t row) const {
    return row / 64 < words_.size() && (words_[row / 64] >> row % 64 & 1) != 0;
  }

  // False if it was there already.
  bool Insert(size_t row) {
    if (contains(row)) return false;
    if (row / 64 >= words_.size()) words_.resize(row / 64 + 1);
    words_[row / 64] |= uint64_t{1} << row % 64;
    ++size_;
    return true;
  }

  // In rising order.
  template <class Visit>
  void ForEach(const Visit& visit) const {
    for (size_t i = 0; i < words_.size(); ++i) {
      for (uint64_t word = words_[i]; word != 0; word &= word - 1)
        visit(i * 64 + static_cast<size_t>(std::countr_zero(word)));
    }
  }

 private:
  friend class Removal;

  std::vector<uint64_t> words_;
  size_t size_ = 0;
};

// Some rows leave a table, and the others close ranks.
class Removal {
 public:
  Removal(const RowSet& leaving, size_t rows) : rows_(rows), words_(rows / 64 + 1) {
    for (size_t i = 0; i < words_.size(); ++i) {
      words_[i] = {i < leaving.words_.size() ? leaving.words_[i] : 0, count_};
      count_ += static_cast<size_t>(std::popcount(words_[i].leaving));
    }
  }

  size_t rows_before() const { return rows_; }
  size_t rows_after() const { return rows_ - count_; }
  bool takes(size_t row) const { return (words_[row / 64].leaving >> row % 64 & 1) != 0; }
  // Of a row that stays.
  size_t NewNumber(size_t row) const {
    const auto [leaving, earlier] = words_[row / 64];
    return row - earlier -
           static_cast<size_t>(std::popcount(leaving & ((uint64_t{1} << row % 64) - 1)));
  }

 private:
  struct Word {
    uint64_t leaving = 0;
    size_t earlier = 0;
  };

  size_t rows_;
  size_t count_ = 0;
  std::vector<Word> words_;
};

}  // namespace rowmill::table
