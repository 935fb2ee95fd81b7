#include "base/build_info.h"

namespace rowmill {
namespace {

constexpr bool kSanitized = sizeof(ROWMILL_SANITIZER) > 1;

}  // namespace

std::string_view Version() { return ROWMILL_VERSION; }

std::string BuildType() {
  return kSanitized ? ROWMILL_BUILD_TYPE " with sanitizer " ROWMILL_SANITIZER : ROWMILL_BUILD_TYPE;
}

bool IsOptimisedBuild() {
#ifdef __OPTIMIZE__
  return !kSanitized;
#else
  return false;
#endif
}

}  // namespace rowmill
