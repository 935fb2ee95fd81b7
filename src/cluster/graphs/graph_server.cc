#include "cluster/graphs/graph_server.h"

#include <unistd.h>

#include <algorithm>
#include <exception>
#include <utility>

#include "base/os/clock.h"
#include "base/os/machine.h"
#include "cluster/graphs/graph_protocol.h"

namespace rowmill {
namespace {

constexpr uint32_t kGraphProtocol = kProtocol ^ 0x4700;

// Answers requests, off the thread that sends heartbeats. For callbacks.
class GraphService {
 public:
  GraphService(Transport& transport, const TaskConfig& config, TaskStats& stats)
      : transport_(transport), config_(config), stats_(stats) {}

  void Serve(std::unique_ptr<Graph> graph) {
    graph_ = std::move(graph);
    stats_.rows = graph_->summary().nodes();
    stats_.serving_seconds = Now() - started_at_;
    for (Early& early : std::exchange(early_, {})) Begin(std::move(early.request), early.respond);
  }

  void Handle(Message request, const Transport::Respond& respond) {
    stats_.bytes_received += request.size();
    if (graph_ != nullptr) return Begin(std::move(request), respond);
    // Told "pending" at once, a crowd would ask so often that the graph could hardly be read.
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
  std::unique_ptr<Graph> graph_;
  std::vector<Early> early_;
};

}  // namespace

void RunGraphServer(Transport& transport, const TaskConfig& config, const ServerPlace& place,
                    FunctionRef<std::unique_ptr<Graph>(BucketRange)> load, TaskStats& stats) {
  GraphService service(transport, config, stats);
  CoordinatorClient coordinator(transport, config);
  const StopGuard stop(transport);
  place.announce(
      transport.Listen(place.listen, [&](Message request, const Transport::Respond& respond) {
        service.Handle(std::move(request), respond);
      }));
  transport.RunNow([&] { coordinator.Start(); });
  coordinator.EndIfItThrows([&] {
    std::unique_ptr<Graph> graph = load(BucketsOf(config.name.index, config.graph_servers));
    transport.RunNow([&] { service.Serve(std::move(graph)); });
  });
  coordinator.Leave();
}

GraphServers::GraphServers(Transport& transport, const CoordinatorClient& coordinator,
                           const TaskConfig& config, TaskStats& stats)
    : transport_(transport),
      coordinator_(coordinator),
      config_(config),
      stats_(stats),
      graph_(
          config.graph_servers,
          [this](const std::vector<Message>& requests) { return Call(false, requests); },
          [this](FunctionRef<void()> wait) { AwaitThread(wait); }) {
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
  RetriedCall call(transport_, &coordinator_, config_, stats_);
  std::vector<uint32_t> asked;
  for (uint32_t server = 0; server < requests.size(); ++server) {
    if (!for_report && requests[server].pieces.empty()) continue;
    Message message =
        Writer().Put(kGraphProtocol).Put(server).Put(content_hash_).Put(for_report).Finish();
    message.Append(requests[server]);
    // Replies are far larger than requests, and the first of a kind may need a pass over the graph.
    const double seconds = config_.timeouts.call(64 * message.size()) + config_.timeouts.notice();
    call.Add({{Role::kGraphServer, server}, std::move(message), seconds});
    asked.push_back(server);
  }
  std::vector<Reader> answers =
      std::this_thread::get_id() == own_thread_ ? call.Await() : AwaitInBackground(call);
  std::vector<Reader> replies(requests.size(), Reader(Message()));
  for (size_t i = 0; i < asked.size(); ++i) replies[asked[i]] = std::move(answers[i]);
  return replies;
}

std::vector<Reader> GraphServers::AwaitInBackground(RetriedCall& call) const {
  call.DoNotCountAsWaiting();
  background_.Advance(1);
  try {
    std::vector<Reader> answers = call.Await();
    background_.Advance(-1);
    return answers;
  } catch (const std::exception&) {
    background_.Advance(-1);
    throw;
  }
}

void GraphServers::AwaitThread(FunctionRef<void()> wait) const {
  const double before = background_.Advance(0);
  wait();
  stats_.waiting_seconds += background_.Advance(0) - before;
}

double GraphServers::BackgroundClock::Advance(int calls) {
  const std::lock_guard lock(mutex_);
  const double now = transport_.Now();
  if (calls_ != 0) seconds_ += now - advanced_at_;
  advanced_at_ = now;
  calls_ += calls;
  return seconds_;
}

}  // namespace rowmill
