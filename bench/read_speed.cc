// Reads a file into batches on one thread, as training does, and prints the rate.

#include <fmt/core.h>

#include <algorithm>
#include <cmath>
#include <exception>

#include "base/clock.h"
#include "base/log.h"
#include "data/detect.h"
#include "data/record_source.h"

namespace rowmill {
namespace {

void Measure(const std::string& path) {
  constexpr int kPasses = 3;
  log::SetLevel(log::Level::kWarning);
  const std::vector<InputFile> files = FindInputFiles({path});
  RecordReader leading(files, {}, std::nullopt);
  const Schema schema = Detect(leading, {}).schema;
  ThreadPool pool(1);
  double best = HUGE_VAL;
  size_t examples = 0;
  for (int pass = 0; pass < kPasses; ++pass) {
    const double start = Now();
    RecordReader reader(files, {}, schema.Names());
    RecordSource source(reader, schema, {}, pool);
    examples = 0;
    while (const Batch* batch = source.Next()) examples += batch->examples;
    best = std::min(best, Now() - start);
  }
  fmt::print(R"({{"format": "{}", "rows": {}, "bytes_per_s": {}}})"
             "\n",
             NameOf(schema.format), examples, static_cast<double>(files.front().bytes) / best);
}

}  // namespace
}  // namespace rowmill

int main(int argc, char** argv) try {
  if (argc != 2) throw rowmill::InputError("usage: rowmill_read_speed FILE");
  rowmill::Measure(argv[1]);
  return 0;
} catch (const std::exception& error) {
  rowmill::log::Write(rowmill::log::Level::kError, error.what());
  return 1;
}
