#include "serve/item_index.h"

#include <hnswlib/hnswlib.h>

#include <algorithm>

#include "nn/dense_math.h"

namespace rowmill::serve {
namespace {

// hnswlib's M, efConstruction and ef. docs/recommending.md has what they give.
constexpr size_t kLinks = 16;
constexpr size_t kBreadthOfBuilding = 64;
constexpr size_t kBreadthOfSearch = 128;

class DotSpace final : public hnswlib::SpaceInterface<float> {
 public:
  explicit DotSpace(size_t width) : width_(width) {}

  size_t get_data_size() override { return width_ * sizeof(float); }
  void* get_dist_func_param() override { return &width_; }
  hnswlib::DISTFUNC<float> get_dist_func() override {
    return [](const void* a, const void* b, const void* width) {
      return -nn::Dot(static_cast<const float*>(a), static_cast<const float*>(b),
                      *static_cast<const size_t*>(width));
    };
  }

 private:
  size_t width_;
};

}  // namespace

struct ItemIndex::Graph {
  explicit Graph(ConstMatrix items)
      : space(items.cols), index(&space, items.rows, kLinks, kBreadthOfBuilding) {
    index.setEf(kBreadthOfSearch);
  }

  DotSpace space;
  hnswlib::HierarchicalNSW<float> index;
};

ItemIndex::ItemIndex(ConstMatrix items, int threads, const std::stop_token& stop)
    : graph_(std::make_unique<Graph>(items)) {
  graph_->index.addPoint(items[0], 0);
  ThreadPool(threads).ForEachRange(
      "index items", items.rows - 1, 1024, [&](size_t first, size_t count) {
        for (size_t item = 1 + first; item <= first + count && !stop.stop_requested(); ++item)
          graph_->index.addPoint(items[item], item);
      });
}

ItemIndex::~ItemIndex() = default;

eval::TopList ItemIndex::Find(const float* query, size_t count) const {
  eval::TopList list;
  for (auto found = graph_->index.searchKnn(query, count); !found.empty(); found.pop())
    list.push_back(
        {.item = static_cast<uint32_t>(found.top().second), .score = -found.top().first});
  std::sort(list.begin(), list.end());
  return list;
}

}  // namespace rowmill::serve
