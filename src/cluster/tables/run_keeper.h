// A server's side of store::Handover. It outlives the sessions, as the tables do.

#pragma once

#include <cstdint>
#include <memory>
#include <vector>

#include "cluster/tables/step_service.h"
#include "store/handover.h"

namespace rowmill::cluster {

enum class HandoverOp : uint8_t {
  kPost,     // To server 0: a note, and the incarnations of the servers whose tables it is about.
  kInspect,  // Gives the last step that the server has taken.
  kTakeOver  // With the last step that any has taken. Gives the record, and those incarnations.
};

// For offloaded work.
class RunKeeper {
 public:
  explicit RunKeeper(store::LocalTableStore& tables) : tables_(tables) {}

  // Carries out a HandoverOp of the session whose steps `session` takes, and returns the reply.
  Message Execute(Reader& request, const std::shared_ptr<StepService>& session);

 private:
  Message TakeOver(uint64_t step, const std::shared_ptr<StepService>& session);

  store::LocalTableStore& tables_;
  std::shared_ptr<StepService> steps_;  // Of the last session that took over.
  store::RunRecord record_;
  std::vector<uint64_t> server_incarnations_;  // As they were posted with the record's note.
};

}  // namespace rowmill::cluster
