#include <fmt/compile.h>

#include <array>
#include <cmath>

#include "base/output_file.h"
#include "cli/commands.h"
#include "cli/job.h"
#include "cli/results.h"
#include "train/scorer.h"

namespace rowmill {
namespace {

// Parses the flags that both commands take, beside `flags`, and loads the model. Every worker then
// calls `use`, and the chief alone reports.
void WithScorer(CommandLine& line, OptionList flags,
                FunctionRef<void(Scorer&, const std::vector<InputFile>&, bool is_chief)> use) {
  std::vector<std::string> data;
  ReadOptions reading;
  Job job(line, Job::kScoring);
  OptionList all;
  Append(all, "Files",
         {{"data", &data, "FILES", "Paths, globs, folders, or - for standard input"}});
  Append(all, "Files", std::move(flags));
  Append(all, "Files", reading.List());
  Append(all, "", job.List());
  const ModelDirectory directory(LocalFileSystem(), line.Parse(all, "DIR"));
  if (data.empty()) throw InputError("--data is required: the files to score");
  directory.ReadManifest();

  job.Run(directory.path(), {data}, reading.List(),
          [&](Team& team, ThreadPool& pool, uint64_t /*id*/) {
            const std::vector<InputFile> files = FindInputFiles(data);
            const Manifest manifest = OpenForScoring(directory, team);
            Scorer scorer(manifest, reading, team, pool);
            use(scorer, files, team.is_chief());
          });
}

}  // namespace

void PredictCommand(CommandLine& line) {
  std::string path;
  const Option out_flag{"out", &path, "FILE",
                        "Write the probabilities here. Default: standard output"};
  WithScorer(line, {out_flag},
             [&](Scorer& scorer, const std::vector<InputFile>& files, bool is_chief) {
               if (!is_chief) return scorer.Predict(files, [](float /*probability*/) {});
               const bool to_stdout = path.empty() || path == "-";
               const bool into_json = to_stdout && line.json();
               RequireNotAnInput(path, files);
               OutputFile out(to_stdout ? "-" : path);
               uint64_t examples = 0;
               uint64_t skipped = 0;
               if (into_json) out.Write(R"({"predictions":[)");
               scorer.Predict(files, [&](float probability) {
                 if (into_json && examples + skipped != 0) out.Write(",");
                 ++(std::isnan(probability) ? skipped : examples);
                 std::array<char, 32> text{};
                 const char* end = fmt::format_to(text.data(), FMT_COMPILE("{}"), probability);
                 out.Write(!std::isnan(probability) ? std::string_view(text.data(), end)
                           : into_json              ? "null"
                                                    : "nan");
                 if (!into_json) out.Write("\n");
               });
               const Json counts = {{"examples", examples}, {"skipped_lines", skipped}};
               if (into_json) out.Write("]," + Dump(counts).substr(1) + '\n');
               out.Finish();
               WarnOfSkipped(skipped);
               if (!to_stdout) line.Print(counts, "");
             });
}

void EvaluateCommand(CommandLine& line) {
  WithScorer(line, {}, [&](Scorer& scorer, const std::vector<InputFile>& files, bool is_chief) {
    const Evaluation evaluation = scorer.Evaluate(files);
    if (!is_chief) return;
    Json json = ToJson(evaluation.metrics);
    json["skipped_lines"] = evaluation.skipped;
    WarnOfSkipped(evaluation.skipped);
    line.Print(json, Summary(evaluation.metrics) + '\n');
  });
}

}  // namespace rowmill
