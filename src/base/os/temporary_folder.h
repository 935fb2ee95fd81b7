// Makes a folder for scratch files, and removes it.
#pragma once

#include <cerrno>
#include <cstdlib>
#include <filesystem>
#include <string>

#include "base/error.h"

namespace rowmill {

// A private folder, which goes with all that is in it.
class TemporaryFolder {
 public:
  // Its path is `prefix` and six random characters.
  explicit TemporaryFolder(const std::string& prefix = UsualPrefix()) : path_(prefix + "XXXXXX") {
    if (mkdtemp(path_.data()) == nullptr)
      throw Error("{}: cannot create: {}", path_, SystemMessage(errno));
  }
  TemporaryFolder(const TemporaryFolder&) = delete;
  TemporaryFolder& operator=(const TemporaryFolder&) = delete;
  ~TemporaryFolder() {
    std::error_code ignored;
    std::filesystem::remove_all(path_, ignored);
  }

  const std::string& path() const { return path_; }

 private:
  static std::string UsualPrefix() {
    std::error_code error;
    const std::filesystem::path folder = std::filesystem::temp_directory_path(error);
    if (error) throw Error("cannot use the temporary folder: {}. Check TMPDIR", error.message());
    return folder / "rowmill-";
  }

  std::string path_;
};

}  // namespace rowmill
