#include "base/error.h"

#include <cstdio>
#include <cstdlib>
#include <system_error>

namespace rowmill {

std::string SystemMessage(int error_number) {
  return std::generic_category().message(error_number);
}

void CheckFailed(const char* condition, const char* file, int line) {
  fmt::print(stderr, "rowmill: internal error at {}:{}: {}\n", file, line, condition);
  std::abort();
}

}  // namespace rowmill
