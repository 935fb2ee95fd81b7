#include "io/file_system.h"

#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <filesystem>
#include <tuple>

#include "base/error.h"
#include "base/os/descriptor.h"
#include "io/arrow_library.h"
#include "io/folder_lease.h"

namespace rowmill::io {
namespace {

namespace fs = std::filesystem;

[[noreturn]] void Fail(const std::string& path, std::string_view action, int number = errno) {
  const std::string message = fmt::format("{}: cannot {}: {}", path, action, SystemMessage(number));
  const bool wrong_path = number == ENOENT || number == ENOTDIR || number == EISDIR ||
                          number == EACCES || number == EEXIST || number == EROFS;
  if (wrong_path) throw InputError("{}", message);
  throw Error("{}", message);
}

class LocalWritableFile final : public WritableFile {
 public:
  explicit LocalWritableFile(std::string path)
      : path_(std::move(path)),
        file_(open(path_.c_str(), O_WRONLY | O_CREAT | O_TRUNC | O_CLOEXEC, 0666)) {
    if (!file_) Fail(path_, "create");
  }

  void Append(std::string_view bytes) override {
    file_.Write(bytes, path_);
    written_ += static_cast<off_t>(bytes.size());
    // Let the disk work while we do, so that Sync has little left to wait for.
    if (written_ - started_ >= kWriteBehind) {
      sync_file_range(file_.get(), started_, written_ - started_, SYNC_FILE_RANGE_WRITE);
      started_ = written_;
    }
  }

  void Sync() override {
    if (fsync(file_.get()) != 0) Fail(path_, "write");
  }

  bool can_sync_apart() const override { return true; }

 private:
  static constexpr off_t kWriteBehind = 8 << 20;

  std::string path_;
  Descriptor file_;
  off_t written_ = 0;
  off_t started_ = 0;
};

class LocalReadableFile final : public ReadableFile {
 public:
  LocalReadableFile(std::string path, Descriptor file)
      : path_(std::move(path)), file_(std::move(file)) {
    struct stat status {};
    if (fstat(file_.get(), &status) != 0) Fail(path_, "read");
    size_ = static_cast<uint64_t>(status.st_size);
  }

  uint64_t size() const override { return size_; }

  void Read(uint64_t offset, size_t bytes, void* out) const override {
    for (size_t done = 0; done < bytes;) {
      const ssize_t got = pread(file_.get(), static_cast<char*>(out) + done, bytes - done,
                                static_cast<off_t>(offset + done));
      if (got < 0 && errno == EINTR) continue;
      if (got < 0) Fail(path_, "read");
      if (got == 0) throw InputError("{}: the file ends early, at byte {}", path_, offset + done);
      done += static_cast<size_t>(got);
    }
  }

 private:
  std::string path_;
  Descriptor file_;
  uint64_t size_ = 0;
};

Descriptor OpenFolder(const std::string& path) {
  Descriptor folder(open(path.empty() ? "." : path.c_str(), O_RDONLY | O_DIRECTORY | O_CLOEXEC));
  if (!folder) Fail(path, "open");
  return folder;
}

class MachineAndStores final : public FileSystem {
 public:
  std::unique_ptr<WritableFile> Create(const std::string& path) override {
    if (IsUrl(path)) return StoreOf(path).Create(path);
    return std::make_unique<LocalWritableFile>(path);
  }

  std::unique_ptr<ReadableFile> Open(const std::string& path) override {
    if (IsUrl(path)) return StoreOf(path).Open(path);
    Descriptor file(open(path.c_str(), O_RDONLY | O_CLOEXEC));
    if (!file && (errno == ENOENT || errno == ENOTDIR)) return nullptr;
    if (!file) Fail(path, "open");
    return std::make_unique<LocalReadableFile>(path, std::move(file));
  }

  void Rename(const std::string& from, const std::string& to) override {
    // The names that the renamed file refers to must reach the disk before it does. Some network
    // file systems cannot sync a folder, and need not.
    const Descriptor folder = OpenFolder(fs::path(to).parent_path());
    fsync(folder.get());
    if (rename(from.c_str(), to.c_str()) != 0) Fail(to, "replace");
    fsync(folder.get());
  }

  void Remove(const std::string& path) override {
    if (IsUrl(path)) return StoreOf(path).Remove(path);
    unlink(path.c_str());
  }

  void MakeFolders(const std::string& path) override {
    if (IsUrl(path)) return;  // A store has no folders apart from what is in them.
    std::error_code error;
    fs::create_directories(path, error);
    if (error) Fail(path, "make the folder", error.value());
  }

  std::vector<std::string> List(const std::string& folder) override {
    std::error_code error;
    std::vector<std::string> names;
    if (IsUrl(folder)) {
      for (const ObjectStore::Entry& entry : StoreOf(folder).List(folder, false))
        names.push_back(fs::path(entry.url).filename());
    } else {
      for (fs::directory_iterator entry(folder, error), end; entry != end; entry.increment(error))
        names.push_back(entry->path().filename());
    }
    if (error && error.value() != ENOENT) Fail(folder, "list", error.value());
    std::ranges::sort(names);
    return names;
  }

  std::unique_ptr<Lock> TryLock(const std::string& folder) override {
    return FolderLease::TryTake(folder, {});
  }

  void CopyPermissions(const std::string& model, const std::string& path) override {
    struct stat status {};
    if (stat(model.c_str(), &status) != 0) return;
    // Only root may give a file away, but a member of its group may keep that.
    if (chown(path.c_str(), status.st_uid, status.st_gid) != 0)
      std::ignore = chown(path.c_str(), static_cast<uid_t>(-1), status.st_gid);
    chmod(path.c_str(), status.st_mode & ACCESSPERMS);
  }
};

}  // namespace

void FileSystem::WriteAtomically(const std::string& path, std::string_view contents,
                                 const std::string& sibling) {
  if (IsUrl(path)) {
    const std::unique_ptr<WritableFile> object = Create(path);
    object->Append(contents);
    return object->Sync();
  }
  const std::string partial = path + ".rowmill-partial";
  Remove(partial);  // One that a crash has left may be read-only.
  try {
    const std::unique_ptr<WritableFile> file = Create(partial);
    CopyPermissions(sibling, partial);
    CopyPermissions(path, partial);
    file->Append(contents);
    file->Sync();
    Rename(partial, path);
  } catch (const Error&) {
    Remove(partial);
    throw;
  }
}

FileSystem& SystemFiles() {
  static MachineAndStores files;
  return files;
}

bool IsUrl(std::string_view path) { return path.starts_with("s3://") || path.starts_with("gs://"); }

std::string AbsolutePath(const std::string& path) {
  return IsUrl(path) ? path : fs::absolute(path).string();
}

bool IsSamePath(const std::string& a, const std::string& b) {
  if (IsUrl(a) || IsUrl(b)) return JoinPath(a, "") == JoinPath(b, "");
  std::error_code absent;
  return a == b || fs::equivalent(a, b, absent);
}

bool IsFolder(const std::string& path) {
  if (IsUrl(path)) return StoreOf(path).Find(path).value_or(ObjectStore::Entry()).is_folder;
  std::error_code absent;
  return fs::is_directory(path, absent);
}

std::string ReadStart(const ReadableFile& file, uint64_t bytes) {
  std::string contents(std::min(bytes, file.size()), '\0');
  file.Read(0, contents.size(), contents.data());
  return contents;
}

std::string JoinPath(const std::string& folder, const std::string& name) {
  return fs::path(folder) / name;
}

}  // namespace rowmill::io
