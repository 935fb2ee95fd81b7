#include "base/os/plugin.h"

#include <dlfcn.h>

#include "base/error.h"

namespace rowmill {

// The program's run path leads to the library, in the build folder and once it is installed.
void* LoadPlugin(const char* file, const char* entry, const std::string& needed_for) {
  void* handle = dlopen(file, RTLD_NOW | RTLD_LOCAL);
  void* address = handle == nullptr ? nullptr : dlsym(handle, entry);
  if (address == nullptr)
    throw InputError("{}: this needs {}, which cannot be loaded: {}", needed_for, file, dlerror());
  return address;
}

}  // namespace rowmill
