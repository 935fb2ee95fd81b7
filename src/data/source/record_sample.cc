#include "data/source/record_sample.h"

#include <algorithm>
#include <utility>

#include "base/random.h"

namespace rowmill::data {

// Each record draws a number, and those with the lowest are kept.
RecordList DrawFrom(RecordStream& stream, size_t most) {
  constexpr size_t kPiece = 4096;
  const Random random(0, Purpose::kSample);
  const auto draw_of = [&](const Record& record) { return random.At(record.number); };
  StoredRecords kept;
  uint64_t highest = UINT64_MAX;
  const auto thin_out = [&] {
    const std::span<Record> records = kept.records();
    std::ranges::sort(records, {}, draw_of);
    if (records.size() <= most) return;
    highest = draw_of(records[most]);
    StoredRecords fewer;
    for (const Record& record : records.first(most)) fewer.Add(record);
    kept = std::move(fewer);
  };
  uint64_t number = 0;
  for (RecordList piece; stream.Read(kPiece, piece) != 0; piece = {}) {
    for (Record& record : piece.records) {
      record.number = number++;
      if (draw_of(record) <= highest) kept.Add(record);
    }
    if (kept.size() > 2 * most) thin_out();
  }
  thin_out();
  return kept.list();
}

}  // namespace rowmill::data
