#include "cluster/graphs/graph_server.h"

#include <exception>
#include <functional>
#include <utility>

#include "base/os/clock.h"
#include "cluster/graphs/graph_protocol.h"

namespace rowmill::cluster {
namespace {

constexpr uint32_t kGraphProtocol = kProtocol ^ 0x4700;

// Answers requests, off the thread that sends heartbeats. For callbacks.
class GraphService {
 public:
  GraphService(Transport& transport, const TaskConfig& config, TaskStats& stats)
      : transport_(transport), config_(config), stats_(stats) {}

  void Serve(std::unique_ptr<graph::Graph> graph) {
    graph_ = std::move(graph);
    stats_.rows = graph_->summary().nodes();
    stats_.serving_seconds = Now() - started_at_;
    for (Early& early : std::exchange(early_, {})) Begin(std::move(early.request), early.respond);
  }

  void Handle(Message request, const Transport::Respond& respond) {
    stats_.bytes_received += request.size();
    if (graph_ != nullptr) return Begin(std::move(request), respond);
    // The "pending" reply is held back. Many workers would otherwise ask again so often that the
    // server had no time left to load the graph.
    if (early_.empty()) {
      transport_.After(config_.timeouts.poll(), [this] {
        for (const Early& early : std::exchange(early_, {}))
          early.respond(MakeReply(Status::kPending));
      });
    }
    early_.push_back({std::move(request), respond});
  }

 private:
  // A request that has come before the graph is loaded.
  struct Early {
    Message request;
    Transport::Respond respond;
  };

  void Begin(Message request, const Transport::Respond& respond) {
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
    transport_.Offload(work, [reply, respond] { respond(std::move(*reply)); });
  }

  Message Answer(Reader request) const {
    if (request.Get<uint32_t>() != kGraphProtocol || request.Get<uint32_t>() != config_.name.index)
      throw InputError("this is {}. The tasks list the servers in different orders",
                       config_.name.ToString());
    if (const auto hash = request.Get<uint64_t>();
        hash != 0 && hash != graph_->summary().content_hash)
      throw InputError("the graph's files have changed since the job began");
    if (!request.Get<bool>()) return graph_wire::Answer(*graph_, std::move(request));
    return ToMessage(stats_.OfServer(Role::kGraphServer, Now() - started_at_));
  }

  Transport& transport_;
  const TaskConfig& config_;
  TaskStats& stats_;
  const double started_at_ = Now();
  std::unique_ptr<graph::Graph> graph_;
  std::vector<Early> early_;
};

}  // namespace

void RunGraphServer(Transport& transport, const TaskConfig& config, const ServerPlace& place,
                    FunctionRef<std::unique_ptr<graph::Graph>(table::BucketRange)> load,
                    TaskStats& stats) {
  GraphService service(transport, config, stats);
  CoordinatorClient coordinator(transport, config);
  const StopGuard stop(transport);
  place.announce(transport.Listen(place.listen, std::bind_front(&GraphService::Handle, &service)));
  transport.RunNow([&] { coordinator.Start(); });
  coordinator.EndIfItThrows([&] {
    std::unique_ptr<graph::Graph> graph = load(BucketsOf(config.name.index, config.graph_servers));
    transport.RunNow([&] { service.Serve(std::move(graph)); });
  });
  coordinator.Leave();
}

GraphServers::GraphServers(CallContext context)
    : context_(std::move(context)),
      graph_(
          context_.config.graph_servers,
          [this](const std::vector<Message>& requests) { return Call(false, requests); },
          [this](FunctionRef<void()> wait) { AwaitThread(wait); }) {
  content_hash_ = graph_.summary().content_hash;
}

std::vector<store::TaskReport> GraphServers::Reports() const {
  std::vector<store::TaskReport> reports;
  for (Reader& reply : Call(true, std::vector<Message>(context_.config.graph_servers)))
    reports.push_back(Decode<store::TaskReport>(reply));
  return reports;
}

std::vector<Reader> GraphServers::Call(bool for_report, const std::vector<Message>& bodies) const {
  const Timeouts& timeouts = context_.config.timeouts;
  std::vector<ServerRequest> requests(bodies.size());
  for (uint32_t server = 0; server < bodies.size(); ++server) {
    if (!for_report && bodies[server].pieces.empty()) continue;
    const Message message =
        ToMessage(kGraphProtocol, server, content_hash_, for_report, bodies[server]);
    // Replies are far larger than requests, and the first of a kind may need a pass over the graph.
    const double seconds = timeouts.call(64 * message.size()) + timeouts.notice();
    requests[server] = {
        .server = {Role::kGraphServer, server}, .message = message, .seconds = seconds};
  }
  if (std::this_thread::get_id() == own_thread_)
    return CallUntilAnswered(context_, std::move(requests));
  CountBackgroundCalls(1);
  try {
    auto replies = CallUntilAnswered(context_, std::move(requests), /*counts_as_waiting=*/false);
    CountBackgroundCalls(-1);
    return replies;
  } catch (const std::exception&) {
    CountBackgroundCalls(-1);
    throw;
  }
}

void GraphServers::AwaitThread(FunctionRef<void()> wait) const {
  const double before = CountBackgroundCalls(0);
  wait();
  context_.stats.waiting_seconds += CountBackgroundCalls(0) - before;
}

double GraphServers::CountBackgroundCalls(int change) const {
  const std::lock_guard lock(mutex_);
  const double now = context_.transport.Now();
  if (background_calls_ != 0) background_seconds_ += now - counted_at_;
  counted_at_ = now;
  background_calls_ += change;
  return background_seconds_;
}

}  // namespace rowmill::cluster
