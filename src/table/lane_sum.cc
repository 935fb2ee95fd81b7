#include "table/lane_sum.h"

#include <algorithm>
#include <array>

#include "kernels/elementwise.h"
#include "kernels/rows.h"

namespace rowmill {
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
  thread_local Region zeros;
  const LaneRange all{0, lanes};
  zeros.Reserve((all.depth() - 1) * out.rows * out.cols * sizeof(float));
  kernels::Zero(out);
  Sum(gradients, all, out, zeros.as<float>());
}

}  // namespace rowmill
