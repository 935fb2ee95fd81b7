// The records from which an input's columns are judged: a sample of the whole of a dataset, or the
// leading records of a stream.

#pragma once

#include <cstdint>
#include <optional>
#include <span>

#include "data/dataset/dataset.h"
#include "data/detect/rare_values.h"
#include "data/source/record_reader.h"

namespace rowmill::data {

// Records come in the order of the input. For a dataset, every worker makes the same calls.
class Sampler {
 public:
  virtual ~Sampler() = default;

  // All the records if there are fewer than `most`. Otherwise at most so many.
  virtual RecordList Draw(size_t most) = 0;
  // The same, but a dataset gives more than it takes to judge a column.
  virtual RecordList DrawMany(size_t most) { return Draw(most); }
  // How many records there are. A stream knows that only if they are fewer than `most`.
  virtual std::optional<uint64_t> Count(size_t most) = 0;

  // After a draw: the columns of the tables, or nothing for a keyed format.
  virtual const std::optional<ColumnNames>& columns() const = 0;
  // Matches the files to these.
  virtual void SetColumns(ColumnNames columns) = 0;

  // For the work on a sample.
  virtual ThreadPool& pool() const { return ThreadPool::InPlace(); }

  // These look beyond the sample, which a stream cannot.
  virtual RecordList FirstWithKeys() { return {}; }
  virtual RecordList Search(const RareValues& /*rare*/) { return {}; }
  virtual void LearnNumberStyles(std::span<const Record> /*sample*/) {}

  // The same as Count, but nothing unless they are fewer.
  std::optional<uint64_t> CountIfBelow(size_t most) {
    const std::optional<uint64_t> count = Count(most);
    return count && *count < most ? count : std::nullopt;
  }
};

// Consumes no record.
class StreamSampler final : public Sampler {
 public:
  explicit StreamSampler(RecordReader& reader) : reader_(reader) {}

  RecordList Draw(size_t most) override { return reader_.Peek(most); }
  std::optional<uint64_t> Count(size_t most) override;
  const std::optional<ColumnNames>& columns() const override { return reader_.columns(); }
  void SetColumns(ColumnNames columns) override { reader_.SetColumns(std::move(columns)); }

 private:
  RecordReader& reader_;
};

class DatasetSampler final : public Sampler {
 public:
  // The workers' `own` ranges make up the whole between them.
  DatasetSampler(Dataset& dataset, RecordRange own, ThreadPool& pool);

  RecordList Draw(size_t most) override;
  RecordList DrawMany(size_t most) override;
  std::optional<uint64_t> Count(size_t /*most*/) override { return dataset_.size(); }
  const std::optional<ColumnNames>& columns() const override { return dataset_.columns(); }
  void SetColumns(ColumnNames columns) override { dataset_.SetColumns(std::move(columns)); }
  ThreadPool& pool() const override { return pool_; }
  RecordList FirstWithKeys() override;
  RecordList Search(const RareValues& rare) override;
  void LearnNumberStyles(std::span<const Record> sample) override {
    dataset_.LearnNumberStyles(sample);
  }

 private:
  RecordList Fetch(std::span<const RecordRange> ranges) const;

  Dataset& dataset_;
  RecordRange own_;
  ThreadPool& pool_;
  RecordList last_draw_;
};

// Adds those that it lacks, and keeps the order.
void MergeRecords(const RecordList& more, RecordList& list);

}  // namespace rowmill::data
