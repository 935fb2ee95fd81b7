#include "api/results.h"

#include <nlohmann/json.hpp>

#include "base/log.h"
#include "base/text.h"

namespace rowmill::eval {
ROWMILL_JSON_FIELDS(Importance::Column, name, importance, standard_error, new_share, loss_if_new,
                    loss_if_known)
ROWMILL_JSON_FIELDS(Importance, examples, loss, columns)
}  // namespace rowmill::eval

namespace rowmill::train {
ROWMILL_JSON_FIELDS(DeviceReport, name, bytes_sent, bytes_received, row_bytes, dense_bytes,
                    compilations)
}  // namespace rowmill::train

namespace rowmill::api {

Json ToJson(const eval::Metrics& metrics) {
  Json json = {{"examples", metrics.examples}};
  for (const auto& [key, name, value] : metrics.Figures())
    json[Json::json_pointer("/" + key)] = value;
  for (const eval::Metrics& label : metrics.labels) json["labels"][label.name] = ToJson(label);
  return json;
}

std::string Summary(const eval::Metrics& metrics) {
  return fmt::format("{} on {} examples", metrics.Describe(), FormatCount(metrics.examples));
}

Json ToJson(const eval::Evaluation& evaluation) {
  Json json = ToJson(evaluation.metrics);
  json["skipped_lines"] = evaluation.skipped;
  return json;
}

Json ToJson(const eval::Importance& importance) { return importance; }

std::string Summary(const eval::Importance& importance) {
  std::string text = fmt::format(
      "The loss is {:.4f} on {} examples. With one column shuffled, it rises by:\n\n{:<24} {:>10} "
      "{:>15} {:>8}\n",
      importance.loss, FormatCount(importance.examples), "column", "importance", "standard error",
      "new ids");
  for (const eval::Importance::Column& column : importance.columns) {
    text += fmt::format("{:<24} {:>10.5f} {:>15.5f}", Printable(column.name), column.importance,
                        column.standard_error);
    text += column.new_share ? fmt::format(" {:>7.1f}%\n", 100 * *column.new_share) : "\n";
  }
  return text;
}

Json ToJson(const train::TrainResult& result) {
  Json tasks = Json::array();
  for (const store::TaskReport& task : result.tasks) {
    tasks.push_back({{"role", task.role},
                     {"pid", task.pid},
                     {"examples", task.examples},
                     {"rows", task.rows},
                     {"peak_memory_bytes", task.peak_memory},
                     {"bytes_sent", task.bytes_sent},
                     {"bytes_received", task.bytes_received},
                     {"calls", task.calls},
                     {"cpu_seconds", task.cpu_seconds},
                     {"busy_seconds", task.busy_seconds},
                     {"waiting_seconds", task.waiting_seconds}});
  }
  Json json = {{"examples", result.state.examples},
               {"epochs", result.state.history.size()},
               {"seconds", result.seconds},
               {"examples_per_second", result.ExamplesPerSecond()},
               {"loss", result.state.history.back().loss},
               {"step", result.manifest.snapshot.step},
               {"rows", result.manifest.Rows()},
               {"spilled_rows", result.spilled_rows},
               {"skipped_lines", result.state.skipped},
               {"digest", result.manifest.snapshot.Digest()},
               {"resumed_from_step", result.resumed_from_step},
               {"tasks", std::move(tasks)}};
  if (result.state.best_epoch != 0) json["best_epoch"] = result.state.best_epoch;
  if (result.validation) json["valid"] = ToJson(*result.validation);
  if (result.progressive) json["progressive"] = ToJson(*result.progressive);
  if (result.test) json["test"] = ToJson(*result.test);
  if (result.device) json["device"] = *result.device;
  return json;
}

std::string Summary(const train::TrainResult& result, const std::string& out) {
  const size_t epochs = result.state.history.size();
  std::string text =
      Line("trained",
           fmt::format("{} examples in {} epoch{}, {} ({} a second)",
                       FormatCount(result.state.examples), epochs, epochs == 1 ? "" : "s",
                       FormatDuration(result.seconds), FormatRate(result.ExamplesPerSecond())));
  if (result.validation) text += Line(result.validated_on, Summary(*result.validation));
  if (result.test) text += Line("test", Summary(*result.test));
  text +=
      Line("model", fmt::format("{} ({} rows, digest {})", out, FormatCount(result.manifest.Rows()),
                                result.manifest.snapshot.Digest()));
  return text + Line("report", result.report_path);
}

std::string Line(std::string_view name, std::string_view value) {
  return fmt::format("{:<12} {}\n", name, value);
}

void WarnOfSkipped(uint64_t lines) {
  if (lines != 0) log::Warning("skipped {} bad line{}", FormatCount(lines), lines == 1 ? "" : "s");
}

}  // namespace rowmill::api
