#include "checkpoint/output_guard.h"

#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <filesystem>

#include "base/error.h"
#include "base/text.h"
#include "checkpoint/model_directory.h"

namespace rowmill::checkpoint {
namespace {

bool IsSameFile(const std::string& path, const data::InputFile& input) {
  if (io::IsUrl(path)) return path == input.path;
  struct stat written {};
  struct stat read {};
  if (stat(path.c_str(), &written) != 0 || !S_ISREG(written.st_mode)) return false;
  if ((input.path == "-" ? fstat(STDIN_FILENO, &read) : stat(input.path.c_str(), &read)) != 0)
    return false;
  return written.st_dev == read.st_dev && written.st_ino == read.st_ino;
}

bool IsPartOfModel(const std::string& path) {
  std::error_code ignored;
  const std::filesystem::path target =
      io::IsUrl(path)
          ? std::filesystem::path(path)
          : std::filesystem::weakly_canonical(std::filesystem::absolute(path, ignored), ignored);
  const std::string name = target.filename();
  const bool has_our_name = name == SaveFolder::kManifest || name == SaveFolder::kTableIndex ||
                            name == "job.key" || ModelDirectory::IsKeptCheckpoint(name) ||
                            GenerationOf(name) != 0;
  const SaveFolder folder(io::SystemFiles(), target.parent_path());
  return has_our_name &&
         (folder.HasOwnIndex(SaveFolder::kManifest) || folder.HasOwnIndex(SaveFolder::kTableIndex));
}

}  // namespace

void RequireReplaceable(const std::string& path, const std::vector<data::InputFile>& inputs) {
  if (path.empty() || path == "-") return;
  for (const data::InputFile& input : inputs) {
    if (IsSameFile(path, input))
      throw InputError("{}: this is an input file, and would be overwritten", path);
  }
  if (IsPartOfModel(path))
    throw InputError("{}: this is part of a model, and would be overwritten", path);
}

void RequireNameForText(const std::string& path) {
  constexpr std::array kOtherFormats = {".parquet", ".feather", ".arrow", ".orc", ".npy", ".npz",
                                        ".xlsx",    ".gz",      ".zst",   ".bz2", ".xz",  ".zip"};
  const std::string extension = Lower(std::filesystem::path(path).extension().string());
  if (std::ranges::count(kOtherFormats, extension) != 0) {
    throw InputError("{}: this command writes tab-separated text, not {}. End the name in .tsv",
                     path, extension);
  }
}

}  // namespace rowmill::checkpoint
