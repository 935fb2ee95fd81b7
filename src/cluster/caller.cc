#include "cluster/caller.h"

#include <algorithm>
#include <exception>
#include <optional>
#include <utility>

namespace rowmill {

// Shared with its callbacks, which may outlive the Caller.
class Caller::Request : public std::enable_shared_from_this<Request> {
 public:
  Request(const Caller& caller, uint32_t server, Op op, const Message& body, size_t reply_bytes)
      : node_(caller.node_),
        config_(caller.config_),
        stats_(caller.stats_),
        is_client_(caller.member_ == nullptr),
        server_(server),
        name_(TaskName{Role::kServer, server}.ToString()),
        call_seconds_(config_.patience.call(body.size() + reply_bytes)) {
    const Session& session = caller.session_;
    const Message ticket = ToMessage(Ticket{session.number, session.server_incarnations.at(server),
                                            config_.name.index, session.term, caller.sequence_});
    poll_ = MakeRequest(is_client_ ? Op::kClientPoll : Op::kPoll, ticket);
    message_ = MakeRequest(op, ticket);
    message_.Append(body);
  }

  void Start() {
    heard_at_ = node_.Now();
    Send();
  }

  std::optional<Reader> reply;
  std::exception_ptr failure;
  bool abandoned = false;

 private:
  void Send() {
    if (abandoned) return;
    sent_at_ = node_.Now();
    const std::string address = config_.address_of(server_);
    if (address.empty()) return Retry("it has no address");
    stats_.bytes_sent += message_.size();
    node_.Call(address, message_, call_seconds_, [self = shared_from_this()](CallResult result) {
      result.reply ? self->OnReply(std::move(*result.reply)) : self->OnFailure(result);
    });
  }

  void OnFailure(const CallResult& result) {
    // A member learns of a wrong key from its beats.
    if (!result.wrong_key || !is_client_ || !config_.addresses_are_fixed)
      return Retry(result.failure);
    failure = std::make_exception_ptr(
        InputError("{} at {} has another job key. Give its job.key as key_file, or set ROWMILL_KEY",
                   name_, config_.address_of(server_)));
  }

  void OnReply(Message message) try {
    stats_.bytes_received += message.size();
    heard_at_ = node_.Now();
    Reader reader(std::move(message));
    if (CheckReply(reader, name_) == Status::kOk) {
      reply = std::move(reader);
    } else {
      message_ = poll_;  // The server has the request.
      Send();
    }
  } catch (const Error&) {
    failure = std::current_exception();
  }

  void Retry(const std::string& cause) {
    heard_at_ += config_.patience.asleep(node_.Now() - sent_at_, call_seconds_);
    // Longer than the coordinator waits, since its account is the better one if the server is gone.
    const double silence = node_.Now() - heard_at_;
    if (silence > config_.patience.timeout + call_seconds_) {
      failure = std::make_exception_ptr(Error("cannot reach {} at {}: no word for {:.0f} s ({})",
                                              name_, config_.address_of(server_), silence, cause));
      return;
    }
    node_.After(config_.patience.retry(silence), [self = shared_from_this()] { self->Send(); });
  }

  Node& node_;
  const TaskConfig& config_;
  TaskStats& stats_;
  bool is_client_;
  uint32_t server_;
  std::string name_;
  double call_seconds_;
  Message message_;
  Message poll_;
  double sent_at_ = 0;
  double heard_at_ = 0;
};

std::vector<Reader> Caller::Call(Op op, const std::vector<Message>& bodies, size_t reply_bytes) {
  ++sequence_;
  std::vector<std::shared_ptr<Request>> requests;
  for (uint32_t server = 0; server < bodies.size(); ++server) {
    requests.push_back(std::make_shared<Request>(*this, server, op, bodies[server], reply_bytes));
  }
  std::exception_ptr failure;
  const auto start = [&] {
    for (const auto& request : requests) request->Start();
  };
  const auto done = [&] {
    if (std::ranges::all_of(requests,
                            [](const auto& request) { return request->reply.has_value(); }))
      return true;
    if (member_ != nullptr && !member_->in_session())
      failure = std::make_exception_ptr(SessionOver());
    for (const auto& request : requests) {
      if (!failure) failure = request->failure;
    }
    for (const auto& request : requests) request->abandoned = failure != nullptr;
    return failure != nullptr;
  };
  const double started_at = node_.Now();
  try {
    keep_waiting_ ? AwaitInSlices(node_, start, done, keep_waiting_) : node_.Await(start, done);
  } catch (const std::exception&) {
    node_.RunNow([&] {
      for (const auto& request : requests) request->abandoned = true;
    });
    throw;
  }
  stats_.waiting_seconds += node_.Now() - started_at;
  if (failure) std::rethrow_exception(failure);

  std::vector<Reader> replies;
  replies.reserve(requests.size());
  for (const auto& request : requests) replies.push_back(std::move(request->reply).value());
  return replies;
}

void AwaitInSlices(Node& node, FunctionRef<void()> start, FunctionRef<bool()> done,
                   FunctionRef<void()> keep_waiting) {
  bool is_done = false;
  const auto await_slice = [&](FunctionRef<void()> first) {
    const double end = node.Now() + kSliceSeconds / 2;
    node.Await(first, [&] { return (is_done = done()) || node.Now() > end; });
  };
  for (await_slice(start); !is_done; await_slice([] {})) keep_waiting();
}

}  // namespace rowmill
