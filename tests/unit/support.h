#pragma once

#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <cstdlib>
#include <filesystem>
#include <fstream>
#include <string>
#include <vector>

#include "base/error.h"
#include "base/random.h"
#include "kernels/isa.h"
#include "kernels/matrix.h"

namespace rowmill {

inline Random TestRandom(uint64_t seed) { return Random(seed, Purpose::kGenerate); }

// Runs a suite on each instruction set that this CPU has.
class EveryIsa : public testing::TestWithParam<std::string> {
  void SetUp() override { PinIsa(GetParam()); }
  void TearDown() override { PinIsa(""); }
};

// NOLINTBEGIN(bugprone-macro-parentheses)
#define ROWMILL_ON_EVERY_ISA(Suite)                                        \
  using Suite = EveryIsa;                                                  \
  INSTANTIATE_TEST_SUITE_P(Isa, Suite, testing::ValuesIn(SupportedIsas()), \
                           [](const auto& isa) { return isa.param; })
// NOLINTEND(bugprone-macro-parentheses)

// A random matrix that is misaligned and has gaps between its rows, which must stay untouched.
class TestMatrix {
 public:
  TestMatrix(size_t rows, size_t cols, Random& random)
      : values_(1 + rows * (cols + 3), kGap), view_{values_.data() + 1, rows, cols, cols + 3} {
    for (size_t r = 0; r < rows; ++r) {
      for (size_t c = 0; c < cols; ++c) view_[r][c] = static_cast<float>(random.Normal());
    }
    before_ = values_;
  }
  TestMatrix(const TestMatrix&) = delete;
  TestMatrix& operator=(const TestMatrix&) = delete;
  ~TestMatrix() {
    EXPECT_EQ(std::ranges::count(values_, kGap), 1 + 3 * view_.rows) << "written out of bounds";
  }

  Matrix view() const { return view_; }
  double operator()(size_t r, size_t c) const { return view_[r][c]; }
  double Before(size_t r, size_t c) const { return before_[1 + r * view_.stride + c]; }

  template <class Formula>
  void ExpectNear(const Formula& expected, double tolerance = 1e-4) const {
    for (size_t r = 0; r < view_.rows; ++r) {
      for (size_t c = 0; c < view_.cols; ++c) {
        ASSERT_NEAR(view_[r][c], expected(r, c), tolerance)
            << "at " << r << ", " << c << " of " << view_.rows << " x " << view_.cols;
      }
    }
  }

 private:
  static constexpr float kGap = 12345;

  std::vector<float> values_;
  Matrix view_;
  std::vector<float> before_;
};

class TempFolder {
 public:
  TempFolder() : path_(testing::TempDir() + "rowmill-XXXXXX") {
    ROWMILL_CHECK(mkdtemp(path_.data()) != nullptr);
  }
  TempFolder(const TempFolder&) = delete;
  TempFolder& operator=(const TempFolder&) = delete;
  ~TempFolder() {
    std::error_code ignored;
    std::filesystem::remove_all(path_, ignored);
  }

  const std::string& path() const { return path_; }
  std::string Write(const std::string& name, const std::string& contents) const {
    std::string path = path_ + "/" + name;
    std::filesystem::create_directories(std::filesystem::path(path).parent_path());
    std::ofstream(path, std::ios::binary) << contents;
    return path;
  }

 private:
  std::string path_;
};

template <class Exception = InputError>
auto ThrowsWith(const std::string& text) {
  return testing::ThrowsMessage<Exception>(testing::HasSubstr(text));
}

}  // namespace rowmill
