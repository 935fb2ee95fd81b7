#include "checkpoint/save_folder.h"

#include <algorithm>

#include "base/error.h"

namespace rowmill::checkpoint {
namespace {

// A safetensors file has its header's length, and then the header, which starts with a tensor's
// name.
bool StartsAsOurShard(const io::ReadableFile& file) {
  constexpr size_t kLengthBytes = 8;
  const std::string start = io::ReadStart(file, kLengthBytes + 16);
  const std::string_view header =
      std::string_view(start).substr(std::min(kLengthBytes, start.size()));
  return header.starts_with(R"({"sparse/)") || header.starts_with(R"({"dense/)") ||
         header.starts_with(R"({"catalogue/)") || header.starts_with("{} ");
}

}  // namespace

void SaveFolder::LockForWriting() {
  if (lock_ != nullptr) return;
  files_.MakeFolders(path_);
  lock_ = files_.TryLock(path_);
  if (lock_ == nullptr)
    throw FolderInUse("{}: another rowmill process is saving into this folder", path_);
}

uint64_t SaveFolder::NewGeneration() const {
  VerifyLock();
  uint64_t last = 0;
  for (const std::string& name : files_.List(path_)) last = std::max(last, GenerationOf(name));
  return last + 1;
}

bool SaveFolder::HasOwnIndex(const std::string& name) const {
  const auto file = files_.Open(io::JoinPath(path_, name));
  if (file == nullptr) return false;
  const std::string start = io::ReadStart(*file, 256);
  const auto has = [&](std::string_view text) { return start.find(text) != std::string::npos; };
  return (has(R"("rowmill)") && has(R"("format_version")")) || !OwnGenerations().empty();
}

void SaveFolder::RequireOwnIndex(const std::string& name) const {
  if (!Has(name) || HasOwnIndex(name)) return;
  throw InputError(
      "{}: rowmill did not write this file, and would replace it. Choose another folder",
      io::JoinPath(path_, name));
}

void SaveFolder::ReplaceIndex(const std::string& name, std::string_view contents) const {
  VerifyLock();
  files_.WriteAtomically(io::JoinPath(path_, name), contents, IndexPathIn(files_, path_));
}

void SaveFolder::RemoveShardsBut(const std::vector<ShardInfo>& kept) const {
  const std::set<uint64_t> own = OwnGenerations();
  for (const std::string& name : files_.List(path_)) {
    if (own.contains(GenerationOf(name)) && std::ranges::count(kept, name, &ShardInfo::file) == 0)
      files_.Remove(io::JoinPath(path_, name));
  }
}

// A save takes a generation that no file has yet. So if one file of a generation is our shard, all
// of its files are ours.
std::set<uint64_t> SaveFolder::OwnGenerations() const {
  std::set<uint64_t> own;
  for (const std::string& name : files_.List(path_)) {
    const uint64_t generation = GenerationOf(name);
    if (generation == 0 || own.contains(generation)) continue;
    try {
      const auto file = files_.Open(io::JoinPath(path_, name));
      // A crash can leave a shard empty.
      if (file != nullptr && (file->size() == 0 ? !own.empty() : StartsAsOurShard(*file)))
        own.insert(generation);
    } catch (const InputError&) {
      // What cannot be read is not ours to remove.
    }
  }
  return own;
}

void SaveFolder::VerifyLock() const {
  if (lock_ != nullptr) lock_->Verify();
}

std::string IndexPathIn(io::FileSystem& files, const std::string& folder) {
  const std::string tables = io::JoinPath(folder, SaveFolder::kTableIndex);
  return files.Open(tables) != nullptr ? tables : io::JoinPath(folder, SaveFolder::kManifest);
}

}  // namespace rowmill::checkpoint
