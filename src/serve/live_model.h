// Reloads the served model when its folder changes.
#pragma once

#include <atomic>
#include <cstdint>
#include <memory>
#include <mutex>
#include <shared_mutex>
#include <string>

#include "base/function_ref.h"
#include "checkpoint/model_directory.h"
#include "serve/served_graph.h"
#include "serve/served_model.h"
#include "serve/served_recommender.h"

namespace rowmill::serve {

// The newest checkpoint in a directory that could be loaded. A whole save is loaded beside the
// model in use, and deltas are applied to it. Either takes effect between requests.
class LiveModel {
 public:
  // Keeps the model as it is. A thread holds one at a time.
  struct Lease {
    std::shared_lock<std::shared_mutex> lock;
    // One of these is set.
    const ServedModel* clicks = nullptr;
    const ServedRecommender* recommender = nullptr;
    ServedGraph* graph = nullptr;
  };

  // What is being served.
  struct Checkpoint {
    uint64_t step = 0;
    std::string digest;
    uint64_t rows = 0;
  };

  // Loads the model on so many threads, or throws if there is none. `directory` must outlive this.
  LiveModel(const checkpoint::ModelDirectory& directory, int threads, GraphLoader load_graph = {});

  // Thread-safe, as are the counts.
  Lease Use() const;
  // Unlike Use, this does not wait for a change that is under way.
  Checkpoint checkpoint() const;
  uint64_t reloads() const { return reloads_; }
  uint64_t failed_reloads() const { return failed_reloads_; }

  // Loads the checkpoint if the manifest has changed. If that fails it warns, keeps the model that
  // it has, and tries again in a later call. One thread at a time.
  void Refresh();

 private:
  std::string ManifestText() const;
  void Load(const checkpoint::Manifest& manifest, int threads);
  // Calls `change` once the leases have ended, and holds back new ones meanwhile.
  void ChangeExclusively(FunctionRef<void()> change);

  const checkpoint::ModelDirectory& directory_;
  const int threads_;
  const GraphLoader load_graph_;
  std::string loaded_text_;
  std::string failed_text_;
  std::string last_fault_;
  double retry_at_ = 0;
  std::atomic<uint64_t> reloads_ = 0;
  std::atomic<uint64_t> failed_reloads_ = 0;

  // The shared mutex alone would let a stream of requests keep a change waiting for ever.
  mutable std::mutex turnstile_;
  mutable std::shared_mutex in_use_;
  // One of these is set.
  std::unique_ptr<ServedModel> model_;
  std::unique_ptr<ServedRecommender> recommender_;
  std::unique_ptr<ServedGraph> graph_;

  mutable std::mutex checkpoint_mutex_;
  Checkpoint checkpoint_;
};

}  // namespace rowmill::serve
