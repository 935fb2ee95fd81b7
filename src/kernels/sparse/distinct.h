// Finding the repeats in a list, with no branch that depends on which they are.
#pragma once

#include <cstddef>
#include <cstdint>
#include <span>

namespace rowmill::kernels {

// Sets firsts[i] to the first place in `keys` that holds keys[i]. Overwrites `scratch`, which has
// an entry for each key, and `slots`, which has SlotsFor(keys.size()).
void FindFirsts(std::span<const uint64_t> keys, uint32_t* firsts, uint32_t* scratch,
                uint32_t* slots);
size_t SlotsFor(size_t keys);
// The same for small keys, which are their own slots. `slots` has an entry for the largest.
void FindFirstsOfSmall(std::span<const uint64_t> keys, uint32_t* firsts, uint32_t* slots);

// Numbers the distinct items in order of first appearance, replaces each entry of `firsts` by its
// item's number, and returns how many there are. Item n is first at occurrences[n]. That array and
// `scratch` have an entry for each of `firsts`.
size_t NumberFirsts(std::span<uint32_t> firsts, uint32_t* occurrences, uint32_t* scratch);

}  // namespace rowmill::kernels
