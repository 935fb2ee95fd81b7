#include "cluster/rpc/caller.h"

#include <algorithm>
#include <exception>
#include <memory>

namespace rowmill::cluster {
namespace {

// Sends one request until it is answered. It is shared with its callbacks, which may outlive the
// call.
class RetriedRequest : public std::enable_shared_from_this<RetriedRequest> {
 public:
  RetriedRequest(const CallContext& context, ServerRequest request)
      : transport_(context.transport),
        config_(context.config),
        stats_(context.stats),
        is_client_(context.coordinator == nullptr),
        request_(std::move(request)) {}

  void Start() {
    started_at_ = heard_at_ = transport_.Now();
    if (!request_.message.pieces.empty()) return Send();
    reply.emplace(Message());
  }

  std::optional<Reader> reply;
  std::exception_ptr failure;
  bool abandoned = false;

 private:
  std::string address() const {
    return config_.address_of(request_.server.index +
                              (request_.server.role == Role::kGraphServer ? config_.servers : 0));
  }
  void SendAfter(double seconds) {
    transport_.After(seconds, [self = shared_from_this()] { self->Send(); });
  }

  void Send() {
    if (abandoned) return;
    sent_at_ = transport_.Now();
    const std::string to = address();
    if (to.empty()) return Retry("it has no address");
    stats_.bytes_sent += request_.message.size();
    transport_.Call(
        to, request_.message, request_.seconds, [self = shared_from_this()](CallResult result) {
          result.reply ? self->OnReply(std::move(*result.reply)) : self->OnFailure(result);
        });
  }

  void OnFailure(const CallResult& result) {
    ++stats_.resent;
    // A task of a coordinated job learns of a wrong key from its heartbeats.
    if (!result.wrong_key || !is_client_ || !config_.addresses_are_fixed)
      return Retry(result.failure);
    failure = std::make_exception_ptr(
        InputError("{} at {} has another job key. Give its job.key as key_file, or set ROWMILL_KEY",
                   name_, address()));
  }

  void OnReply(Message message) try {
    stats_.bytes_received += message.size();
    heard_at_ = transport_.Now();
    Reader reader(std::move(message));
    if (CheckReply(reader, name_) == Status::kOk) {
      reply = std::move(reader);
    } else if (request_.poll) {
      request_.message = *request_.poll;
      Send();
    } else {
      SendAfter(config_.timeouts.retry(heard_at_ - started_at_));
    }
  } catch (const Error&) {
    failure = std::current_exception();
  }

  void Retry(const std::string& cause) {
    heard_at_ += config_.timeouts.asleep(transport_.Now() - sent_at_, request_.seconds);
    // This waits longer than the coordinator does, whose message is clearer if the server is gone.
    const double silence = transport_.Now() - heard_at_;
    if (silence > config_.timeouts.timeout + request_.seconds) {
      failure = std::make_exception_ptr(Error("cannot reach {} at {}: no word for {:.0f} s ({})",
                                              name_, address(), silence, cause));
      return;
    }
    SendAfter(config_.timeouts.retry(silence));
  }

  Transport& transport_;
  const TaskConfig& config_;
  TaskStats& stats_;
  bool is_client_;
  ServerRequest request_;
  std::string name_ = request_.server.ToString();
  double started_at_ = 0;
  double sent_at_ = 0;
  double heard_at_ = 0;
};

}  // namespace

std::vector<Reader> CallUntilAnswered(const CallContext& context,
                                      std::vector<ServerRequest> requests, bool counts_as_waiting) {
  std::vector<std::shared_ptr<RetriedRequest>> calls;
  calls.reserve(requests.size());
  const bool overlaps =
      context.pool != nullptr && std::ranges::any_of(requests, &ServerRequest::is_step);
  for (ServerRequest& request : requests)
    calls.push_back(std::make_shared<RetriedRequest>(context, std::move(request)));
  std::exception_ptr failure;
  bool has_started = false;
  const auto start = [&] {
    if (std::exchange(has_started, true)) return;
    for (const auto& call : calls) call->Start();
  };
  const auto abandon = [&] {
    for (const auto& call : calls) call->abandoned = true;
  };
  const auto done = [&] {
    if (std::ranges::all_of(calls, [](const auto& call) { return call->reply.has_value(); }))
      return true;
    if (context.coordinator != nullptr && !context.coordinator->in_session())
      failure = std::make_exception_ptr(SessionOver());
    for (const auto& call : calls) {
      if (!failure) failure = call->failure;
    }
    if (failure) abandon();
    return failure != nullptr;
  };
  Transport& transport = context.transport;
  if (overlaps) {
    transport.RunNow(start);
    context.pool->RunQueuedJob();
  }
  const double started_at = transport.Now();
  try {
    context.keep_waiting ? transport.AwaitInSlices(start, done, context.keep_waiting)
                         : transport.Await(start, done);
  } catch (const std::exception&) {
    transport.RunNow(abandon);
    throw;
  }
  if (counts_as_waiting) context.stats.waiting_seconds += transport.Now() - started_at;
  if (failure) std::rethrow_exception(failure);

  std::vector<Reader> replies;
  replies.reserve(calls.size());
  for (const auto& call : calls) replies.push_back(std::move(call->reply).value());
  return replies;
}

void Caller::Join(const std::string& name, double timeout) {
  const TaskConfig& config = context_.config;
  std::vector<Message> bodies;
  for (uint32_t server = 0; server < config.servers; ++server) {
    bodies.push_back(ToMessage(JoinRequest{.job = name,
                                           .workers = session_.workers,
                                           .timeout = timeout,
                                           .buckets = BucketsOf(server, config.servers),
                                           .staleness = config.staleness,
                                           .isa = session_.isa}));
  }
  Call(CallOp::kJoin, bodies);
}

std::vector<std::string> Caller::Gather(const GatherRequest& request, uint32_t servers) {
  const uint32_t workers = session_.workers;
  std::vector<Message> bodies(servers,
                              ToMessage(GatherRequest{.can_catch_up = request.can_catch_up}));
  bodies[0] = ToMessage(request);  // One server is enough to pass the parts on.
  auto parts = Decode<std::vector<std::string>>(
      Call(CallOp::kGather, bodies, request.part.size() * workers)[0]);
  if (parts.size() != workers) throw BadMessage("a gather has the wrong number of parts");
  return parts;
}

std::vector<Reader> Caller::Call(CallOp op, const std::vector<Message>& bodies,
                                 size_t reply_bytes) {
  const TaskConfig& config = context_.config;
  ++sequence_;
  ++context_.stats.calls;
  std::vector<ServerRequest> requests;
  for (uint32_t server = 0; server < bodies.size(); ++server) {
    const Ticket ticket{.session = session_.number,
                        .server_incarnation = session_.server_incarnations.at(server),
                        .rank = session_.rank,
                        .epoch = session_.epoch,
                        .sequence = sequence_};
    requests.push_back({.server = {Role::kServer, server},
                        .message = MakeRequest(Op::kCall, ToMessage(ticket, op, bodies[server])),
                        .seconds = config.timeouts.call(bodies[server].size() + reply_bytes),
                        .is_step = op == CallOp::kStep || op == CallOp::kCommit,
                        .poll = MakeRequest(Op::kCall, ToMessage(ticket, CallOp::kPoll))});
  }
  return CallUntilAnswered(context_, std::move(requests));
}

}  // namespace rowmill::cluster
