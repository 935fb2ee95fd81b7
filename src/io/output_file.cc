#include "io/output_file.h"

#include <fcntl.h>
#include <unistd.h>

#include <cerrno>
#include <filesystem>
#include <utility>

#include "base/error.h"
#include "io/file_system.h"

namespace rowmill::io {

namespace fs = std::filesystem;

OutputFile::OutputFile(const std::string& path) : path_(path) {
  if (IsUrl(path)) {
    object_ = SystemFiles().Create(path);
    return;
  }
  if (path == "-") {
    path_ = "standard output";
    file_ = Descriptor(fcntl(STDOUT_FILENO, F_DUPFD_CLOEXEC, 0));
  } else {
    std::error_code ignored;
    // A link's target is replaced, unless it stands for an open descriptor, as /dev/stdout does.
    if (fs::is_symlink(path, ignored) && fs::is_regular_file(path, ignored) &&
        !path.starts_with("/dev/") && !path.starts_with("/proc/")) {
      path_ = fs::canonical(path, ignored);
    }
    const fs::file_status status = fs::symlink_status(path_, ignored);
    if (!fs::exists(status) || fs::is_regular_file(status)) {
      fs::create_directories(fs::path(path).parent_path(), ignored);
      partial_ = fmt::format("{}.{}.partial", path_, getpid());
    }
    const std::string& target = partial_.empty() ? path : partial_;
    file_ = Descriptor(open(target.c_str(), O_WRONLY | O_CREAT | O_TRUNC | O_CLOEXEC, 0666));
  }
  if (!file_) throw InputError("{}: cannot create: {}", path_, SystemMessage(errno));
  if (!partial_.empty()) SystemFiles().CopyPermissions(path_, partial_);
}

OutputFile::~OutputFile() {
  if (!partial_.empty()) unlink(partial_.c_str());
}

void OutputFile::Flush() {
  if (buffer_.empty()) return;
  object_ != nullptr ? object_->Append(buffer_) : file_.Write(buffer_, path_);
  buffer_.clear();
}

void OutputFile::Finish() {
  Flush();
  if (object_ != nullptr) return std::exchange(object_, nullptr)->Sync();
  if (partial_.empty()) return;
  if (fsync(file_.get()) != 0 || rename(partial_.c_str(), path_.c_str()) != 0) {
    throw Error("{}: cannot write: {}", path_, SystemMessage(errno));
  }
  partial_.clear();
}

}  // namespace rowmill::io
