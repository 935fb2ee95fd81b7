// What rowmill takes from Arrow's C++ libraries: Parquet and object stores. They are large, so they
// sit behind librowmill_arrow.so (src/arrow_plugin), which is loaded when it is first needed.

#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "io/file_system.h"

struct ArrowArray;
struct ArrowArrayStream;
struct ArrowSchema;

namespace rowmill::io {

// A table whose groups of rows can be read apart: a Parquet file, or a data frame. It speaks
// Arrow's C interface. Thread-safe.
class ColumnarFile {
 public:
  virtual ~ColumnarFile() = default;

  // A struct of the columns.
  virtual const ArrowSchema& schema() const = 0;
  // How many rows each group has, as far as that is known.
  virtual std::vector<uint64_t> GroupSizes() const = 0;
  // A group's rows if they are in memory, or else null.
  virtual const ArrowArray* KeptBatch(size_t /*group*/) const { return nullptr; }
  // Starts a stream of any other group's rows. It has at least the columns that are `wanted`.
  virtual void Read(size_t group, const std::vector<bool>& wanted, ArrowArrayStream& out) = 0;
};

// Buckets of objects, named by URLs. The library retries what is transient and pages long listings.
// All methods are thread-safe, and throw an Error that names the object.
class ObjectStore {
 public:
  struct Entry {
    std::string url;
    bool is_folder = false;
    uint64_t bytes = 0;
    double modified = 0;  // In seconds since 1970.
  };

  virtual ~ObjectStore() = default;

  virtual std::optional<Entry> Find(const std::string& url) = 0;
  // Empty if there is no such folder.
  virtual std::vector<Entry> List(const std::string& folder, bool recursive) = 0;
  // Null if there is no such object.
  virtual std::unique_ptr<ReadableFile> Open(const std::string& url) = 0;
  // The object appears, whole, when Sync returns. Nothing can be appended after that.
  virtual std::unique_ptr<WritableFile> Create(const std::string& url) = 0;
  virtual void Remove(const std::string& url) = 0;
};

struct ArrowLibrary {
  // Loads it. If that fails, throws an InputError that starts with `needed_for`.
  static ArrowLibrary& Get(const std::string& needed_for);

  std::shared_ptr<ColumnarFile> (*open_parquet)(std::shared_ptr<const ReadableFile> file,
                                                const std::string& name);
  std::unique_ptr<ObjectStore> objects;
};

inline ObjectStore& StoreOf(const std::string& url) { return *ArrowLibrary::Get(url).objects; }

}  // namespace rowmill::io

// The one symbol that librowmill_arrow.so exports.
extern "C" [[gnu::visibility("default")]] rowmill::io::ArrowLibrary* RowmillArrowLibrary();
