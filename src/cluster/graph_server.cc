#include "cluster/graph_server.h"

#include <unistd.h>

#include <algorithm>
#include <exception>
#include <optional>
#include <utility>

#include "base/clock.h"
#include "base/machine.h"
#include "cluster/graph_protocol.h"

namespace rowmill {
namespace {

constexpr uint32_t kGraphProtocol = kProtocol ^ 0x4700;

// Answers requests, off the thread that beats. For callbacks.
class GraphService {
 public:
  GraphService(Node& node, const TaskConfig& config, TaskStats& stats)
      : node_(node), config_(config), stats_(stats) {}

  void Serve(std::unique_ptr<Graph> graph) {
    graph_ = std::move(graph);
    stats_.rows = graph_->summary().nodes();
    stats_.serving_seconds = Now() - started_at_;
  }

  void Handle(Message request, const Node::Respond& respond) {
    stats_.bytes_received += request.size();
    if (graph_ == nullptr) return respond(MakeReply(Status::kPending));
    const auto reply = std::make_shared<Message>();
    const auto work = [this, reply, request = std::move(request)] {
      const double start = Now();
      try {
        *reply = MakeReply(Status::kOk, Answer(Reader(request)));
      } catch (const std::exception&) {
        *reply = ErrorReply();
      }
      stats_.serving_seconds += Now() - start;
      stats_.bytes_sent += reply->size();
    };
    node_.Offload(work, [reply, respond] { respond(std::move(*reply)); });
  }

 private:
  Message Answer(Reader request) const {
    if (request.Get<uint32_t>() != kGraphProtocol || request.Get<uint32_t>() != config_.name.index)
      throw InputError("this is {}. The tasks list the servers in different orders",
                       config_.name.ToString());
    if (const auto hash = request.Get<uint64_t>();
        hash != 0 && hash != graph_->summary().content_hash)
      throw InputError("the graph's files have changed since the job began");
    if (!request.Get<bool>()) return graph_wire::Answer(*graph_, std::move(request));
    return ToMessage(TaskReport{NameOf(Role::kGraphServer), getpid(), 0, stats_.rows,
                                PeakMemoryBytes(), stats_.bytes_sent, stats_.bytes_received,
                                stats_.serving_seconds,
                                std::max(0.0, Now() - started_at_ - stats_.serving_seconds)});
  }

  Node& node_;
  const TaskConfig& config_;
  TaskStats& stats_;
  const double started_at_ = Now();
  std::unique_ptr<Graph> graph_;
};

// Sent again until it is answered. The coordinator ends the job if the server stays away, and this
// gives up only on one that it can hear and this worker cannot.
class Request : public std::enable_shared_from_this<Request> {
 public:
  Request(Node& node, const TaskConfig& config, TaskStats& stats, uint32_t server, Message message)
      : node_(node),
        config_(config),
        stats_(stats),
        server_(server),
        message_(std::move(message)) {}

  void Start() {
    heard_at_ = node_.Now();
    Send();
  }

  std::optional<Reader> reply;
  std::exception_ptr failure;
  bool abandoned = false;

 private:
  std::string name() const { return TaskName{Role::kGraphServer, server_}.ToString(); }
  std::string address() const { return config_.address_of(config_.servers + server_); }
  // Replies are far larger than requests, and the first of a kind may need a pass over the graph.
  double allowed() const {
    return config_.patience.call(64 * message_.size()) + config_.patience.notice();
  }

  void Send() {
    if (abandoned) return;
    sent_at_ = node_.Now();
    const std::string to = address();
    if (to.empty()) return Retry("it has no address");
    stats_.bytes_sent += message_.size();
    node_.Call(to, message_, allowed(), [self = shared_from_this()](CallResult result) {
      result.reply ? self->OnReply(std::move(*result.reply)) : self->Retry(result.failure);
    });
  }

  void OnReply(Message message) try {
    stats_.bytes_received += message.size();
    heard_at_ = node_.Now();
    Reader reader(std::move(message));
    if (CheckReply(reader, name()) == Status::kOk) {
      reply = std::move(reader);
    } else {
      node_.After(config_.patience.retry(++waits_ / 100.0),
                  [self = shared_from_this()] { self->Send(); });
    }
  } catch (const Error&) {
    failure = std::current_exception();
  }

  void Retry(const std::string& cause) {
    heard_at_ += config_.patience.asleep(node_.Now() - sent_at_, allowed());
    const double silence = node_.Now() - heard_at_;
    if (silence > config_.patience.timeout + allowed()) {
      failure = std::make_exception_ptr(Error("cannot reach {} at {}: no word for {:.0f} s ({})",
                                              name(), address(), silence, cause));
      return;
    }
    node_.After(config_.patience.retry(silence), [self = shared_from_this()] { self->Send(); });
  }

  Node& node_;
  const TaskConfig& config_;
  TaskStats& stats_;
  uint32_t server_;
  Message message_;
  double sent_at_ = 0;
  double heard_at_ = 0;
  int waits_ = 0;
};

}  // namespace

void RunGraphServer(Node& node, const TaskConfig& config, const ServerPlace& place,
                    FunctionRef<std::unique_ptr<Graph>(BucketRange)> load, TaskStats& stats) {
  GraphService service(node, config, stats);
  Member member(node, config);
  const StopGuard stop(node);
  place.announce(node.Listen(place.listen, [&](Message request, const Node::Respond& respond) {
    service.Handle(std::move(request), respond);
  }));
  node.RunNow([&] { member.Start(); });
  member.EndIfItThrows([&] {
    std::unique_ptr<Graph> graph = load(BucketsOf(config.name.index, config.graph_servers));
    node.RunNow([&] { service.Serve(std::move(graph)); });
  });
  member.Leave();
}

GraphServers::GraphServers(Node& node, const Member& member, const TaskConfig& config,
                           TaskStats& stats)
    : node_(node),
      member_(member),
      config_(config),
      stats_(stats),
      graph_(config.graph_servers,
             [this](const std::vector<Message>& requests) { return Call(false, requests); }) {
  content_hash_ = graph_.summary().content_hash;
}

std::vector<TaskReport> GraphServers::Reports() const {
  std::vector<TaskReport> reports;
  for (Reader& reply : Call(true, std::vector<Message>(config_.graph_servers)))
    reports.push_back(Decode<TaskReport>(reply));
  return reports;
}

std::vector<Reader> GraphServers::Call(bool for_report,
                                       const std::vector<Message>& requests) const {
  std::vector<std::shared_ptr<Request>> calls;
  for (uint32_t server = 0; server < requests.size(); ++server) {
    Message message =
        Writer().Put(kGraphProtocol).Put(server).Put(content_hash_).Put(for_report).Finish();
    message.Append(requests[server]);
    calls.push_back(std::make_shared<Request>(node_, config_, stats_, server, std::move(message)));
    if (!for_report && requests[server].pieces.empty()) calls.back()->reply.emplace(Message());
  }
  std::exception_ptr failure;
  const auto start = [&] {
    for (const auto& call : calls) {
      if (!call->reply) call->Start();
    }
  };
  const double started_at = node_.Now();
  node_.Await(start, [&] {
    if (std::ranges::all_of(calls, [](const auto& call) { return call->reply.has_value(); }))
      return true;
    if (!member_.in_session()) failure = std::make_exception_ptr(SessionOver());
    for (const auto& call : calls) failure = failure ? failure : call->failure;
    for (const auto& call : calls) call->abandoned = failure != nullptr;
    return failure != nullptr;
  });
  stats_.waiting_seconds += node_.Now() - started_at;
  if (failure) std::rethrow_exception(failure);
  std::vector<Reader> replies;
  replies.reserve(calls.size());
  for (const auto& call : calls) replies.push_back(std::move(call->reply).value());
  return replies;
}

}  // namespace rowmill
