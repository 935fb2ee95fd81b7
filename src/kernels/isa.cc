#include "kernels/isa.h"

#include <hwy/targets.h>

#include "base/error.h"
#include "base/text.h"

namespace rowmill {
namespace {

std::string NameOf(int64_t target) {
  if (target == HWY_AVX3) return "avx512";
  return Lower(hwy::TargetName(target));
}

// Found before the first pin hides the others.
const std::vector<int64_t>& Targets() {
  static const std::vector<int64_t> targets = hwy::SupportedAndGeneratedTargets();
  return targets;
}

}  // namespace

std::vector<std::string> SupportedIsas() {
  std::vector<std::string> names;
  for (const int64_t target : Targets()) names.push_back(NameOf(target));
  return names;
}

std::string CurrentIsa() { return NameOf(hwy::SupportedAndGeneratedTargets().front()); }

void PinIsa(const std::string& name) {
  for (const int64_t target : Targets()) {
    if (name.empty() || EqualsIgnoringCase(name, NameOf(target))) {
      hwy::SetSupportedTargetsForTest(target);
      return;
    }
  }
  throw InputError("--isa is '{}', but this CPU has only: {}", Printable(name),
                   Join(SupportedIsas(), ", "));
}

}  // namespace rowmill
