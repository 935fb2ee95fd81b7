#include "cli/inspect_data.h"

#include <algorithm>
#include <nlohmann/json.hpp>

#include "api/results.h"
#include "base/log.h"
#include "base/os/interrupt.h"
#include "base/os/machine.h"
#include "base/text.h"
#include "data/batch/encoder.h"
#include "data/detect/column_checks.h"
#include "data/detect/detect.h"
#include "train/click/click_input.h"

namespace rowmill::cli {
namespace {

struct BadLines {
  uint64_t count = 0;
  std::string first_fault;

  void AddAmong(const data::Encoder& encoder, std::span<const data::Record> records) {
    data::Batch batch;
    encoder.EncodeSkippingBad(records, batch);
    if (count == 0) first_fault = batch.first_fault;
    count += batch.skipped.size();
  }
};

BadLines FindBadLines(const data::Dataset& dataset, const data::Encoder& encoder,
                      ThreadPool& pool) {
  constexpr uint64_t kPart = 1024;
  std::vector<BadLines> shares(static_cast<size_t>(pool.size()));
  pool.ForEach("find bad lines", shares.size(), [&](size_t share) {
    data::StoredRecords part;
    const uint64_t end = dataset.size() * (share + 1) / shares.size();
    for (uint64_t first = dataset.size() * share / shares.size(); first < end; first += kPart) {
      ThrowIfInterrupted();
      part.Clear();
      dataset.Read({first, std::min(first + kPart, end)},
                   [&](const data::Record& record) { part.Add(record); });
      shares[share].AddAmong(encoder, part.records());
    }
  });
  BadLines all;
  for (const BadLines& share : shares) {
    if (all.count == 0) all.first_fault = share.first_fault;
    all.count += share.count;
  }
  return all;
}

// Of all the files, or of the leading records of a stream.
struct Inspection {
  data::Detection detection;
  uint64_t records = 0;
  bool is_whole = true;
  BadLines bad;
};

Inspection Inspect(const std::vector<data::InputFile>& files, const data::ReadOptions& reading,
                   const data::ColumnOptions& options) {
  const data::Reading wanted{.options = reading, .label_name = options.label};
  Inspection found;
  if (train::IsStream(files, reading)) {
    data::RecordReader reader(files, wanted);
    data::StreamSampler sampler(reader);
    found.detection = data::Detect(sampler, options, reading.missing);
    const data::RecordList leading = sampler.Draw(found.detection.schema.WindowRecords());
    found.records = leading.records.size();
    found.is_whole = found.detection.records.has_value();
    found.bad.AddAmong(data::Encoder(found.detection.schema, true), leading.records);
    return found;
  }
  ThreadPool pool(UsableCores());
  data::Dataset dataset(files, {.reading = wanted}, pool);
  data::DatasetSampler sampler(dataset, {0, dataset.size()}, pool);
  found.detection = data::Detect(sampler, options, reading.missing);
  found.records = dataset.size();
  found.bad = FindBadLines(dataset, data::Encoder(found.detection.schema, true), pool);
  return found;
}

}  // namespace

std::string LabelOf(const data::Schema& schema) {
  std::vector<std::string> labels;
  labels.reserve(schema.targets.size());
  for (const data::Target& target : schema.targets) {
    labels.push_back(
        fmt::format("{} ({})", Printable(schema.columns[target.column].name), target.Describe()));
  }
  return Join(labels, ", ");
}

void InspectData(const CommandLine& line, const std::string& path, const data::ReadOptions& reading,
                 const data::ColumnOptions& options) {
  const auto [detection, records, is_whole, bad] =
      Inspect(data::FindInputFiles({path}), reading, options);
  const data::Schema& schema = detection.schema;
  std::string text = api::Line("format", data::NameOf(schema.format)) +
                     api::Line("records", (is_whole ? "" : "the first ") + FormatCount(records));
  if (bad.count != 0) text += api::Line("bad lines", FormatCount(bad.count));
  if (detection.sample.records.size() + bad.count < records)
    text += api::Line("sample", FormatCount(detection.sample.records.size()));
  text += api::Line("label", LabelOf(schema));
  constexpr std::string_view kRow = "{:>4}  {:<24} {:<20} {:>7} {:>9}  {}\n";
  text += '\n' + fmt::format(kRow, "", "column", "kind", "missing", "distinct", "samples");
  Json columns = Json::array();
  for (const data::ColumnSummary& summary : data::SummariseColumns(detection)) {
    const data::Column& column = schema.columns[columns.size()];
    columns.push_back({{"name", column.name},
                       {"kind", data::NameOf(column.kind)},
                       {"missing", summary.missing},
                       {"distinct", summary.distinct},
                       {"samples", summary.samples}});
    text += fmt::format(kRow, columns.size(), Printable(column.name), data::NameOf(column.kind),
                        fmt::format("{:.1f}%", 100 * summary.missing),
                        FormatCount(summary.distinct), Printable(Join(summary.samples, ", ")));
  }
  std::vector<std::string> warnings = data::ColumnWarnings(detection);
  if (bad.count != 0) {
    warnings.push_back(fmt::format(
        "training would stop at {} bad line{}, unless --skip-bad-lines is given. The first is {}",
        FormatCount(bad.count), bad.count == 1 ? "" : "s", bad.first_fault));
  }
  line.Print({{"format", data::NameOf(schema.format)},
              {"header", schema.from_header},
              {"records", records},
              {"bad_lines", bad.count},
              {"target", schema.target().ToJson()},
              {"columns", std::move(columns)},
              {"warnings", warnings}},
             text);
  for (const std::string& warning : warnings) log::Warning("{}", warning);
}

}  // namespace rowmill::cli
