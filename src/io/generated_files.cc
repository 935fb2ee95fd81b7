#include "io/generated_files.h"

#include <algorithm>
#include <filesystem>
#include <utility>

#include "base/error.h"
#include "base/hash.h"
#include "base/text.h"
#include "io/file_system.h"

namespace rowmill::io {
namespace {

// Input folders pass over names that start with a dot.
constexpr const char* kGeneratedListName = ".rowmill-generated";

}  // namespace

GeneratedFiles::GeneratedFiles(std::string folder, std::vector<std::string> names)
    : folder_(std::move(folder)), names_(std::move(names)) {
  std::error_code ignored;
  if (!std::filesystem::is_directory(folder_, ignored)) return;
  const auto list = SystemFiles().Open(JoinPath(folder_, kGeneratedListName));
  const std::string text = list == nullptr ? "" : ReadAll(*list);
  const std::vector<std::string_view> lines = Split(text, '\n');
  for (const std::string& name : names_) {
    const std::string path = JoinPath(folder_, name);
    const std::filesystem::file_status status = std::filesystem::symlink_status(path, ignored);
    if (!exists(status)) continue;
    if (list != nullptr && is_regular_file(status) && std::ranges::count(lines, LineOf(name)) != 0)
      continue;
    throw InputError(
        "{}: this file would be replaced, and rowmill did not write it, or it has changed since. "
        "Move it, or choose another --out",
        path);
  }
}

void GeneratedFiles::Record() const {
  std::string text;
  for (const std::string& name : names_) text += LineOf(name) + '\n';
  SystemFiles().WriteAtomically(JoinPath(folder_, kGeneratedListName), text);
}

std::string GeneratedFiles::LineOf(const std::string& name) const {
  Checksum checksum;
  const auto file = SystemFiles().Open(JoinPath(folder_, name));
  std::vector<char> piece(size_t{1} << 18);
  for (uint64_t offset = 0; file != nullptr && offset < file->size(); offset += piece.size()) {
    const size_t bytes = std::min<uint64_t>(piece.size(), file->size() - offset);
    file->Read(offset, bytes, piece.data());
    checksum.Add(piece.data(), bytes);
  }
  return fmt::format("{:016x} {}", checksum.value(), name);
}

}  // namespace rowmill::io
