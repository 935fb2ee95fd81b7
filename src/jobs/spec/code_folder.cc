#include "jobs/spec/code_folder.h"

#include <algorithm>
#include <filesystem>
#include <vector>

#include "base/error.h"
#include "base/os/process.h"
#include "base/text.h"

namespace rowmill::jobs {
namespace {

namespace fs = std::filesystem;

// Relative paths, each folder before what it holds.
std::vector<fs::path> List(const std::string& from, const std::string& logs) {
  constexpr uint64_t kMaxBytes = 200 << 20;  // OpenPAI's limit.
  if (from == logs) throw InputError("--logs is the job's codeDir. Name another folder");
  std::vector<fs::path> paths;
  uint64_t bytes = 0;
  for (fs::recursive_directory_iterator entry(from); entry != fs::end(entry); ++entry) {
    const fs::path& path = entry->path();
    const fs::file_type type = entry->symlink_status().type();
    if (path == logs || path.filename() == ".git" || path.filename() == kDefaultLogsFolder) {
      entry.disable_recursion_pending();
    } else if (type == fs::file_type::regular || type == fs::file_type::directory ||
               type == fs::file_type::symlink) {
      paths.push_back(path.lexically_relative(from));
      bytes += type == fs::file_type::regular ? entry->file_size() : 0;
    }
    if (bytes > kMaxBytes) {
      throw InputError("codeDir {} holds over {}. Keep data and environments outside it", from,
                       FormatBytes(kMaxBytes));
    }
  }
  std::ranges::sort(paths);
  return paths;
}

[[noreturn]] void Fail(const fs::filesystem_error& error) {
  throw InputError("cannot stage {}: {}", error.path1().string(), error.code().message());
}

}  // namespace

void CopyCode(const std::string& from, const std::string& to, const std::string& logs) try {
  const std::vector<fs::path> paths = List(from, logs);
  fs::create_directories(to);
  // The originals may be private only because a folder above them is, so the copy is private too.
  fs::permissions(to, fs::perms::owner_all);
  for (const fs::path& path : paths) {
    const bool is_folder = fs::is_directory(fs::symlink_status(from / path));
    if (!fs::is_directory(fs::symlink_status(to / path)) || !is_folder) fs::remove(to / path);
    if (is_folder) {
      fs::create_directory(to / path);
    } else {
      fs::copy(from / path, to / path, fs::copy_options::copy_symlinks);
    }
  }
  const fs::path link = fs::path(to) / SelfLinkName(from);
  if (!fs::exists(fs::symlink_status(link))) fs::create_directory_symlink(".", link);
} catch (const fs::filesystem_error& error) {
  Fail(error);
}

std::string PackCode(const std::string& from, const std::string& logs) try {
  std::string names;
  for (const fs::path& path : List(from, logs)) names += path.string() + '\0';
  return Capture({"tar", "--create", "--gzip", "--file=-", "--owner=0", "--group=0",
                  "--directory=" + from, "--no-recursion", "--null", "--files-from=-"},
                 names)
      .Output(300);
} catch (const fs::filesystem_error& error) {
  Fail(error);
}

std::string SelfLinkName(const std::string& from) {
  const fs::path name = fs::path(from).filename();
  return fs::exists(fs::symlink_status(from / name)) ? "" : name.string();
}

}  // namespace rowmill::jobs
