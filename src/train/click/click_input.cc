#include "train/click/click_input.h"

#include <nlohmann/json.hpp>

#include <algorithm>
#include <bit>
#include <set>
#include <utility>

#include "data/batch/encoder.h"
#include "data/dataset/epoch_order.h"

namespace rowmill::train {
namespace {

// What is not read is not hashed either, so this must be the same when a run is resumed. It follows
// the flags, which are saved, and not the columns that detection has left out.
data::Reading ReadingForTraining(const TrainOptions& options) {
  const data::ColumnOptions& columns = options.columns;
  data::Reading reading{.options = options.reading, .label_name = columns.label};
  std::set<std::string> unread;
  for (const std::string& name : columns.ignore) unread.insert(data::LooseName(name));
  for (const std::string& name : {columns.time, columns.group}) unread.erase(data::LooseName(name));
  if (unread.empty()) return reading;
  reading.wants = [unread = std::move(unread)](const std::string& name) {
    return !unread.contains(data::LooseName(name));
  };
  return reading;
}

}  // namespace

ClickInput::ClickInput(std::vector<data::InputFile> files, const TrainOptions& options,
                       const checkpoint::Manifest* model, store::Worker& worker, ThreadPool& pool)
    : files_(std::move(files)), is_in_place_(options.is_in_place()), pool_(pool) {
  TrainOptions complete = options;
  if (model != nullptr) {
    FillUnset(complete.Recorded(), model->options);
    for (const Json& name : model->options.value("ignore", Json::array()))
      complete.columns.ignore.push_back(name);
  }
  reading_ = ReadingForTraining(complete);
  if (model != nullptr) reading_.expected = model->schema.Names();
  // The default depends on the number of records. Until they are counted, all workers take part.
  lanes_ = static_cast<uint32_t>(complete.steps.lanes.value_or(std::clamp<int64_t>(
      std::bit_ceil(worker.size()), StepOptions::kUsualLanes, StepOptions::kMostUsualLanes)));
  by_files_ = complete.steps.shard == "files";

  if (data::HasEndlessPipe(files_))
    pipe_ = std::make_unique<data::PipePauses>(options.CheckpointSeconds(true));
  if (IsStream(files_, options.reading)) return;
  dataset_ = std::make_unique<data::Dataset>(
      files_,
      data::Dataset::Options{.reading = reading_,
                             .workers = worker.joins_late() ? &Collective::Alone() : &worker,
                             .lanes = lanes_,
                             .may_drop_files = is_in_place_},
      pool);
}

uint64_t ClickInput::fingerprint() const {
  return dataset_ != nullptr ? dataset_->fingerprint() : data::FingerprintOfEnds(files_);
}

bool ClickInput::IsInputOf(const TrainState& state) const {
  // A pipe that adds to a model never brings the same records again.
  if (pipe_ != nullptr && is_in_place_) return false;
  return state.fingerprint ==
         (state.is_of_format_1 ? data::FingerprintOfEnds(files_) : fingerprint());
}

bool ClickInput::HasRecordsOf(const checkpoint::Manifest& checkpoint) const try {
  const data::InputMark furthest = TrainState::FromJson(checkpoint.training).furthest;
  // A pipe is checked as it is read. Format 1 hashed the text of a columnar file, which is gone.
  const auto is_columnar = [](const data::Dataset::File& file) { return file.table != nullptr; };
  if (furthest.records == 0 || !data::CanReread(files_) ||
      (dataset_ != nullptr && std::ranges::any_of(dataset_->files(), is_columnar))) {
    return true;
  }
  data::RecordReader reader(files_, reading_);
  reader.Expect(furthest);
  reader.SkipTo(furthest.records);
  return true;
} catch (const data::InputChanged&) {
  return false;
}

data::Sampler& ClickInput::OpenSampler(uint64_t fewest_records) {
  if (sampler_ != nullptr) return *sampler_;
  if (dataset_ == nullptr)
    return *(sampler_ = std::make_unique<data::StreamSampler>(OpenReader(fewest_records)));
  const Collective& workers = dataset_->workers();
  const data::RecordRange own =
      data::RecordsOf(data::ShareOut(*dataset_, lanes_, lanes_, by_files_),
                      LanesOf(workers.rank(), workers.size(), lanes_));
  return *(sampler_ = std::make_unique<data::DatasetSampler>(*dataset_, own, pool_));
}

void ClickInput::FixColumns(const data::Schema& schema, store::Worker& worker) {
  sampler_.reset();
  reading_.expected = schema.Names();
  if (reader_ != nullptr) reader_->SetColumns(schema.Names());
  if (dataset_ == nullptr) return;
  dataset_->SetColumns(schema.Names());
  dataset_->set_workers(worker);
}

data::RecordReader& ClickInput::OpenReader(uint64_t fewest_records) {
  if (reader_ != nullptr) return *reader_;
  reader_ = std::make_unique<data::RecordReader>(files_, reading_);
  if (pipe_ != nullptr) reader_->PauseBy(*pipe_, fewest_records);
  return *reader_;
}

checkpoint::TrainingIds ClickInput::IdsOfTable(const data::Schema& schema, size_t table) {
  return [this, schema, table](FunctionRef<bool(const table::KeyList&)> visit) {
    constexpr size_t kPiece = 4096;
    const data::Encoder encoder(schema, true);
    data::Batch batch;
    const auto visit_records = [&](const data::RecordList& list) {
      // A bad line is reported when it is trained on.
      encoder.EncodeSkippingBad(list.records, batch);
      return visit(batch.tables[table]);
    };
    if (data::CanReread(files_)) {
      data::RecordReader reader(files_, reading_);
      data::RecordList piece;
      while (reader.Read(kPiece, piece) != 0 && visit_records(piece)) piece = {};
    } else {
      visit_records(OpenSampler(1).Draw(schema.WindowRecords()));
    }
  };
}

}  // namespace rowmill::train
