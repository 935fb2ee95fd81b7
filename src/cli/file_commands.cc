#include "base/log.h"
#include "base/text.h"
#include "checkpoint/output_guard.h"
#include "cli/commands.h"
#include "data/generate_clicks.h"
#include "export/export.h"
#include "export/rewrite.h"
#include "train/report/report.h"

namespace rowmill::cli {
namespace {

// Data on standard output leaves no room there for a result.
void PrintUnlessPiped(const CommandLine& line, const std::string& out, const Json& json,
                      const std::string& text) {
  out == "-" ? log::Info("{}", text) : line.Print(json, text + '\n');
}

}  // namespace

void ExportCommand(CommandLine& line) {
  exports::ExportOptions options;
  const checkpoint::ModelDirectory directory(io::SystemFiles(), line.Parse(options.List(), "DIR"));
  options.Check();
  if (options.is_of_layers()) {
    const size_t bytes = exports::ExportLayers(directory, options, line.front_end().write_tflite);
    return PrintUnlessPiped(
        line, options.out, {{"bytes", bytes}},
        fmt::format("wrote the {} to {}", options.to == "onnx-full" ? "model" : "dense layers",
                    options.out));
  }
  const uint64_t rows = options.to == "serving"
                            ? exports::ExportForServing(directory, options.out).Rows()
                            : exports::Export(directory, options);
  PrintUnlessPiped(line, options.out, {{"rows", rows}},
                   fmt::format("wrote {} rows to {}", FormatCount(rows), options.out));
}

void CompactCommand(CommandLine& line) {
  checkpoint::ModelDirectory directory(io::SystemFiles(), line.Parse({}, "DIR"));
  const checkpoint::Manifest manifest = exports::Compact(directory);
  const uint64_t bytes = manifest.snapshot.Measure().whole_bytes;
  line.Print({{"rows", manifest.Rows()}, {"bytes", bytes}, {"digest", manifest.snapshot.Digest()}},
             fmt::format("{} has {} rows in {}, and no deltas\n", directory.path(),
                         FormatCount(manifest.Rows()), FormatBytes(bytes)));
}

void RollbackCommand(CommandLine& line) {
  std::optional<int64_t> step;
  const Option to{"to", &step, "STEP",
                  "The step of a kept model. Default: the one before that in use"};
  checkpoint::ModelDirectory directory(io::SystemFiles(), line.Parse({to}, "DIR"));
  if (directory.is_kept_checkpoint())
    throw InputError("{}: give the model's folder, and the step in --to", directory.path());
  const std::optional<checkpoint::Manifest> before = directory.ModelInUse();
  const checkpoint::Snapshot snapshot = directory.RollBack(step).snapshot;
  if (!before || before->snapshot.Digest() != snapshot.Digest())
    directory.files().Remove(
        train::ReportPath(directory));  // It describes the model that has gone.
  line.Print({{"step", snapshot.step}, {"digest", snapshot.Digest()}},
             fmt::format("{} is back at step {} (digest {})\n", directory.path(), snapshot.step,
                         snapshot.Digest()));
}

void GenerateClicksCommand(CommandLine& line) {
  std::optional<int64_t> rows;
  std::optional<int64_t> seed;
  std::string path;
  line.Parse({{"rows", &rows, "N", "How many lines to write", 1},
              {"out", &path, "FILE", "Where to write them, or - for standard output"},
              {"seed", &seed, "N", "Another seed gives other rows of the same task. Default: 0"}});
  if (!rows || path.empty()) throw InputError("--rows and --out are required");
  checkpoint::RequireReplaceable(path);
  checkpoint::RequireNameForText(path);
  io::OutputFile out(path);
  const auto count = static_cast<uint64_t>(*rows);
  const data::GeneratedClicks clicks =
      data::GenerateClicks(count, static_cast<uint64_t>(seed.value_or(0)), out);
  out.Finish();
  PrintUnlessPiped(
      line, path,
      {{"rows", count}, {"click_rate", clicks.click_rate}, {"true_logloss", clicks.true_logloss}},
      fmt::format("wrote {} rows to {}: {:.1f}% clicks, best possible log-loss {:.4f}",
                  FormatCount(count), path, 100 * clicks.click_rate, clicks.true_logloss));
}

}  // namespace rowmill::cli
