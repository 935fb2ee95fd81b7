// Included once for each target.
#if defined(ROWMILL_KERNELS_LANE_TREE_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef ROWMILL_KERNELS_LANE_TREE_INL_H
#undef ROWMILL_KERNELS_LANE_TREE_INL_H
#else
#define ROWMILL_KERNELS_LANE_TREE_INL_H
#endif

#include "base/lanes.h"
#include "kernels/vectors-inl.h"

HWY_BEFORE_NAMESPACE();
namespace rowmill::kernels::HWY_NAMESPACE {

// Leaves the sum for `lanes`, of `size` floats, at the start of `stack`, and uses the rest as
// scratch. one_lane(lane, out) computes a leaf.
template <class OneLane>
void SumOverLanes(LaneRange lanes, size_t size, float* stack, const OneLane& one_lane) {
  if (lanes.size() == 1) return one_lane(lanes.begin, stack);
  SumOverLanes(lanes.left(), size, stack, one_lane);
  SumOverLanes(lanes.right(), size, stack + size, one_lane);
  AddVector(stack + size, size, stack);
}

}  // namespace rowmill::kernels::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
