#include "io/arrow_library.h"

#include "base/os/plugin.h"

namespace rowmill::io {

ArrowLibrary& ArrowLibrary::Get(const std::string& needed_for) {
  static ArrowLibrary* const library = reinterpret_cast<decltype(&RowmillArrowLibrary)>(
      LoadPlugin("librowmill_arrow.so", "RowmillArrowLibrary", needed_for))();
  return *library;
}

}  // namespace rowmill::io
