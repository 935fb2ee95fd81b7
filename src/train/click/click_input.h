// What a click run trains on. Files are indexed as a dataset and shuffled as a whole. A pipe, or
// files under --stream, are a stream that is read once.

#pragma once

#include <memory>
#include <optional>
#include <vector>

#include "checkpoint/manifest.h"
#include "checkpoint/warm_start/pretrained_ids.h"
#include "data/dataset/dataset.h"
#include "data/detect/sampler.h"
#include "data/source/record_reader.h"
#include "store/worker.h"
#include "train/train_options.h"
#include "train/train_state.h"

namespace rowmill::train {

// Every worker makes the same calls, unless it joins late and so plans alone.
class ClickInput {
 public:
  // `model` is the one that the run will go on from, if any. Indexes the files of a dataset.
  ClickInput(std::vector<data::InputFile> files, const TrainOptions& options,
             const checkpoint::Manifest* model, store::Worker& worker, ThreadPool& pool);

  const std::vector<data::InputFile>& files() const { return files_; }
  // Null for a stream.
  data::Dataset* dataset() const { return dataset_.get(); }
  // Null unless the input is a pipe.
  data::PipePauses* pipe() const { return pipe_.get(); }

  uint64_t fingerprint() const;
  // Whether a checkpoint was trained on this input, as far as its fingerprint tells.
  bool IsInputOf(const TrainState& state) const;
  // Whether the files also begin with the records that it has read as a stream.
  bool HasRecordsOf(const checkpoint::Manifest& checkpoint) const;

  // A pipe is not paused before `fewest_records`.
  data::Sampler& OpenSampler(uint64_t fewest_records);
  // Ends the planning.
  void FixColumns(const data::Schema& schema, store::Worker& worker);

  // For a stream. A pipe's goes on where it has paused.
  data::RecordReader& OpenReader(uint64_t fewest_records = 1);
  void CloseReader() { reader_.reset(); }

  // For the chief alone. A pipe gives only its leading records.
  checkpoint::TrainingIds IdsOfTable(const data::Schema& schema, size_t table);

 private:
  std::vector<data::InputFile> files_;
  data::Reading reading_;
  uint32_t lanes_;
  bool by_files_;
  bool is_in_place_;
  ThreadPool& pool_;
  std::unique_ptr<data::PipePauses> pipe_;
  std::unique_ptr<data::Dataset> dataset_;
  std::unique_ptr<data::RecordReader> reader_;
  std::unique_ptr<data::Sampler> sampler_;
};

inline bool IsStream(const std::vector<data::InputFile>& files, const data::ReadOptions& options) {
  return options.stream || data::HasEndlessPipe(files);
}

}  // namespace rowmill::train
