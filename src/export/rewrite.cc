#include "export/rewrite.h"

#include <algorithm>
#include <optional>
#include <vector>

#include "base/os/interrupt.h"
#include "checkpoint/shard_writer.h"
#include "kernels/sparse/narrow.h"

namespace rowmill::exports {
namespace {

// Rounds the weights as storing them will, so that the digest is that of the rows when read back.
void ScanRounded(const table::RowStream& saved, const table::TableSpec& spec, table::RowParts parts,
                 table::RowVisitor visit) {
  const table::RowFormat format(spec);
  MatrixBuffer stored;
  MatrixBuffer rounded;
  saved.scan(parts, [&](table::RowPiece rows) {
    ThrowIfInterrupted();
    if (parts.weights && format.type != saved.spec.storage.type) {
      stored.Resize(rows.count, format.state_at);
      rounded.Resize(rows.count, format.width);
      kernels::Narrow(format.type, rows.weights, nullptr, nullptr, stored.view());
      kernels::Widen(format.type, stored.view(), nullptr, rounded.view());
      rows.weights = rounded.view();
    }
    visit(rows);
  });
}

// Writes what `reader` has as one shard of tables like `specs`.
std::vector<checkpoint::ShardInfo> Rewrite(const checkpoint::SnapshotReader& reader,
                                           const std::vector<table::TableSpec>& specs,
                                           const checkpoint::SaveFolder& folder) {
  std::vector<table::RowStream> streams;
  for (const table::TableSpec& spec : specs) {
    const table::RowStream saved = reader.Stream(streams.size());
    const auto scan = [saved, &spec](table::RowParts parts, table::RowVisitor visit) {
      ScanRounded(saved, spec, parts, visit);
    };
    streams.push_back({.spec = spec, .scan = scan, .scan_counts = saved.scan_counts});
  }
  return {checkpoint::WriteAsOneShard(folder, streams)};
}

}  // namespace

checkpoint::Manifest Compact(checkpoint::ModelDirectory& model) {
  if (model.is_kept_checkpoint())
    throw InputError("{}: only the latest checkpoint is compacted. Give the folder", model.path());
  model.ReadManifest();  // So that a wrong path makes no folder.
  model.LockForWriting();
  checkpoint::Manifest manifest = model.ReadManifest();
  if (std::ranges::none_of(manifest.snapshot.shards, &checkpoint::ShardInfo::is_delta))
    return manifest;
  const checkpoint::Snapshot whole{
      manifest.snapshot.step,
      Rewrite(checkpoint::SnapshotReader(model.files(), model.Tables(manifest)), manifest.tables,
              model)};
  if (whole.Digest() != manifest.snapshot.Digest()) {
    model.files().Remove(io::JoinPath(model.path(), whole.shards[0].file));
    throw InputError("{}: the model is damaged: its deltas do not add up to its digest",
                     model.path());
  }
  manifest.snapshot = whole;
  model.CommitCompacted(manifest);
  return manifest;
}

checkpoint::Manifest ExportForServing(const checkpoint::ModelDirectory& model,
                                      const std::string& out) {
  std::optional<checkpoint::SnapshotReader> reader;
  checkpoint::Manifest manifest = model.Open(
      [&](const checkpoint::Manifest& m) { reader.emplace(model.files(), model.Tables(m)); });
  if (!manifest.is_of_clicks()) {
    throw InputError("{}: --to serving is for click models, and this is a {}", model.path(),
                     manifest.graph ? "graph model" : "recommender");
  }
  checkpoint::ModelDirectory target(model.files(), out);
  if (out.empty() || out == "-" || target.is_kept_checkpoint())
    throw InputError("--to serving needs a folder in --out");
  target.RequireWritable();
  if (target.HasModel() && !target.ReadManifest().is_for_serving)
    throw InputError("{}: there is a model here that was not exported. Choose another folder", out);
  if (target.HasModel() && !manifest.is_usable()) {
    throw InputError("{}: an unfinished model does not replace the one here. Choose another folder",
                     out);
  }
  target.LockForWriting();

  manifest.tables = table::WithoutState(manifest.tables);
  // Counts stay as they are, since they range too widely for fewer bits.
  for (table::TableSpec& spec :
       std::span(manifest.tables).first(manifest.architecture.table_dims.size())) {
    // A row of one or two weights is no larger in 16 bits, which need no scale.
    spec.storage.type = spec.width > 2 ? kernels::RowType::kInt8 : kernels::RowType::kFp16;
  }
  manifest.snapshot.shards = Rewrite(reader.value(), manifest.tables, target);
  manifest.best = manifest.start = std::nullopt;
  manifest.is_for_serving = true;
  manifest.run = {.number = target.NewRunNumber(), .from_pipe = manifest.run.from_pipe};
  manifest.keep_checkpoints = 1;
  target.Commit(manifest);
  return manifest;
}

}  // namespace rowmill::exports
