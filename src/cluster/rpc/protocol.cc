#include "cluster/rpc/protocol.h"

#include <new>

#include "base/text.h"

namespace rowmill::cluster {

Outcome Outcome::Of(const std::exception& error) {
  if (dynamic_cast<const std::bad_alloc*>(&error) != nullptr) return {kFailed, "out of memory"};
  if (dynamic_cast<const Interrupted*>(&error) != nullptr) return {kDisrupted, error.what()};
  return {dynamic_cast<const InputError*>(&error) != nullptr ? kBadInput : kFailed, error.what()};
}

Message ErrorReply() try { throw; } catch (const SessionOver&) {
  return MakeReply(Status::kSessionOver);
} catch (const std::exception& error) {
  const Outcome failure = Outcome::Of(error);
  return ToMessage(failure.kind == Outcome::kBadInput ? Status::kInputError : Status::kError,
                   failure.message);
}

Status CheckReply(Reader& reply, const std::string& server) {
  constexpr size_t kLongest = 2000;
  const auto status = reply.Get<Status>();
  if (status == Status::kOk || status == Status::kPending) return status;
  if (status == Status::kSessionOver) throw SessionOver();
  const std::string text = Printable(reply.GetString(), kLongest);
  if (status == Status::kInputError) throw InputError("{}: {}", server, text);
  throw Error("{}: {}", server, text);
}

}  // namespace rowmill::cluster
