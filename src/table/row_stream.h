// The form in which rows pass between tables and files, whatever either stores.
#pragma once

#include <cstddef>
#include <cstdint>
#include <functional>
#include <optional>
#include <span>
#include <vector>

#include "base/function_ref.h"
#include "base/hash.h"
#include "base/thread_pool.h"
#include "kernels/matrix.h"
#include "table/admission_counter.h"
#include "table/keys/key_list.h"
#include "table/table_spec.h"

namespace rowmill::table {

// Which parts of the rows a reader needs. The others may be left empty.
struct RowParts {
  bool keys = false;
  bool names = false;
  bool weights = false;
  bool state = false;
  bool last_steps = false;
};

// Some rows, borrowed.
struct RowPiece {
  size_t count = 0;
  const KeyList& list;
  ConstMatrix weights;
  ConstMatrix state;
  std::span<const uint32_t> last_steps;
};

using RowVisitor = FunctionRef<void(const RowPiece&)>;
using CountVisitor = FunctionRef<void(std::span<const AdmissionCounter::Entry>)>;

// What a save writes of one table: all of it, or what has changed since the last save.
struct RowStream {
  struct Delta {
    std::vector<Key> removed;
    int64_t growth = 0;  // In the number of rows.
    // The digest of the rows that were changed or removed, as they were saved.
    uint64_t replaced_digest = 0;
  };

  TableSpec spec;
  // These visit the same things in the same order each time.
  std::function<void(RowParts, RowVisitor)> scan;
  std::function<void(CountVisitor)> scan_counts = [](CountVisitor /*visit*/) {};
  std::optional<Delta> delta;
};

// The last save that a table was written to or read from.
struct SaveMark {
  uint64_t checksum = 0;  // Of one of its files.
  size_t table = 0;       // The table's number in it.
};

// A table, sparse or dense, as a save sees it. A stream holds until the table's next change.
class Savable {
 public:
  struct Tracking {
    SaveMark since;
    uint64_t changed_weights = 0;
    uint64_t all_weights = 0;
  };

  virtual const TableSpec& spec() const = 0;
  virtual RowStream Whole() const = 0;
  // Starts to note changes, or stops.
  virtual void TrackChanges(std::optional<SaveMark> since) = 0;
  // Nothing if changes are not being noted, or cannot be listed any more.
  virtual std::optional<Tracking> tracking() const = 0;
  virtual RowStream Changes() const = 0;
  // How many rows Cut can deal out. 0 if the table can only be streamed whole.
  virtual size_t rows_to_cut() const { return 0; }
  // A stream for the rows between each bound and the next. Different threads may read them.
  virtual std::vector<RowStream> Cut(std::span<const size_t> /*bounds*/,
                                     ThreadPool& /*pool*/) const {
    return {};
  }

 protected:
  ~Savable() = default;
};

// A row's term in the digest of a save, in which its table has this number.
inline uint64_t RowDigest(size_t table, Key key, std::span<const float> weights) {
  return Mix(HashBytes(weights.data(), weights.size_bytes()) + Mix(key ^ Mix(table + 1)));
}

}  // namespace rowmill::table
