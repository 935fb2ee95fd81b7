#include "graph/generate_graph.h"

#include <fmt/compile.h>

#include <algorithm>
#include <iterator>
#include <vector>

#include "base/os/interrupt.h"
#include "graph/sample/global_sampler.h"
#include "io/file_system.h"
#include "io/generated_files.h"
#include "io/output_file.h"

namespace rowmill::graph {
namespace {

constexpr double kWithinClass = 0.8;
constexpr double kCentreSpread = 0.35;

}  // namespace

// Nodes are made by falling degree. Rank r is of class r % classes, and its id is shuffled.
void GenerateGraph(const GraphRecipe& recipe, const std::string& folder) {
  const io::GeneratedFiles files(folder, {"edges.tsv", "nodes.tsv"});
  io::SystemFiles().MakeFolders(folder);
  const Permutation id_of(recipe.nodes, Random(recipe.seed, Purpose::kGenerate, 0));
  Random random(recipe.seed, Purpose::kGenerate, 1);
  // The cube of a uniform number has the density r^(-2/3). The shift keeps the hubs from taking
  // all.
  const auto draw_rank = [&] {
    constexpr double kShift = 0.02;
    const double u = kShift + (1 - kShift) * random.Uniform();
    constexpr double kLeast = kShift * kShift * kShift;
    const double share = (u * u * u - kLeast) / (1 - kLeast);
    return std::min(static_cast<uint64_t>(share * static_cast<double>(recipe.nodes)),
                    recipe.nodes - 1);
  };
  std::string line;
  const auto write = [&](io::OutputFile& file) {
    ThrowIfInterrupted();
    file.Write(line += '\n');
    line.clear();
  };

  io::OutputFile edges(io::JoinPath(folder, "edges.tsv"));
  edges.Write("source\ttarget\n");
  for (uint64_t written = 0; written < recipe.edges;) {
    const uint64_t source = draw_rank();
    uint64_t target = draw_rank();
    const uint64_t kin = target - target % recipe.classes + source % recipe.classes;
    if (random.Uniform() < kWithinClass && kin < recipe.nodes) target = kin;
    if (source == target) continue;
    fmt::format_to(std::back_inserter(line), FMT_COMPILE("{}\t{}"), id_of(source), id_of(target));
    write(edges);
    ++written;
  }

  io::OutputFile nodes(io::JoinPath(folder, "nodes.tsv"));
  line = "id\tlabel\tsplit";
  for (uint32_t i = 0; i < recipe.features; ++i) line += fmt::format("\tx{}", i + 1);
  write(nodes);
  std::vector<double> centres(size_t{recipe.classes} * recipe.features);
  for (double& centre : centres) centre = kCentreSpread * random.Normal();
  for (uint64_t rank = 0; rank < recipe.nodes; ++rank) {
    const uint64_t label = rank % recipe.classes;
    const uint64_t tenth = random.Below(10);
    fmt::format_to(std::back_inserter(line), FMT_COMPILE("{}\t{}\t{}"), id_of(rank), label,
                   tenth < 8    ? "train"
                   : tenth == 8 ? "val"
                                : "test");
    for (uint32_t i = 0; i < recipe.features; ++i) {
      const auto hundredths =
          static_cast<int>(100 * (centres[label * recipe.features + i] + random.Normal()));
      fmt::format_to(std::back_inserter(line), FMT_COMPILE("\t{}{}.{:02}"),
                     hundredths < 0 ? "-" : "", std::abs(hundredths) / 100,
                     std::abs(hundredths) % 100);
    }
    write(nodes);
  }
  nodes.Finish();
  edges.Finish();
  files.Record();
}

}  // namespace rowmill::graph
