// Drawing small subsets, several at a time.
#pragma once

#include <array>
#include <cstdint>
#include <span>

namespace rowmill::kernels {

// A number for each of the subsets that are drawn together.
using SubsetNumbers = std::array<uint32_t, 16>;

// Floyd's algorithm. A subset leaves out `spare` members of its set, and choices[i] was drawn from
// [0, spare + i]. Replaces each repeat by the top of its range. With none to spare, choices[i]
// becomes i.
void ResolveRepeats(const SubsetNumbers& spare, std::span<SubsetNumbers> choices);

}  // namespace rowmill::kernels
