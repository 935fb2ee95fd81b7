// The interface to local folders and object stores.
#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <string>
#include <string_view>
#include <vector>

namespace rowmill::io {

// All methods throw an Error that names the file and the cause.
class WritableFile {
 public:
  virtual ~WritableFile() = default;
  virtual void Append(std::string_view bytes) = 0;
  // Makes everything appended so far survive a power cut. An object appears only now, and is then
  // complete.
  virtual void Sync() = 0;
  // Whether another thread may call Sync, while this one uses other files.
  virtual bool can_sync_apart() const { return false; }
};

// Stays readable after its name is removed.
class ReadableFile {
 public:
  virtual ~ReadableFile() = default;
  virtual uint64_t size() const = 0;
  // Reads exactly `bytes`. Thread-safe.
  virtual void Read(uint64_t offset, size_t bytes, void* out) const = 0;
};

// The files of model directories, behind one seam so that tests can tear writes and fill the disk.
class FileSystem {
 public:
  // Held until destroyed, or until the process dies.
  class Lock {
   public:
    virtual ~Lock() = default;
    // Throws an Error if another process has taken this one for dead.
    virtual void Verify() const {}
  };

  virtual ~FileSystem() = default;

  // Replaces any file of that name.
  virtual std::unique_ptr<WritableFile> Create(const std::string& path) = 0;
  // Null if there is no such file.
  virtual std::unique_ptr<ReadableFile> Open(const std::string& path) = 0;
  // Atomic. When it returns, this and the folder's earlier names survive a power cut. Objects
  // cannot be renamed.
  virtual void Rename(const std::string& from, const std::string& to) = 0;
  // Does nothing if it cannot.
  virtual void Remove(const std::string& path) = 0;
  virtual void MakeFolders(const std::string& path) = 0;
  // The names in a folder, sorted. Empty if there is no such folder.
  virtual std::vector<std::string> List(const std::string& folder) = 0;
  // Null if another process holds the folder's lock.
  virtual std::unique_ptr<Lock> TryLock(const std::string& folder) = 0;

  // Gives `path` the permissions of `model`, if that exists.
  virtual void CopyPermissions(const std::string& /*model*/, const std::string& /*path*/) {}

  // Readers see the old contents or the new, never a part. The file keeps its permissions, and a
  // new one gets those of `sibling`.
  void WriteAtomically(const std::string& path, std::string_view contents,
                       const std::string& sibling = "");
};

// This machine's files, and the objects of any store whose URL is given as a path.
FileSystem& SystemFiles();

// Whether the path is that of an object or a folder of them: s3://BUCKET/KEY or gs://BUCKET/KEY.
bool IsUrl(std::string_view path);
// What the path means to a process in another working folder.
std::string AbsolutePath(const std::string& path);
// Whether two paths name one file or folder. On this machine it must exist, unless they are equal.
bool IsSamePath(const std::string& a, const std::string& b);
bool IsFolder(const std::string& path);

// The first `bytes`, or all if there are fewer.
std::string ReadStart(const ReadableFile& file, uint64_t bytes);
inline std::string ReadAll(const ReadableFile& file) { return ReadStart(file, file.size()); }
std::string JoinPath(const std::string& folder, const std::string& name);

}  // namespace rowmill::io
