#include "models/graph/graph_source.h"

#include <algorithm>

namespace rowmill::models {

GraphSource::GraphSource(const GraphModel& model, const graph::Graph& graph, ThreadPool& pool)
    : model_(model), graph_(graph), pool_(graph.is_remote() ? waiting_pool_.emplace(2) : pool) {
  const int jobs = std::max(pool_.size() * 3 / 4, 1);
  for (int i = 0; i < jobs; ++i) makers_.emplace_back(model, graph);
  batches_.resize(makers_.size() + 2);
}

void GraphSource::MakePass(const data::PassOptions& pass, FunctionRef<void(data::Source&)> use) {
  pass_ = pass;
  examples_.emplace(graph_, ExamplesOf(model_, pass.portion));
  next_ = pass.first_batch;
  try {
    for (size_t i = 0; i < makers_.size(); ++i) StartNext();
    use(*this);
  } catch (...) {
    jobs_.clear();
    throw;
  }
  jobs_.clear();
}

void GraphSource::StartNext() {
  const uint64_t step = next_ + jobs_.size();
  if (step * pass_.batch >= examples_.value().size()) return;
  jobs_.push_back(pool_.Start("sample batch", [this, step] {
    makers_[step % makers_.size()].MakeStep(pass_, examples_.value(), step,
                                            batches_[step % batches_.size()]);
  }));
}

const nn::GraphBatch* GraphSource::Next() {
  if (jobs_.empty()) return nullptr;
  graph_.AwaitThread([&] { jobs_.front().Wait(); });
  jobs_.pop_front();
  const nn::GraphBatch& batch = batches_[next_++ % batches_.size()];
  StartNext();
  return &batch;
}

}  // namespace rowmill::models
