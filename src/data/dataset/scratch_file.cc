#include "data/dataset/scratch_file.h"

#include <linux/magic.h>
#include <sys/vfs.h>

#include <cerrno>
#include <filesystem>

#include "base/os/machine.h"
#include "base/os/process.h"
#include "io/file_system.h"

namespace rowmill::data {

ScratchFile::ScratchFile(const std::string& folder, size_t sharers)
    : folder_(folder), sharers_(sharers) {
  if (io::IsUrl(folder)) throw InputError("--scratch must be a folder on this machine");
  if (folder_.empty()) folder_ = ProcessVariable("TMPDIR");
  if (folder_.empty()) folder_ = "/tmp";
}

void ScratchFile::Create() {
  const std::lock_guard lock(mutex_);
  if (file_) return;
  std::error_code ignored;
  std::filesystem::create_directories(folder_, ignored);
  file_ = Descriptor::OfUnnamedFile(folder_);
  if (!file_) ThrowFull(errno);
  free_at_first_ = FreeBytes();
  struct statfs facts {};
  if (fstatfs(file_.get(), &facts) == 0 && facts.f_type == TMPFS_MAGIC)
    most_spared_ = UsableMemoryBytes() / 8 / sharers_;
}

uint64_t ScratchFile::FreeBytes() const {
  struct statfs facts {};
  return fstatfs(file_.get(), &facts) == 0 ? facts.f_bavail * static_cast<uint64_t>(facts.f_bsize)
                                           : 0;
}

void ScratchFile::ThrowFull(int error_number) const {
  throw ScratchFull(
      "{}: cannot keep a copy of the input here, which shuffling it needs: {}. Give a folder with "
      "more room in --scratch, or add --stream to read the input once, in its own order",
      folder_, SystemMessage(error_number));
}

uint64_t ScratchFile::Append(std::string_view bytes) {
  Create();
  const uint64_t offset = size_.fetch_add(bytes.size());
  if (!file_.WriteAt(offset, bytes)) ThrowFull(errno);
  return offset;
}

void ScratchFile::Read(uint64_t offset, std::span<char> out) const {
  if (!file_.ReadAt(offset, out))
    throw Error("{}: cannot read a scratch file: {}", folder_, SystemMessage(errno));
}

bool ScratchFile::CanSpare(uint64_t bytes) try {
  Create();
  return size_ + bytes <= most_spared_ && FreeBytes() >= free_at_first_ / 2 + bytes;
} catch (const ScratchFull&) {
  return false;
}

}  // namespace rowmill::data
