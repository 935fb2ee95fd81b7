#include <fmt/compile.h>

#include <algorithm>
#include <cmath>
#include <iterator>

#include "api/job.h"
#include "api/results.h"
#include "base/text.h"
#include "checkpoint/output_guard.h"
#include "cli/commands.h"
#include "data/cells/values.h"
#include "eval/scorer.h"
#include "io/output_file.h"
#include "train/run_plan.h"

namespace rowmill::cli {
namespace {

// Parses the flags that both commands take, beside `flags`, and loads the model. Every worker then
// calls `use`, and the chief alone reports.
void WithScorer(CommandLine& line, OptionList flags,
                FunctionRef<std::optional<api::CommandResult>(
                    eval::Scorer&, const std::vector<data::InputFile>&, bool is_chief)>
                    use) {
  std::vector<std::string> data;
  data::ReadOptions reading;
  api::JobOptions job{.kind = api::JobOptions::kScoring};
  OptionList all;
  Append(all, "Files",
         {Option::Files("data", &data, "Paths, globs, folders, or - for standard input")});
  // Every task must have the same --keep or --group, and read the input in the same way.
  OptionList shared = reading.List();
  std::ranges::copy_if(flags, std::back_inserter(shared),
                       [](const Option& flag) { return flag.name != "out"; });
  Append(all, "Files", std::move(flags));
  Append(all, "Files", reading.List());
  Append(all, "", job.List());
  const checkpoint::ModelDirectory directory(io::SystemFiles(), line.Parse(all, "DIR"));
  if (data.empty()) throw InputError("--data is required: the files to score");
  train::ReadManifestOfKind(directory, false);

  const auto work = [&](store::Worker& worker, ThreadPool& pool, uint64_t /*id*/) {
    const std::vector<data::InputFile> files = data::FindInputFiles(data);
    const checkpoint::Manifest manifest = eval::OpenForScoring(directory, worker);
    eval::Scorer scorer(manifest, reading, worker, pool);
    return use(scorer, files, worker.is_chief());
  };
  line.Print(api::Job(job, {.program = line.program(),
                            .invocation = line.invocation(),
                            .folder = directory.path(),
                            .inputs = {data},
                            .shared = shared})
                 .Run(work));
}

// Writes predictions as lines of tab-separated values, or as the elements of a JSON array.
class PredictionWriter {
 public:
  PredictionWriter(const std::string& path, bool as_json, const data::Target& target, bool keeps)
      : out_(path), as_json_(as_json), classes_(target.classes), keeps_(keeps) {
    if (as_json_) out_.Write(R"({"predictions":[)");
  }

  void Write(const eval::Prediction& prediction) {
    const bool skipped = std::isnan(prediction.values[0]);
    line_.clear();
    if (as_json_ && examples_ + skipped_ != 0) line_ += ',';
    as_json_ ? AppendElement(prediction, skipped) : AppendLine(prediction, skipped);
    out_.Write(line_);
    ++(skipped ? skipped_ : examples_);
  }

  // Returns the counts.
  Json Finish() {
    Json summary = {{"examples", examples_}, {"skipped_lines", skipped_}};
    if (!classes_.empty()) summary["classes"] = classes_;
    if (as_json_) out_.Write("]," + Dump(summary).substr(1) + '\n');
    out_.Finish();
    api::WarnOfSkipped(skipped_);
    return summary;
  }

 private:
  void AppendValues(std::span<const float> values, char separator) {
    for (const float value : values) {
      fmt::format_to(std::back_inserter(line_), FMT_COMPILE("{}"), std::isnan(value) ? NAN : value);
      line_ += separator;
    }
    line_.pop_back();
  }

  void AppendLine(const eval::Prediction& prediction, bool skipped) {
    if (keeps_) (line_ += prediction.kept) += '\t';
    if (!classes_.empty()) {
      const auto best = std::ranges::max_element(prediction.values) - prediction.values.begin();
      (line_ += skipped ? "" : data::EscapeTsv(classes_[static_cast<size_t>(best)])) += '\t';
    }
    AppendValues(prediction.values, '\t');
    line_ += '\n';
  }

  void AppendElement(const eval::Prediction& prediction, bool skipped) {
    if (keeps_) {
      Json kept = Json::array();
      for (const std::string_view cell : Split(prediction.kept, '\t'))
        kept.push_back(data::UnescapeTsv(cell));
      line_ += R"({"keep":)" + Dump(kept) + R"(,"prediction":)";
    }
    if (skipped) {
      line_ += "null";
    } else {
      line_ += classes_.empty() ? "" : "[";
      AppendValues(prediction.values, ',');
      line_ += classes_.empty() ? "" : "]";
    }
    if (keeps_) line_ += '}';
  }

  io::OutputFile out_;
  bool as_json_;
  const std::vector<std::string>& classes_;
  bool keeps_;
  std::string line_;
  uint64_t examples_ = 0;
  uint64_t skipped_ = 0;
};

}  // namespace

void PredictCommand(CommandLine& line) {
  std::string path;
  std::vector<std::string> keep;
  const OptionList flags = {
      {"out", &path, "FILE", "Write the predictions here. Default: standard output"},
      {"keep", &keep, "COLS", "Print these columns before each prediction"}};
  WithScorer(line, flags,
             [&](eval::Scorer& scorer, const std::vector<data::InputFile>& files,
                 bool is_chief) -> std::optional<api::CommandResult> {
               if (!is_chief) {
                 scorer.Predict(files, keep, [](const eval::Prediction& /*prediction*/) {});
                 return std::nullopt;
               }
               const bool to_stdout = path.empty() || path == "-";
               checkpoint::RequireReplaceable(path, files);
               PredictionWriter writer(to_stdout ? "-" : path, to_stdout && line.json(),
                                       scorer.target(), !keep.empty());
               scorer.Predict(files, keep, [&](const eval::Prediction& prediction) {
                 writer.Write(prediction);
               });
               const Json summary = writer.Finish();
               if (to_stdout) return std::nullopt;
               return api::CommandResult{.json = summary};
             });
}

void EvaluateCommand(CommandLine& line) {
  std::string group;
  const Option flag{"group", &group, "COL", "Also measure AUC within each value of this column"};
  WithScorer(
      line, {flag},
      [&](eval::Scorer& scorer, const std::vector<data::InputFile>& files, bool is_chief) {
        if (!group.empty()) scorer.GroupBy(group);
        const eval::Evaluation evaluation = scorer.Evaluate(files);
        if (is_chief) api::WarnOfSkipped(evaluation.skipped);
        return std::optional(api::CommandResult{.json = api::ToJson(evaluation),
                                                .text = api::Summary(evaluation.metrics) + '\n'});
      });
}

}  // namespace rowmill::cli
