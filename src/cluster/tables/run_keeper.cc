#include "cluster/tables/run_keeper.h"

namespace rowmill::cluster {

Message RunKeeper::Execute(Reader& request, const std::shared_ptr<StepService>& session) {
  switch (request.Get<HandoverOp>()) {
    case HandoverOp::kPost:
      record_ = {.note = request.GetString()};
      server_incarnations_ = Decode<std::vector<uint64_t>>(request);
      return {};
    case HandoverOp::kInspect:
      return ToMessage(steps_ == nullptr ? uint64_t{0} : steps_->step());
    case HandoverOp::kTakeOver:
      return TakeOver(request.Get<uint64_t>(), session);
    default:
      throw BadMessage("no such operation");
  }
}

Message RunKeeper::TakeOver(uint64_t step, const std::shared_ptr<StepService>& session) {
  uint64_t reached = 0;
  if (steps_ != nullptr) {
    // If another server is a step ahead, the last session's workers have staged that step here.
    if (steps_->step() + 1 == step) steps_->CommitAll();
    reached = steps_->step();
    steps_->on_step = nullptr;
  }
  steps_ = session;
  steps_->StartAt(reached);
  steps_->on_step = [this](const store::StepStats& stats) {
    record_.status = tables_.Status();
    if (!record_.note.empty()) record_.steps.push_back(stats);
  };
  return ToMessage(reached, record_, server_incarnations_);
}

}  // namespace rowmill::cluster
