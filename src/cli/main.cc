#include <filesystem>

#include "cli/program.h"

int main(int argc, char** argv) {
  return rowmill::RunProgram({argv + 1, argv + argc},
                             {.program = {std::filesystem::read_symlink("/proc/self/exe")}});
}
