#include "data/lane_file_source.h"

#include <algorithm>
#include <utility>

#include "base/interrupt.h"
#include "base/math.h"
#include "base/random.h"

namespace rowmill {

LaneFileSource::LaneFileSource(const std::vector<InputFile>& files, const ReadOptions& reading,
                               const Schema& schema, const PassOptions& options, ThreadPool& pool)
    : encoder_(schema, options.with_labels),
      options_(options),
      window_steps_(DivideUp(schema.WindowRecords(), options.batch)),
      pool_(pool) {
  for (uint32_t number = options.own_lanes.begin; number < options.own_lanes.end; ++number) {
    std::vector<InputFile> own;
    for (size_t i = number; i < files.size(); i += options.lanes) own.push_back(files[i]);
    Lane& lane = lanes_.emplace_back(Lane{number});
    if (!own.empty())
      lane.reader = std::make_unique<RecordReader>(std::move(own), reading, schema.Names());
    for (uint64_t step = 0; step < options.first_batch && !Take(lane).empty(); ++step)
      ThrowIfInterrupted();
  }
  if (lanes_.empty()) lanes_.emplace_back();  // An idle worker has one empty lane.
  StartBatch();
}

const Batch* LaneFileSource::Next() {
  job_.Wait();
  const Batch* built = &batches_[building_];
  StartBatch();
  return built;
}

void LaneFileSource::StartBatch() {
  building_ = (building_ + 1) % batches_.size();
  job_ = pool_.Start([this, &batch = batches_[building_]] { Build(batch); });
}

std::span<const Record> LaneFileSource::Take(Lane& lane) const {
  const size_t share = DivideUp(options_.batch, options_.lanes);
  if (lane.reader != nullptr && lane.next == lane.window->records.size()) {
    lane.window = std::make_shared<RecordList>();
    lane.next = 0;
    lane.reader->Read(share * window_steps_, *lane.window);
    Random(options_.seed, Purpose::kShuffle, options_.shuffle_epoch.value_or(0),
           lane.windows_read++, lane.number)
        .Shuffle(std::span(lane.window->records));
  }
  const std::span<const Record> rest = std::span(lane.window->records).subspan(lane.next);
  const size_t count = std::min(share, rest.size());
  lane.next += count;
  return rest.first(count);
}

void LaneFileSource::Build(Batch& batch) {
  const auto list = std::make_shared<RecordList>();
  batch.records = list;
  batch.lane_starts = {0};
  batch.progress = 1;
  for (Lane& lane : lanes_) {
    std::ranges::copy(Take(lane), std::back_inserter(list->records));
    list->storage.push_back(lane.window);
    batch.lane_starts.push_back(static_cast<uint32_t>(list->records.size()));
    if (lane.reader != nullptr) batch.progress = std::min(batch.progress, lane.reader->progress());
  }
  batch.dry = list->records.empty();
  options_.skip_bad_lines ? encoder_.EncodeSkippingBad(list->records, batch)
                          : encoder_.Encode(list->records, batch);
}

}  // namespace rowmill
