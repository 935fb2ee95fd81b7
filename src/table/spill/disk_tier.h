// Scratch space on disk, in pages, for the rows that a process has no memory for.
#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <mutex>
#include <span>
#include <string>
#include <string_view>
#include <vector>

namespace rowmill::table {

// One file that all the tables of a process share. It has no name, so nothing is left after a kill,
// and nothing in it is ever synced or recovered. Thread-safe. Failures are Errors that name the
// folder.
class DiskTier {
 public:
  // The indexes of its rows take up to `index_budget` of memory, and beyond that go to disk too.
  DiskTier(std::string folder, uint64_t index_budget);

  // An index keeps its place until its log is next rewritten.
  void set_index_budget(uint64_t bytes);
  uint64_t index_bytes();
  // Returns false, and takes nothing, if so much is not left of the indexes' memory.
  bool TakeIndexMemory(uint64_t bytes);
  void ReturnIndexMemory(uint64_t bytes);

  // For both sides of a fork, while nothing else uses the tier. They then share the pages so far,
  // which may not change any more, and each puts its new ones in a file of its own.
  void AfterFork();

  const std::string& folder() const { return folder_; }
  // The most that the current file has held.
  uint64_t file_bytes();

 private:
  friend class PagedBytes;
  struct File;

  std::shared_ptr<File> CurrentFile();

  const std::string folder_;
  std::mutex mutex_;
  uint64_t index_budget_;
  uint64_t index_bytes_ = 0;
  std::shared_ptr<File> file_;
};

// A growing array of bytes in a tier's pages, which it gives back when it goes.
class PagedBytes {
 public:
  explicit PagedBytes(DiskTier& tier) : tier_(tier), file_(tier.CurrentFile()) {}
  PagedBytes(const PagedBytes&) = delete;
  PagedBytes& operator=(const PagedBytes&) = delete;
  ~PagedBytes();

  uint64_t size() const { return size_; }
  // Whether another process may be reading these pages, so that they must stay as they are.
  bool is_frozen() const;

  // Adds nothing if it fails.
  void Append(std::string_view bytes);
  // These stay within the size.
  void Overwrite(uint64_t offset, std::string_view bytes);
  void Read(uint64_t offset, std::span<char> out) const;

 private:
  // Calls visit(place in the file, bytes done so far, count) for each page's part of a range.
  template <class Visit>
  void ForEachPart(uint64_t offset, size_t bytes, const Visit& visit) const;

  DiskTier& tier_;
  const std::shared_ptr<DiskTier::File> file_;
  std::vector<uint32_t> pages_;
  uint64_t size_ = 0;
};

}  // namespace rowmill::table
