// Input files as one run of numbered records, any range of which can be read. The numbers, and so
// all that is built on them, do not depend on how the records are stored or cut into files.
//
// The workers of a job index it together, and each reads only the range that it trains on. A worker
// indexes its neighbour's range, so that one whose copy of a file differs is found out.

#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include <span>
#include <utility>
#include "base/collective.h"
#include "base/function_ref.h"
#include "base/thread_pool.h"
#include "data/dataset/piece.h"

namespace rowmill::data {

// Every worker calls the constructor and the methods marked as collective together.
class Dataset {
 public:
  struct File : OpenedFile {
    RecordRange records;
    uint64_t hash = 0;  // Of its columns' names and its records.
  };

  struct Options {
    Reading reading;
    Collective* workers = &Collective::Alone();
    // Decides which workers have work. See LanesOf.
    uint32_t lanes = 1;
    // Whether KeepFiles may drop most files, which then should not have been copied to scratch.
    bool may_drop_files = false;
  };

  // Throws an InputError for a file that cannot be cut into records, and if there are none.
  Dataset(const std::vector<InputFile>& inputs, Options options, ThreadPool& pool);

  uint64_t size() const { return files_.empty() ? 0 : files_.back().records.end; }
  // Those that have records.
  const std::vector<File>& files() const { return files_; }
  // Of all the files, also those that KeepFiles has dropped.
  uint64_t fingerprint() const { return fingerprint_; }
  Collective& workers() const { return *options_.workers; }
  // For a worker that had to index alone, once it has joined the others.
  void set_workers(Collective& workers) { options_.workers = &workers; }
  const std::string& scratch_folder() const { return options_.reading.options.scratch; }

  // The expected columns, or else all that the tables have between them. Nothing if the files are
  // of a keyed format and none were expected.
  const std::optional<ColumnNames>& columns() const { return options_.reading.expected; }
  void SetColumns(ColumnNames columns);
  // For such files, the numbers of the records in which some key first occurs, in order.
  const std::vector<uint64_t>& first_with_keys() const { return first_with_keys_; }
  // Gives files whose start had no grouped numbers or decimal commas those that `sample` shows.
  void LearnNumberStyles(std::span<const Record> sample);

  // The hashes of a sample of the records. All copies of a sampled record are in it.
  std::vector<uint64_t> SampledHashes() const;

  // Leaves the other files out, and numbers the records anew.
  void KeepFiles(FunctionRef<bool(const File&)> keeps);

  // Makes a range readable, by copying to scratch what cannot be sought.
  void Hold(RecordRange range);
  // Appends the records of a range that is held. Thread-safe.
  void Read(RecordRange range, ReadRecords& out) const;
  // The same, but a record lasts only for the call.
  void Read(RecordRange range, FunctionRef<void(const Record&)> visit) const;

  // Collective. Every worker's records, in order of their numbers.
  RecordList Gather(const RecordList& own) const;

 private:
  void Open(const std::vector<InputFile>& inputs);
  void UniteColumns();
  void CutIntoPieces();
  void Index();
  // Collective. Scans these pieces, each on its indexer.
  void Scan(const std::vector<size_t>& pieces);
  ScanOptions OptionsFor(const File& file, RecordRange kept) const;
  void Number();
  void ListFirstWithKeys();

  Options options_;
  ThreadPool& pool_;
  std::vector<File> files_;
  std::vector<Piece> pieces_;
  std::vector<uint32_t> indexers_;  // For each piece, until all are indexed.
  uint64_t total_bytes_ = 0;
  uint64_t fingerprint_ = 0;
  std::vector<uint64_t> first_with_keys_;
  ScratchFile scratch_;
};

}  // namespace rowmill::data
