#include <fmt/compile.h>

#include <array>
#include <cmath>

#include "base/output_file.h"
#include "cli/commands.h"
#include "cli/results.h"
#include "kernels/isa.h"
#include "train/scorer.h"
#include "train/solo_team.h"
#include "train/train_options.h"

namespace rowmill {
namespace {

// Parses the flags that both commands take, beside `flags`, loads the model and calls `use`.
void WithScorer(CommandLine& line, OptionList flags,
                FunctionRef<void(Scorer&, const std::vector<InputFile>&)> use) {
  std::vector<std::string> data;
  ReadOptions reading;
  MachineOptions machine;
  OptionList all;
  Append(all, "Files",
         {{"data", &data, "FILES", "Paths, globs, folders, or - for standard input"}});
  Append(all, "Files", std::move(flags));
  Append(all, "Files", reading.List());
  Append(all, "Machine", machine.List());
  const ModelDirectory directory(LocalFileSystem(), line.Parse(all, "DIR"));
  if (data.empty()) throw InputError("--data is required: the files to score");
  const std::vector<InputFile> files = FindInputFiles(data);

  PinIsa(machine.isa);
  ThreadPool pool(machine.ThreadCount());
  SoloTeam team(LocalFileSystem(), pool);
  const Manifest manifest = OpenForScoring(directory, team);
  Scorer scorer(manifest, reading, team, pool);
  use(scorer, files);
}

}  // namespace

void PredictCommand(CommandLine& line) {
  std::string path;
  const Option out_flag{"out", &path, "FILE",
                        "Write the probabilities here. Default: standard output"};
  WithScorer(line, {out_flag}, [&](Scorer& scorer, const std::vector<InputFile>& files) {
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
  WithScorer(line, {}, [&](Scorer& scorer, const std::vector<InputFile>& files) {
    const Evaluation evaluation = scorer.Evaluate(files);
    Json json = ToJson(evaluation.metrics);
    json["skipped_lines"] = evaluation.skipped;
    WarnOfSkipped(evaluation.skipped);
    line.Print(json, Summary(evaluation.metrics) + '\n');
  });
}

}  // namespace rowmill
