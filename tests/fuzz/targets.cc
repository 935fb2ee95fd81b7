#include "targets.h"

#include <algorithm>
#include <array>
#include <filesystem>
#include <fstream>

#include "base/os/temporary_folder.h"

namespace rowmill::fuzz {
namespace {

constexpr std::string_view kMark = "\n@@";

bool IsHarmless(std::string_view name) {
  constexpr std::string_view kAllowed = "abcdefghijklmnopqrstuvwxyzG0123456789-_./";
  return !name.empty() && name.size() < 80 && name.find_first_not_of(kAllowed) == name.npos &&
         name.find("..") == name.npos && name.front() != '/';
}

}  // namespace

std::span<const Target* const> Targets() {
  static constexpr std::array kAll = {&kClicks,  &kCell,  &kGraph, &kVectors,
                                      &kJobFile, &kModel, &kHttp,  &kWire};
  return kAll;
}

std::string Bundle(const Files& files) {
  std::string input;
  for (const auto& [name, contents] : files)
    input.append(kMark).append(name).append("\n").append(contents);
  return input;
}

Files Unbundle(std::string_view input) {
  Files files;
  for (size_t at = input.find(kMark); at != input.npos;) {
    const size_t next = input.find(kMark, at + 1);
    const std::string_view file = input.substr(at, next - at).substr(kMark.size());
    const std::string_view name = file.substr(0, file.find('\n'));
    if (IsHarmless(name)) files.emplace(name, file.substr(std::min(name.size() + 1, file.size())));
    at = next;
  }
  return files;
}

std::string WriteOut(const Files& files) {
  static const TemporaryFolder scratch;
  const std::filesystem::path folder = scratch.path() + "/input";
  std::filesystem::remove_all(folder);
  std::filesystem::create_directory(folder);
  for (const auto& [name, contents] : files) {
    std::error_code ignored;  // One name may be another's folder.
    std::filesystem::create_directories((folder / name).parent_path(), ignored);
    std::ofstream(folder / name, std::ios::binary) << contents;
  }
  return folder;
}

std::string StoredModels() { return ROWMILL_STORED; }

}  // namespace rowmill::fuzz
