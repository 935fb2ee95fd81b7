#include "io/arrow_library.h"

#include <dlfcn.h>

#include "base/error.h"

namespace rowmill::io {

// The program's run path leads to the library, in the build folder and once it is installed.
ArrowLibrary& ArrowLibrary::Get(const std::string& needed_for) {
  static ArrowLibrary* const library = [&] {
    void* handle = dlopen("librowmill_arrow.so", RTLD_NOW | RTLD_LOCAL);
    void* entry = handle == nullptr ? nullptr : dlsym(handle, "RowmillArrowLibrary");
    if (entry == nullptr) {
      throw InputError("{}: this needs rowmill's Arrow library, which cannot be loaded: {}",
                       needed_for, dlerror());
    }
    return reinterpret_cast<decltype(&RowmillArrowLibrary)>(entry)();
  }();
  return *library;
}

}  // namespace rowmill::io
