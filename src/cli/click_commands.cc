// The commands that train and use a click model.

#include <algorithm>
#include <iterator>

#include "api/job.h"
#include "api/results.h"
#include "api/train.h"
#include "checkpoint/output_guard.h"
#include "cli/commands.h"
#include "cli/prediction_writer.h"
#include "cli/submission.h"
#include "eval/scorer.h"

namespace rowmill::cli {
namespace {

// Parses the flags that these commands share, beside `flags`, and loads the model. Every worker
// then calls `use`, and the chief alone reports.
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
  directory.ReadManifest(checkpoint::ModelKind::kClick);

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

Option LabelToExplain(std::string& label) {
  return {"label", &label, "COL", "Of several labels, the one to explain. Default: the first"};
}

}  // namespace

void TrainCommand(CommandLine& line) {
  api::TrainRequest request;
  TrainOrSubmit(line, request.List(), request.training,
                [&] { return api::RunTraining(request, line.front_end()); });
}

void PredictCommand(CommandLine& line) {
  std::string path;
  std::vector<std::string> keep;
  bool explains = false;
  std::string label;
  const OptionList flags = {
      {"out", &path, "FILE", "Write the predictions here. Default: standard output"},
      {"keep", &keep, "COLS", "Print these columns before each prediction"},
      {"explain", &explains, "", "Also print what each column adds to each score"},
      LabelToExplain(label)};
  WithScorer(line, flags,
             [&](eval::Scorer& scorer, const std::vector<data::InputFile>& files,
                 bool is_chief) -> std::optional<api::CommandResult> {
               if (!label.empty() && !explains)
                 throw InputError("--label is for --explain. Every label is predicted");
               if (!label.empty()) scorer.ChooseLabel(label);
               if (!is_chief) {
                 scorer.Predict(
                     files, keep, [](const eval::Prediction& /*prediction*/) {}, explains);
                 return std::nullopt;
               }
               const bool to_stdout = path.empty() || path == "-";
               checkpoint::RequireReplaceable(path, files);
               checkpoint::RequireNameForText(path);
               PredictionWriter writer(to_stdout ? "-" : path, to_stdout && line.json(),
                                       scorer.schema(), keep, explains);
               const auto write = [&](const eval::Prediction& each) { writer.Write(each); };
               scorer.Predict(files, keep, write, explains);
               const Json summary = writer.Finish();
               if (to_stdout) return std::nullopt;
               return api::CommandResult{.json = summary};
             });
}

void EvaluateCommand(CommandLine& line) {
  std::string group;
  const Option flag{"group", &group, "COL",
                    "Also measure AUC and NDCG within each value of this column"};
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

void ExplainCommand(CommandLine& line) {
  std::string label;
  WithScorer(line, {LabelToExplain(label)},
             [&](eval::Scorer& scorer, const std::vector<data::InputFile>& files,
                 bool is_chief) -> std::optional<api::CommandResult> {
               if (!label.empty()) scorer.ChooseLabel(label);
               if (!is_chief) return std::nullopt;
               const eval::Importance importance = scorer.Explain(files);
               return api::CommandResult{.json = api::ToJson(importance),
                                         .text = api::Summary(importance)};
             });
}

}  // namespace rowmill::cli
