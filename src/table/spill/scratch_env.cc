#include "table/spill/scratch_env.h"

#include <rocksdb/file_system.h>

#include <string>
#include <utility>

namespace rowmill::table {
namespace {

using rocksdb::IODebugContext;
using rocksdb::IOOptions;
using rocksdb::IOStatus;

class UnsyncedFile final : public rocksdb::FSWritableFileOwnerWrapper {
 public:
  using FSWritableFileOwnerWrapper::FSWritableFileOwnerWrapper;

  IOStatus Sync(const IOOptions& /*options*/, IODebugContext* /*debug*/) override { return {}; }
  IOStatus Fsync(const IOOptions& /*options*/, IODebugContext* /*debug*/) override { return {}; }
};

class UnsyncedFolder final : public rocksdb::FSDirectory {
 public:
  IOStatus Fsync(const IOOptions& /*options*/, IODebugContext* /*debug*/) override { return {}; }
  IOStatus Close(const IOOptions& /*options*/, IODebugContext* /*debug*/) override { return {}; }
};

class ScratchFiles final : public rocksdb::FileSystemWrapper {
 public:
  using File = std::unique_ptr<rocksdb::FSWritableFile>;

  ScratchFiles() : FileSystemWrapper(FileSystem::Default()) {}

  const char* Name() const override { return "ScratchFiles"; }

  IOStatus NewWritableFile(const std::string& path, const rocksdb::FileOptions& options, File* file,
                           IODebugContext* debug) override {
    return Unsynced(target()->NewWritableFile(path, options, file, debug), *file);
  }

  IOStatus ReopenWritableFile(const std::string& path, const rocksdb::FileOptions& options,
                              File* file, IODebugContext* debug) override {
    return Unsynced(target()->ReopenWritableFile(path, options, file, debug), *file);
  }

  IOStatus NewDirectory(const std::string& /*path*/, const IOOptions& /*options*/,
                        std::unique_ptr<rocksdb::FSDirectory>* folder,
                        IODebugContext* /*debug*/) override {
    *folder = std::make_unique<UnsyncedFolder>();
    return {};
  }

 private:
  static IOStatus Unsynced(IOStatus opened, File& file) {
    if (opened.ok()) file = std::make_unique<UnsyncedFile>(std::move(file));
    return opened;
  }
};

}  // namespace

std::unique_ptr<rocksdb::Env> NewScratchEnv() {
  return rocksdb::NewCompositeEnv(std::make_shared<ScratchFiles>());
}

}  // namespace rowmill::table
