#include "table/lane_sum.h"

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

}  // namespace

void SumLanes(const LaneGradients& gradients, uint32_t lanes, Matrix out) {
  thread_local Region zeros;
  const LaneRange all{0, lanes};
  zeros.Reserve((all.depth() - 1) * out.rows * out.cols * sizeof(float));
  kernels::Zero(out);
  Sum(gradients, all, out, zeros.as<float>());
}

}  // namespace rowmill
