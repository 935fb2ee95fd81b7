// Prints how fast one thread reads a file: into cells, and on into batches as training does.

#include <fmt/format.h>

#include <algorithm>
#include <cmath>
#include <exception>

#include "base/log.h"
#include "base/os/clock.h"
#include "data/batch/record_source.h"
#include "data/detect/detect.h"

namespace rowmill {
namespace {

constexpr size_t kBatch = 1024;

// The best rate of a few passes, in bytes a second.
double Rate(const data::InputFile& file, const data::Schema& schema,
            FunctionRef<void(data::RecordReader&)> read) {
  constexpr int kPasses = 5;
  double best = HUGE_VAL;
  for (int pass = 0; pass < kPasses; ++pass) {
    const double start = Now();
    data::RecordReader reader({file}, {.expected = schema.Names()});
    read(reader);
    best = std::min(best, Now() - start);
  }
  return static_cast<double>(file.bytes) / best;
}

void Measure(const std::string& path) {
  log::SetLevel(log::Level::kWarning);
  const data::InputFile file = data::FindInputFiles({path}).front();
  data::RecordReader leading({file}, {});
  data::StreamSampler sampler(leading);
  const data::Schema schema = data::Detect(sampler, {}).schema;

  const data::ColumnMap columns(schema.Names());
  data::Cells cells;
  data::TextArena arena;
  const double to_cells = Rate(file, schema, [&](data::RecordReader& reader) {
    for (data::RecordList list; reader.Read(kBatch, list) != 0; list = {}) {
      arena.Clear();
      cells.Split(list.records, columns, arena);
    }
  });

  ThreadPool pool(1);
  size_t examples = 0;
  size_t distinct = 0;  // Within each batch.
  const double to_batches = Rate(file, schema, [&](data::RecordReader& reader) {
    data::RecordSource source(reader, schema, {.batch = kBatch}, pool);
    examples = distinct = 0;
    while (const data::Batch* batch = source.Next()) {
      examples += batch->examples;
      for (const table::KeyList& table : batch->tables) distinct += table.keys.size();
    }
  });
  fmt::print(
      "{{\"rows\": {}, \"distinct_ids\": {}, \"cells_bytes_per_s\": {:.0f}, \"bytes_per_s\": "
      "{:.0f}}}\n",
      examples, distinct, to_cells, to_batches);
}

}  // namespace
}  // namespace rowmill

int main(int argc, char** argv) try {
  if (argc != 2) throw rowmill::InputError("usage: bench_read_speed FILE");
  rowmill::Measure(argv[1]);
  return 0;
} catch (const std::exception& error) {
  rowmill::log::Write(rowmill::log::Level::kError, error.what());
  return 1;
}
