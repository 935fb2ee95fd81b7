#include <algorithm>

#include "api/results.h"
#include "base/text.h"
#include "checkpoint/model_directory.h"
#include "cli/commands.h"
#include "cli/inspect_data.h"
#include "io/folder_lease.h"
#include "train/train_state.h"

namespace rowmill::cli {
namespace {

// The lines about what the folder holds beside the model in use.
std::string OtherSaves(const checkpoint::ModelDirectory& directory,
                       std::vector<uint64_t>& kept_steps) {
  std::string text;
  const auto describe = [](const checkpoint::Manifest& manifest) {
    return fmt::format("step {}, digest {}", manifest.snapshot.step, manifest.snapshot.Digest());
  };
  if (const std::optional<checkpoint::Manifest> unfinished = directory.Unfinished())
    text += api::Line("not in use", describe(*unfinished) + ", from a later run");
  for (const auto& [name, manifest] : directory.KeptCheckpoints()) {
    text += api::Line("kept", describe(manifest) + (manifest.is_usable() ? "" : ", unfinished"));
    kept_steps.push_back(manifest.snapshot.step);
  }
  return text;
}

Json TargetOf(const models::GraphModel& model) {
  if (model.is_regression()) return {{"task", "regression"}};
  return {{"classes", model.schema.classes}};
}

void InspectModel(const CommandLine& line, const checkpoint::ModelDirectory& directory) {
  const checkpoint::Manifest manifest =
      directory.Open([&](const checkpoint::Manifest& m) { directory.Verify(m); });
  const train::TrainState state = train::TrainState::FromJson(manifest.training);
  std::string text =
      api::Line("model", fmt::format("{}, format version {}, checksums verified",
                                     Printable(manifest.ModelName()), manifest.format_version));
  text += api::Line(
      "training",
      fmt::format("{} at step {}, after {} examples", state.finished ? "finished" : "unfinished",
                  FormatCount(manifest.snapshot.step), FormatCount(state.examples)));
  if (manifest.is_of_clicks()) text += api::Line("label", LabelOf(manifest.schema));
  text += api::Line("rows", FormatCount(manifest.Rows())) +
          api::Line("digest", manifest.snapshot.Digest());
  const checkpoint::Snapshot::Sizes sizes = manifest.snapshot.Measure();
  text += api::Line(
      "files",
      FormatBytes(sizes.whole_bytes) +
          (sizes.deltas == 0 ? ""
                             : fmt::format(", and {} in {} delta{}", FormatBytes(sizes.delta_bytes),
                                           sizes.deltas, sizes.deltas == 1 ? "" : "s")));
  std::vector<uint64_t> kept_steps;
  if (!directory.is_kept_checkpoint()) text += OtherSaves(directory, kept_steps);

  constexpr std::string_view kRow = "{:<24} {:<20} {:>14} {:>6}\n";
  text += '\n' + fmt::format(kRow, "table", "kind", "rows", "width");
  Json tables = Json::array();

  for (size_t i = 0; i < manifest.tables.size(); ++i) {
    const table::TableSpec& table = manifest.tables[i];
    const std::string_view kind = manifest.KindOf(i);
    const uint64_t rows = manifest.snapshot.RowsOf(i);
    tables.push_back({{"name", table.name},
                      {"kind", kind},
                      {"rows", rows},
                      {"width", table.width},
                      {"row_type", table.storage.type_name()}});
    text += fmt::format(kRow, Printable(table.name), kind, FormatCount(rows), table.width);
  }
  line.Print({{"format_version", manifest.format_version},
              {"step", manifest.snapshot.step},
              {"rows", manifest.Rows()},
              {"digest", manifest.snapshot.Digest()},
              {"bytes", sizes.whole_bytes + sizes.delta_bytes},
              {"deltas", sizes.deltas},
              {"kept_steps", kept_steps},
              {"finished", state.finished},
              {"examples", state.examples},
              {"target", manifest.graph         ? TargetOf(*manifest.graph)
                         : manifest.recommender ? Json()
                                                : manifest.schema.target().ToJson()},
              {"options", manifest.options},
              {"tables", std::move(tables)}},
             text);
}

}  // namespace

void InspectCommand(CommandLine& line) {
  data::ReadOptions reading;
  data::ColumnOptions columns;
  OptionList flags;
  Append(flags, "For a data file", reading.List());
  Append(flags, "For a data file", columns.List());
  const std::string path = line.Parse(flags, "PATH");
  const checkpoint::ModelDirectory directory(io::SystemFiles(), path);
  // Weights without a manifest are a broken model, not a folder of data.
  const bool is_model =
      io::IsFolder(directory.path()) &&
      (directory.HasModel() || directory.NewGeneration() > 1 ||
       std::ranges::all_of(directory.files().List(directory.path()), io::FolderLease::IsLeaseFile));
  is_model ? InspectModel(line, directory) : InspectData(line, path, reading, columns);
}

}  // namespace rowmill::cli
