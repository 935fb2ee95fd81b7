#include <malloc.h>

#include <filesystem>

#include "cli/program.h"

int main(int argc, char** argv) {
#ifdef __GLIBC__
  // A task of a cluster frees a step's messages and at once needs as many again. Left to itself,
  // the allocator spends a tenth of the job's time giving that memory back and sorting the rest.
  mallopt(M_MXFAST, 0);
  mallopt(M_MMAP_THRESHOLD, 32 << 20);
  mallopt(M_TRIM_THRESHOLD, 64 << 20);
#endif
  std::error_code no_proc;
  const std::string self = std::filesystem::read_symlink("/proc/self/exe", no_proc);
  return rowmill::cli::RunProgram({argv + 1, argv + argc}, {.program = {no_proc ? argv[0] : self}});
}
