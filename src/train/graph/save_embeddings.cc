#include "train/graph/save_embeddings.h"

#include <nlohmann/json.hpp>

#include <algorithm>
#include <deque>
#include <iterator>
#include <vector>

#include "base/math.h"
#include "base/text.h"
#include "checkpoint/shard_writer.h"
#include "graph/sample/global_sampler.h"
#include "store/from_chief.h"

namespace rowmill::train {
namespace {

// Workers take turns at runs of files.
constexpr uint64_t kRunBytes = 256 << 20;
constexpr uint64_t kFileBytes = 16 << 20;

// The nodes of one file, with their embeddings.
class EmbeddedNodes {
 public:
  // Replaces those of the file before, whose memory it uses again.
  void Embed(eval::GraphScorer& scorer, const graph::GlobalSampler& all,
             table::BucketRange buckets) {
    const uint64_t start = all.StartOf(buckets.begin);
    const uint64_t size = all.StartOf(buckets.end) - start;
    pieces_.clear();
    vectors_.Resize(size, scorer.model().EmbeddingWidth());
    const Matrix whole = vectors_.view();
    Populate({{reinterpret_cast<char*>(whole.data), size * whole.stride * sizeof(float)}},
             scorer.pool());
    for (uint64_t first = 0; first < size; first += scorer.chunk()) {
      auto& [list, data, vectors] = pieces_.emplace_back();
      list.keys = all.Nodes(start + first, std::min<uint64_t>(scorer.chunk(), size - first));
      scorer.graph().LookUp({.names = true}, list.keys, data);
      list.names.resize(list.keys.size());
      for (size_t i = 0; i < list.names.size(); ++i) list.names[i] = data.names.BytesOf(i);
      vectors = whole.Rows(first, list.keys.size());
      scorer.Embed(list.keys, vectors);
    }
  }

  void Scan(table::RowVisitor visit) const {
    for (const auto& [list, data, vectors] : pieces_)
      visit({.count = list.keys.size(), .list = list, .weights = vectors});
  }

 private:
  struct Piece {
    table::KeyList list;
    graph::NodeData data;  // Has the names.
    Matrix vectors;
  };

  std::deque<Piece> pieces_;
  MatrixBuffer vectors_;
};

}  // namespace

// A worker holds the embeddings of one file for each of its threads, which write them at once.
checkpoint::Snapshot SaveAllEmbeddings(eval::GraphScorer& scorer,
                                       const checkpoint::ModelDirectory& out) {
  store::Worker& worker = scorer.worker();
  const uint64_t generation = store::FromChief(worker, [&] { return out.NewGeneration(); });
  const graph::GlobalSampler all(scorer.graph(), {});
  const uint64_t bytes = all.size() * scorer.model().EmbeddingWidth() * sizeof(float);
  const uint64_t files = std::clamp<uint64_t>(
      DivideUp(bytes, kFileBytes), std::min(worker.size(), table::kBuckets), table::kBuckets);
  const auto buckets_of = [&](uint64_t file) {
    return table::BucketRange{static_cast<uint32_t>(file * table::kBuckets / files),
                              static_cast<uint32_t>((file + 1) * table::kBuckets / files)};
  };
  const uint64_t run = std::clamp<uint64_t>(kRunBytes / (bytes / files + 1), 1,
                                            files / std::min<uint64_t>(worker.size(), files));
  const auto write_file = [&](uint64_t file, const EmbeddedNodes& nodes) {
    const auto scan = [&](table::RowParts /*parts*/, table::RowVisitor visit) {
      nodes.Scan(visit);
    };
    const table::RowStream rows{.spec = scorer.model().EmbeddingTable(), .scan = scan};
    return checkpoint::WriteShard(
        out.files(), out.path(), checkpoint::ShardFileName(generation, static_cast<uint32_t>(file)),
        {&rows, 1}, buckets_of(file));
  };
  std::vector<EmbeddedNodes> held(static_cast<size_t>(scorer.pool().size()));
  const auto write = [&](uint64_t first, size_t count) {
    checkpoint::Snapshot written{.shards = std::vector<checkpoint::ShardInfo>(count)};
    for (size_t done = 0; done < count; done += held.size()) {
      const size_t some = std::min(held.size(), count - done);
      for (size_t i = 0; i < some; ++i) held[i].Embed(scorer, all, buckets_of(first + done + i));
      scorer.pool().ForEach("write file", some, [&](size_t i) {
        written.shards[done + i] = write_file(first + done + i, held[i]);
      });
    }
    return Dump(written.ToJson());
  };
  checkpoint::Snapshot snapshot;
  eval::ShareOut(worker, files, run, write, [&](std::string_view text) {
    const auto written = checkpoint::Snapshot::FromJson(ParseShallow(std::string(text)), 1);
    std::ranges::copy(written.shards, std::back_inserter(snapshot.shards));
  });
  return snapshot;
}

}  // namespace rowmill::train
