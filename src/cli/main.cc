#include <filesystem>

#include "cli/program.h"

int main(int argc, char** argv) {
  std::error_code no_proc;
  const std::string self = std::filesystem::read_symlink("/proc/self/exe", no_proc);
  return rowmill::cli::RunProgram({argv + 1, argv + argc}, {.program = {no_proc ? argv[0] : self}});
}
