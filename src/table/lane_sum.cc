#include "table/lane_sum.h"

#include <algorithm>
#include <array>
#include <atomic>
#include <bit>
#include <utility>

#include "kernels/elementwise.h"
#include "kernels/sparse/rows.h"

namespace rowmill::table {
namespace {

// Adds the sum of `lanes` to `sums`. Both it and `scratch` start as zeros, and the scratch is left
// so. Adding a zero changes nothing, so a key met in one lane comes through the tree as it is.
void Sum(const LaneGradients& gradients, LaneRange lanes, Matrix sums, float* scratch) {
  if (lanes.size() == 1) {
    gradients.AddLane(lanes.begin, sums);
    return;
  }
  const Matrix right{scratch, sums.rows, sums.cols};
  Sum(gradients, lanes.left(), sums, scratch);
  Sum(gradients, lanes.right(), right, right[right.rows]);

  // A sweep over all rows costs less for each than visiting the touched ones, the more so the
  // narrower they are.
  size_t touched = 0;
  gradients.ForEachTouched(lanes.right(),
                           [&](std::span<const uint32_t> p) { touched += p.size(); });
  if (sums.rows <= touched * (sums.cols < 4 ? 8 : 1)) {
    kernels::DrainAll(right, sums);
  } else {
    gradients.ForEachTouched(lanes.right(),
                             [&](std::span<const uint32_t> p) { kernels::Drain(right, p, sums); });
  }
}

void AddSubtree(const LaneGradients& gradients, LaneRange lanes, Matrix sums) {
  thread_local Region zeros;
  zeros.Reserve((lanes.depth() - 1) * sums.rows * sums.cols * sizeof(float));
  Sum(gradients, lanes, sums, zeros.as<float>());
}

// So many floats of every lane go through the tree at once, within the first-level cache.
constexpr size_t kTreeBlock = 1024;

// Sums the lanes' floats from `first` on. Returns `out`, or a lone lane's own floats.
const float* SumBlock(std::span<const ConstMatrix> sums, LaneRange lanes, size_t first,
                      Matrix out) {
  if (lanes.size() == 1) return sums[lanes.begin].data + first;
  std::array<float, kTreeBlock> scratch;
  const float* left = SumBlock(sums, lanes.left(), first, out);
  if (left != out.data) std::copy_n(left, out.cols, out.data);
  kernels::Add({SumBlock(sums, lanes.right(), first, {scratch.data(), 1, out.cols}), 1, out.cols},
               out);
  return out.data;
}

}  // namespace

void SumLanes(std::span<const ConstMatrix> sums, Matrix out) {
  if (sums.empty()) return kernels::Zero(out);
  const size_t size = out.rows * out.cols;
  for (size_t first = 0; first < size; first += kTreeBlock) {
    const Matrix block{out.data + first, 1, std::min(kTreeBlock, size - first)};
    const float* sum = SumBlock(sums, {0, static_cast<uint32_t>(sums.size())}, first, block);
    if (sum != block.data) std::copy_n(sum, block.cols, block.data);
  }
}

void SumLanes(const LaneGradients& gradients, uint32_t lanes, Matrix out) {
  kernels::Zero(out);
  AddSubtree(gradients, {0, lanes}, out);
}

bool SharedLaneSum::Sum(const LaneGradients& gradients, uint32_t lanes, size_t threads,
                        ThreadPool& pool, Matrix out) {
  const size_t rows_for_a_thread = out.cols < 8 ? 2048 : 256;
  // Each subtree has room for all the rows.
  constexpr size_t kMostFloats = 64 << 20;
  const size_t affordable = kMostFloats / (out.rows * out.cols + 1);
  const auto count = static_cast<uint32_t>(
      std::bit_floor(std::min({threads, size_t{lanes}, out.rows / rows_for_a_thread, affordable})));
  if (count < 2) {
    SumLanes(gradients, lanes, out);
    return kernels::AllFinite({out.data, out.rows * out.cols});
  }
  subtrees_.resize(std::max<size_t>(subtrees_.size(), count));
  pool.ForEach("sum subtree", count, [&](size_t i) {
    Subtree& own = subtrees_[i];
    own.sums.Reserve(out.rows * out.cols * sizeof(float));
    own.is_touched.Reserve(out.rows);
    const LaneRange own_lanes = LanesOf(static_cast<uint32_t>(i), count, lanes);
    AddSubtree(gradients, own_lanes, {own.sums.as<float>(), out.rows, out.cols});
    gradients.ForEachTouched(
        own_lanes, [is_touched = own.is_touched.as<uint8_t>()](std::span<const uint32_t> rows) {
          for (const uint32_t row : rows) is_touched[row] = 1;
        });
  });
  std::atomic<bool> finite = true;
  pool.ForEachRange("merge subtrees", out.rows, rows_for_a_thread, [&](size_t first, size_t rows) {
    Merge({0, count}, first, rows, out.cols);
    const Matrix sum = Matrix{subtrees_[0].sums.as<float>(), out.rows, out.cols}.Rows(first, rows);
    std::copy_n(sum.data, rows * out.cols, out[first]);
    kernels::Zero(sum);
    std::fill_n(subtrees_[0].is_touched.as<uint8_t>() + first, rows, 0);
    if (!kernels::AllFinite({out[first], rows * out.cols})) finite = false;
  });
  return finite;
}

void SharedLaneSum::Merge(LaneRange subtrees, size_t first, size_t count, size_t cols) {
  if (subtrees.size() == 1) return;
  Merge(subtrees.left(), first, count, cols);
  Merge(subtrees.right(), first, count, cols);
  const Subtree& left = subtrees_[subtrees.begin];
  const Subtree& right = subtrees_[subtrees.right().begin];
  uint8_t* in_left = left.is_touched.as<uint8_t>() + first;
  uint8_t* in_right = right.is_touched.as<uint8_t>() + first;
  thread_local Buffer<uint32_t> touched;
  touched.resize(count + 1);
  size_t found = 0;
  for (uint32_t row = 0; row < count; ++row) {
    touched[found] = row;
    found += in_right[row];
  }
  const std::span rows(touched.data(), found);
  for (const uint32_t row : rows) in_left[row] = std::exchange(in_right[row], 0);
  kernels::Drain({right.sums.as<float>() + first * cols, count, cols}, rows,
                 {left.sums.as<float>() + first * cols, count, cols});
}

}  // namespace rowmill::table
