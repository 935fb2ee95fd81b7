#include "data/input_files.h"

#include <glob.h>

#include <algorithm>
#include <filesystem>

#include "base/error.h"
#include "base/file_system.h"
#include "base/hash.h"
#include "base/text.h"
#include "data/frame.h"

namespace rowmill {
namespace {

namespace fs = std::filesystem;

// `below` is the end of `path`, below the folder that was named.
void AddPath(const fs::path& path, std::vector<InputFile>& files, const fs::path& below = {}) {
  const fs::file_status status = fs::status(path);
  if (!fs::exists(status)) throw InputError("{}: no such file or folder", path.string());
  if (!fs::is_directory(status)) {
    const bool regular = fs::is_regular_file(status);
    files.push_back({path, !regular, regular ? fs::file_size(path) : 0, below.parent_path()});
    return;
  }
  for (const fs::directory_entry& entry : fs::directory_iterator(path)) {
    const std::string name = entry.path().filename();
    if (!name.starts_with('_') && !name.starts_with('.'))
      AddPath(entry.path(), files, below / name);
  }
}

std::vector<std::string> Glob(const std::string& pattern) {
  glob_t found{};
  glob(pattern.c_str(), GLOB_BRACE, nullptr, &found);
  std::vector<std::string> paths(found.gl_pathv, found.gl_pathv + found.gl_pathc);
  globfree(&found);
  return paths;
}

void AddPattern(const std::string& pattern, std::vector<InputFile>& files) {
  if (pattern == "-") return files.push_back({pattern, true});
  if (const auto frame = Frame::Find(pattern)) return files.push_back(*frame);
  if (fs::exists(pattern)) return AddPath(pattern, files);
  const std::vector<std::string> matches = Glob(pattern);
  for (const std::string& match : matches) AddPath(match, files);
  if (!matches.empty()) return;
  if (pattern.find("://") != std::string::npos) {
    throw InputError(
        "{}: rowmill reads paths, not addresses. Mount it, copy it, or pipe it in as -", pattern);
  }
  const std::vector<std::string_view> parts = Split(pattern, ',');
  if (parts.size() == 1) throw InputError("{}: no such file or folder", pattern);
  for (const std::string_view part : parts) AddPattern(std::string(part), files);
}

}  // namespace

std::vector<InputFile> FindInputFiles(const std::vector<std::string>& patterns) {
  std::vector<InputFile> files;
  for (const std::string& pattern : patterns) {
    const size_t before = files.size();
    try {
      AddPattern(pattern, files);
    } catch (const fs::filesystem_error& error) {
      throw InputError("{}: cannot read: {}", error.path1().string(), error.code().message());
    }
    if (files.size() == before) throw InputError("{}: the folder holds no files", pattern);
  }
  std::ranges::stable_sort(files, {}, &InputFile::path);
  return files;
}

bool CanReread(const std::vector<InputFile>& files) {
  return std::ranges::none_of(files, &InputFile::is_pipe);
}

bool HasEndlessPipe(const std::vector<InputFile>& files) {
  return std::ranges::any_of(
      files, [](const InputFile& file) { return file.is_pipe && file.frame == nullptr; });
}

uint64_t Fingerprint(const std::vector<InputFile>& files) {
  constexpr uint64_t kEndBytes = 4096;
  Checksum checksum;
  for (const InputFile& input : files) {
    checksum.Add(&input.bytes, sizeof input.bytes);
    if (input.is_pipe) continue;
    if (input.frame != nullptr) {
      std::string start(kEndBytes, '\0');
      checksum.Add(start.data(), input.frame->Open(0)->Read(start));
      continue;
    }
    const auto file = LocalFileSystem().Open(input.path);
    if (file == nullptr) continue;
    std::string end(std::min(file->size(), kEndBytes), '\0');
    for (const uint64_t offset : {uint64_t{0}, file->size() - end.size()}) {
      file->Read(offset, end.size(), end.data());
      checksum.Add(end.data(), end.size());
    }
  }
  return checksum.value();
}

}  // namespace rowmill
