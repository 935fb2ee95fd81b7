#include "models/graph/graph_source.h"

#include "models/batches_ahead.h"

namespace rowmill::models {

GraphSource::GraphSource(const GraphModel& model, const graph::Graph& graph, ThreadPool& pool)
    : model_(model),
      graph_(graph),
      pool_(graph.is_remote() ? waiting_pool_.emplace(2) : pool),
      batches_(BatchesAhead::BatchesFor(pool_)) {
  for (size_t i = 0; i < BatchesAhead::JobsFor(pool_); ++i) makers_.emplace_back(model, graph);
}

void GraphSource::MakePass(const data::PassOptions& pass, FunctionRef<void(data::Source&)> use) {
  const graph::GlobalSampler examples(graph_, ExamplesOf(model_, pass.portion));
  const auto make = [&](uint64_t step) -> const data::Batch& {
    nn::GraphBatch& batch = batches_[step % batches_.size()];
    makers_[step % makers_.size()].MakeStep(pass, examples, step, batch);
    return batch;
  };
  BatchesAhead source(pool_, pass, examples.size(), make,
                      [&](FunctionRef<void()> wait) { graph_.AwaitThread(wait); });
  use(source);
}

}  // namespace rowmill::models
