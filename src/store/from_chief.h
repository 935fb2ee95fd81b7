// Tells all the workers of a job what their chief has found.
#pragma once

#include <string>
#include <utility>

#include "base/collective.h"
#include "base/wire/wire.h"

namespace rowmill::store {

// Every worker calls it. The chief alone calls `compute`, and all get the result.
template <class Compute>
auto FromChief(Collective& workers, const Compute& compute) {
  std::string own = workers.is_chief() ? Flatten(ToMessage(compute())) : "";
  Reader chiefs(Unflatten(std::move(workers.AllGather(std::move(own))[0])));
  return Decode<decltype(compute())>(chiefs);
}

}  // namespace rowmill::store
