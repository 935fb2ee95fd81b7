#include "cluster/own_program.h"

#include <filesystem>
#include <utility>

namespace rowmill {
namespace {

std::vector<std::string>& Words() {
  static std::vector<std::string> words = {std::filesystem::read_symlink("/proc/self/exe")};
  return words;
}

}  // namespace

const std::vector<std::string>& OwnProgram() { return Words(); }

void SetOwnProgram(std::vector<std::string> words) { Words() = std::move(words); }

}  // namespace rowmill
