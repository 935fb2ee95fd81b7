#pragma once

#include <algorithm>
#include <functional>
#include <map>
#include <memory>
#include <set>
#include <string>
#include <utility>
#include <vector>

#include "base/error.h"
#include "io/file_system.h"

namespace rowmill {

// Files in memory that all simulated processes share.
struct SimDisk {
  struct File {
    std::string contents;
    size_t synced = 0;
  };

  std::map<std::string, std::shared_ptr<File>> files;
  std::set<std::string> locked;
};

// One process's view of the disk. `before_change` may throw, to kill the process in the middle of a
// save.
class SimFiles final : public io::FileSystem {
 public:
  explicit SimFiles(
      SimDisk& disk, std::function<void()> before_change = [] {})
      : disk_(disk), before_change_(std::move(before_change)) {}

  // As when the machine dies: most of what was not synced is lost.
  void Crash() {
    for (const auto& file : written_)
      file->contents.resize(file->synced + (file->contents.size() - file->synced) / 3);
  }

  void FailFromNow() { is_failing_ = true; }

  std::unique_ptr<io::WritableFile> Create(const std::string& path) override {
    struct Writable final : io::WritableFile {
      void Append(std::string_view bytes) override {
        owner->before_change_();
        file->contents += bytes;
        owner->ThrowIfFailing();
      }
      void Sync() override {
        owner->before_change_();
        owner->ThrowIfFailing();
        file->synced = file->contents.size();
      }

      SimFiles* owner = nullptr;
      std::shared_ptr<SimDisk::File> file = std::make_shared<SimDisk::File>();
    };
    before_change_();
    auto writable = std::make_unique<Writable>();
    writable->owner = this;
    written_.push_back(disk_.files[path] = writable->file);
    return writable;
  }

  std::unique_ptr<io::ReadableFile> Open(const std::string& path) override {
    struct Readable final : io::ReadableFile {
      uint64_t size() const override { return contents.size(); }
      void Read(uint64_t offset, size_t bytes, void* out) const override {
        if (offset + bytes > size()) throw InputError("the file ends early");
        contents.copy(static_cast<char*>(out), bytes, offset);
      }

      std::string contents;
    };
    if (!disk_.files.contains(path)) return nullptr;
    auto readable = std::make_unique<Readable>();
    readable->contents = disk_.files[path]->contents;
    return readable;
  }

  void Rename(const std::string& from, const std::string& to) override {
    before_change_();
    disk_.files[to] = disk_.files.at(from);
    disk_.files.erase(from);
    ThrowIfFailing();
  }

  void Remove(const std::string& path) override {
    before_change_();
    if (!is_failing_) disk_.files.erase(path);
  }

  void MakeFolders(const std::string& /*path*/) override {}

  std::vector<std::string> List(const std::string& folder) override {
    std::vector<std::string> names;
    for (const auto& [path, file] : disk_.files) {
      if (path.starts_with(folder + '/')) names.push_back(path.substr(folder.size() + 1));
    }
    return names;
  }

  std::unique_ptr<Lock> TryLock(const std::string& folder) override {
    struct Held final : Lock {
      ~Held() override { disk->locked.erase(folder); }

      SimDisk* disk = nullptr;
      std::string folder;
    };
    if (!disk_.locked.insert(folder).second) return nullptr;
    auto held = std::make_unique<Held>();
    held->disk = &disk_;
    held->folder = folder;
    return held;
  }

 private:
  void ThrowIfFailing() const {
    if (is_failing_) throw Error("the store does not answer");
  }

  bool is_failing_ = false;
  SimDisk& disk_;
  std::function<void()> before_change_;
  std::vector<std::shared_ptr<SimDisk::File>> written_;
};

}  // namespace rowmill
