#include "graph/storage/even_choice.h"

#include <algorithm>
#include <array>

#include "base/random.h"
#include "kernels/sparse/rows.h"
#include "kernels/subsets.h"

namespace rowmill::graph {
namespace {

constexpr size_t kRowsAhead = 64;
// An edge is fetched this many nodes before it is read.
constexpr size_t kNodesAhead = 32;

// A few nodes that choose together, with no branch that depends on a degree.
class Block {
 public:
  static constexpr size_t kNodes = std::tuple_size_v<kernels::SubsetNumbers>;

  explicit Block(uint32_t count) : count_(count) {}

  // Returns how many edges the node will have.
  uint32_t Draw(size_t node, Adjacency::Range edges, uint64_t draw) {
    const auto taken = static_cast<uint32_t>(std::min(edges.size(), count_));
    const size_t spare = edges.size() - taken;
    begins_[node] = edges.begin;
    spare_[node] = static_cast<uint32_t>(spare);
    Random random(draw, Purpose::kNeighbours);
    for (size_t i = 0; i < count_; ++i)
      choices_[i][node] = static_cast<uint32_t>(random.Below(spare + i + 1));
    return taken;
  }

  void Resolve() { kernels::ResolveRepeats(spare_, {choices_.data(), count_}); }

  // Writes `count` places, of which only as many as Draw returned are the node's, and fetches them.
  template <class T>
  void Place(size_t node, const T* keys, uint64_t* places) const {
    const size_t begin = begins_[node];
    for (size_t i = 0, count = count_; i < count; ++i) {
      places[i] = begin + choices_[i][node];
      Prefetch(keys + places[i]);
    }
  }

 private:
  size_t count_;
  std::array<size_t, kNodes> begins_{};
  kernels::SubsetNumbers spare_{};
  std::array<kernels::SubsetNumbers, kMostEvenChoices> choices_{};
};

}  // namespace

void ChooseEvenly(const Adjacency& edges, uint32_t count, std::span<const uint32_t> rows,
                  std::span<const uint64_t> draws, Neighbours& result) {
  result.offsets.resize(rows.size() + 1);
  result.degrees.resize(rows.size());
  result.nodes.resize(rows.size() * count);
  uint32_t* const offsets = result.offsets.data();
  table::Key* const out = result.nodes.data();  // Each holds its edge's place until that is read.
  const auto prefetch_row = [&](size_t i) {
    if (i < rows.size() && rows[i] != kernels::kNoRow) Prefetch(edges.offsets.address(rows[i]));
  };
  for (size_t i = 0; i < kRowsAhead; ++i) prefetch_row(i);

  // One block draws while the one before it fetches, so that the core and the memory work at once.
  std::array blocks = {Block(count), Block(count)};
  offsets[0] = 0;
  edges.neighbours.With([&](const auto* keys) {
    size_t read = 0;
    const auto read_until = [&](size_t end) {
      for (; read < end; ++read) out[read] = keys[out[read]];
    };
    for (size_t first = 0; first < rows.size() + Block::kNodes; first += Block::kNodes) {
      Block& drawing = blocks[first / Block::kNodes % 2];
      const Block& drawn = blocks[1 - first / Block::kNodes % 2];
      for (size_t node = 0, i = first; node < Block::kNodes; ++node, ++i) {
        if (const size_t earlier = i - Block::kNodes; earlier < rows.size())
          drawn.Place(node, keys, out + offsets[earlier]);
        if (i >= rows.size()) continue;
        prefetch_row(i + kRowsAhead);
        const auto range = rows[i] == kernels::kNoRow ? Adjacency::Range() : edges.RangeOf(rows[i]);
        result.degrees[i] = static_cast<uint32_t>(range.size());
        offsets[i + 1] = offsets[i] + drawing.Draw(node, range, draws[i]);
      }
      drawing.Resolve();
      read_until(offsets[first - std::min(first, kNodesAhead)]);
    }
    read_until(offsets[rows.size()]);
  });
  result.nodes.resize(result.offsets.back());
}

}  // namespace rowmill::graph
