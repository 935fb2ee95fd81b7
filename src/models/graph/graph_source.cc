#include "models/graph/graph_source.h"

namespace rowmill {

GraphSource::GraphSource(BatchMaker& maker, const GlobalSampler& examples, const PassOptions& pass,
                         ThreadPool& pool)
    : maker_(maker), examples_(examples), pass_(pass), pool_(pool), next_(pass.first_batch) {
  StartNext();
}

void GraphSource::StartNext() {
  job_ = {};
  if (next_ * pass_.batch >= examples_.size()) return;
  job_ = pool_.Start([this, step = next_] {
    maker_.MakeStep(pass_, examples_, step, batches_[step % batches_.size()]);
  });
}

const GraphBatch* GraphSource::Next() {
  if (!job_) return nullptr;
  maker_.graph().AwaitThread([&] { job_.Wait(); });
  const GraphBatch& batch = batches_[next_++ % batches_.size()];
  StartNext();
  return &batch;
}

}  // namespace rowmill
