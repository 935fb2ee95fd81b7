#include "train/graph/save_embeddings.h"

#include <nlohmann/json.hpp>

#include <algorithm>
#include <deque>
#include <vector>

#include "base/math.h"
#include "base/text.h"
#include "checkpoint/shard_writer.h"
#include "graph/sample/global_sampler.h"
#include "kernels/elementwise.h"

namespace rowmill::train {
namespace {

// A worker holds about this much of the embeddings before it writes them, in files of that size.
constexpr uint64_t kRunBytes = 256 << 20;
constexpr uint64_t kFileBytes = 16 << 20;

// Some nodes that follow each other, with their embeddings.
struct EmbeddedNodes {
  table::KeyList list;
  graph::NodeData data;  // Has the names.
  MatrixBuffer vectors;
};

std::deque<EmbeddedNodes> Embed(eval::GraphScorer& scorer, const graph::GlobalSampler& all,
                                table::BucketRange buckets) {
  std::deque<EmbeddedNodes> pieces;
  for (uint64_t rank = all.StartOf(buckets.begin), end = all.StartOf(buckets.end); rank < end;) {
    auto& [list, data, vectors] = pieces.emplace_back();
    list.keys = all.Nodes(rank, std::min<uint64_t>(scorer.chunk(), end - rank));
    rank += list.keys.size();
    scorer.graph().LookUp({.names = true}, list.keys, data);
    list.names.resize(list.keys.size());
    for (size_t i = 0; i < list.names.size(); ++i) list.names[i] = data.names.BytesOf(i);
    const ConstMatrix found = scorer.Embeddings(list.keys);
    vectors.Resize(found.rows, found.cols);
    kernels::Copy(found, vectors.view());
  }
  return pieces;
}

}  // namespace

// The workers take turns at runs of files, and a worker's threads write those of a run at once.
checkpoint::Snapshot SaveAllEmbeddings(eval::GraphScorer& scorer,
                                       const checkpoint::ModelDirectory& out) {
  store::Worker& worker = scorer.worker();
  const uint64_t generation = checkpoint::FromHex(
      worker.AllGather(checkpoint::ToHex(worker.is_chief() ? out.NewGeneration() : 0))[0]);
  const graph::GlobalSampler all(scorer.graph(), {});
  const uint64_t bytes = all.size() * scorer.model().EmbeddingWidth() * sizeof(float);
  const uint64_t files = std::clamp<uint64_t>(
      DivideUp(bytes, kFileBytes), std::min(worker.size(), table::kBuckets), table::kBuckets);
  const auto buckets_of = [&](uint64_t file) {
    return table::BucketRange{static_cast<uint32_t>(file * table::kBuckets / files),
                              static_cast<uint32_t>((file + 1) * table::kBuckets / files)};
  };
  const auto write = [&](uint64_t first, size_t count) {
    std::vector<std::deque<EmbeddedNodes>> contents(count);
    for (size_t i = 0; i < count; ++i) contents[i] = Embed(scorer, all, buckets_of(first + i));
    checkpoint::Snapshot written{.shards = std::vector<checkpoint::ShardInfo>(count)};
    scorer.pool().ForEach("write file", count, [&](size_t i) {
      const auto scan = [&](table::RowParts /*parts*/, table::RowVisitor visit) {
        for (const auto& [list, data, vectors] : contents[i])
          visit({.count = list.keys.size(), .list = list, .weights = vectors.view()});
      };
      const table::RowStream rows{.spec = scorer.model().EmbeddingTable(), .scan = scan};
      written.shards[i] = checkpoint::WriteShard(
          out.files(), out.path(),
          checkpoint::ShardFileName(generation, static_cast<uint32_t>(first + i)), {&rows, 1},
          buckets_of(first + i));
    });
    return Dump(written.ToJson());
  };
  const uint64_t run = std::clamp<uint64_t>(kRunBytes / (bytes / files + 1), 1,
                                            files / std::min<uint64_t>(worker.size(), files));
  Json snapshot = checkpoint::Snapshot().ToJson();
  eval::ShareOut(worker, files, run, write, [&](std::string_view text) {
    const Json written = ParseShallow(std::string(text));
    for (const Json& shard : written.at("shards")) snapshot["shards"].push_back(shard);
  });
  return checkpoint::Snapshot::FromJson(snapshot, 1);
}

}  // namespace rowmill::train
