#include "net/http_server.h"

#include <arpa/inet.h>
#include <gmock/gmock.h>
#include <gtest/gtest.h>
#include <sys/socket.h>

#include <array>
#include <cerrno>
#include <chrono>
#include <deque>
#include <future>
#include <optional>
#include <semaphore>
#include <string>
#include <thread>

#include "base/os/descriptor.h"

namespace rowmill {
namespace {

// A client that sends bytes as they are given.
class RawClient {
 public:
  explicit RawClient(const net::HttpServer& server, std::string_view first = "")
      : socket_(socket(AF_INET, SOCK_STREAM | SOCK_CLOEXEC, 0)) {
    const timeval patience{.tv_sec = 30};
    setsockopt(socket_.get(), SOL_SOCKET, SO_RCVTIMEO, &patience, sizeof patience);
    const sockaddr_in place{.sin_family = AF_INET,
                            .sin_port = htons(server.address().port),
                            .sin_addr = {htonl(INADDR_LOOPBACK)}};
    EXPECT_EQ(connect(socket_.get(), reinterpret_cast<const sockaddr*>(&place), sizeof place), 0);
    Send(first);
  }

  // False once the server has closed the connection.
  bool Send(std::string_view bytes) const {
    return send(socket_.get(), bytes.data(), bytes.size(), MSG_NOSIGNAL) >= 0;
  }

  // What comes until it ends with `last`, or else until the server closes the connection.
  std::string Read(std::string_view last = "") const {
    std::string text;
    std::array<char, 4096> bytes{};
    while (last.empty() || !text.ends_with(last)) {
      const ssize_t size = recv(socket_.get(), bytes.data(), bytes.size(), 0);
      if (size < 0 && errno == EAGAIN) ADD_FAILURE() << "the server is silent after: " << text;
      if (size <= 0) break;
      text.append(bytes.data(), static_cast<size_t>(size));
    }
    return text;
  }

  // Sends a byte now and then, until the server closes the connection.
  bool IsClosedWhileTrickling() const {
    for (int i = 0; i < 3000; ++i) {
      if (!Send("a")) return true;
      std::this_thread::sleep_for(std::chrono::milliseconds(10));
    }
    return false;
  }

 private:
  Descriptor socket_;
};

// /quick answers at once, /echo gives the body back, /held does so once the test lets it, and
// /large gives more than a socket holds.
class HttpServerTest : public testing::Test {
 protected:
  static constexpr std::string_view kQuick = "GET /quick HTTP/1.1\r\n\r\n";
  static constexpr size_t kLargeBytes = 32 << 20;

  static std::string Post(std::string_view path, std::string_view body, size_t missing = 0) {
    return fmt::format("POST {} HTTP/1.1\r\nContent-Length: {}\r\n\r\n{}", path,
                       body.size() + missing, body);
  }

  static auto HasStatus(int status) {
    return testing::StartsWith(fmt::format("HTTP/1.1 {}", status));
  }

  const net::HttpServer& Start(const net::HttpLimits& limits) {
    server_.emplace(net::HttpServer::Options{.address = {"127.0.0.1"}, .limits = limits}, "")
        .Start({[this](const net::HttpRequest& head) -> net::HttpServer::Route {
          if (head.Path() == "/quick") return net::HttpResponse{.body = "quick"};
          return [this](net::HttpRequest& request) { return Compute(request); };
        }});
    return server_.value();
  }

  void Stop() { server_.reset(); }
  void AwaitHeld() { held_.acquire(); }
  void ReleaseHeld() { released_.release(100); }

  // One thread reads the sockets while the only turn is held, in the order in which bytes came. So
  // when this returns, the server has seen all that earlier clients have sent.
  void ExpectQuickAnswer() {
    EXPECT_THAT(RawClient(server_.value(), kQuick).Read("quick"), HasStatus(200));
  }

 private:
  net::HttpResponse Compute(const net::HttpRequest& request) {
    const std::string path = request.Path();
    if (path == "/large") return {.body = std::string(kLargeBytes, 'x')};
    if (path == "/held") {
      held_.release();
      released_.acquire();
    }
    return {.body = request.body + request.Parameter("tail")};
  }

  std::counting_semaphore<> held_{0};
  std::counting_semaphore<> released_{0};
  std::optional<net::HttpServer> server_;
};

TEST_F(HttpServerTest, KeepsAnIdleConnectionLongerThanLoadBalancersDo) {
  EXPECT_GT(net::HttpLimits().idle_seconds, 60);
  const net::HttpServer& server = Start({.header_seconds = 0.1, .body_seconds = 0.1});
  const RawClient fresh(server);
  const RawClient used(server, kQuick);
  EXPECT_THAT(used.Read("quick"), HasStatus(200));
  EXPECT_THAT(RawClient(server, "GET").Read(), HasStatus(408));  // The other limits have passed.
  for (const RawClient* client : {&fresh, &used}) {
    client->Send(kQuick);
    EXPECT_THAT(client->Read("quick"), HasStatus(200));
  }
}

TEST_F(HttpServerTest, ClosesAnIdleConnectionAtItsLimit) {
  EXPECT_EQ(RawClient(Start({.idle_seconds = 0.1})).Read(), "");
}

TEST_F(HttpServerTest, ATrickleDoesNotExtendTheTimeForAHeader) {
  const net::HttpServer& server = Start({.header_seconds = 0.1, .body_seconds = 0.1});
  EXPECT_TRUE(RawClient(server, "GET /echo HTTP/1.1\r\nName: ").IsClosedWhileTrickling());
}

TEST_F(HttpServerTest, ATrickleDoesNotExtendTheTimeForABody) {
  const net::HttpServer& server = Start({.body_seconds = 0.1});
  EXPECT_TRUE(RawClient(server, Post("/echo", "", 100'000)).IsClosedWhileTrickling());
  EXPECT_THAT(RawClient(server, Post("/echo", "a", 1)).Read(), HasStatus(408));
}

TEST_F(HttpServerTest, DropsAClientThatDoesNotRead) {
  const RawClient client(Start({.write_seconds = 0.1}), Post("/large", ""));
  EXPECT_TRUE(client.IsClosedWhileTrickling());
}

TEST_F(HttpServerTest, WritesAResponseThatNoSocketHolds) {
  const std::string reply = RawClient(Start({}), "GET /large HTTP/1.0\r\n\r\n").Read();
  EXPECT_EQ(reply.size() - reply.find("\r\n\r\n") - 4, kLargeBytes);
}

TEST_F(HttpServerTest, AnswersQuickRequestsWhileEveryTurnIsTaken) {
  const net::HttpServer& server = Start({});
  const RawClient first(server, Post("/held", "first"));
  AwaitHeld();
  const RawClient second(server, Post("/held", "second"));
  ExpectQuickAnswer();
  ReleaseHeld();
  EXPECT_THAT(first.Read("first"), HasStatus(200));
  EXPECT_THAT(second.Read("second"), HasStatus(200));
}

TEST_F(HttpServerTest, WaitingRequestsLeaveRoomForAQuickOne) {
  const net::HttpServer& server = Start({.connections = 8});
  std::deque<RawClient> waiting;
  waiting.emplace_back(server, Post("/held", "done"));
  AwaitHeld();
  while (waiting.size() < 7) waiting.emplace_back(server, Post("/held", "done"));
  ExpectQuickAnswer();
  EXPECT_THAT(RawClient(server, Post("/held", "")).Read(), HasStatus(503));
  ExpectQuickAnswer();
  ReleaseHeld();
  for (const RawClient& client : waiting) EXPECT_THAT(client.Read("done"), HasStatus(200));
}

TEST_F(HttpServerTest, AStalledBodyMakesWayWhenMemoryRunsOut) {
  const net::HttpServer& server = Start({.buffered_bytes = 50'000});
  const RawClient held(server, Post("/held", "held"));
  AwaitHeld();
  const RawClient stalled(server, Post("/echo", std::string(30'000, 'a'), 1));
  ExpectQuickAnswer();
  const RawClient prompt(server, Post("/echo", std::string(30'000, 'a') + "end"));
  EXPECT_THAT(stalled.Read(), HasStatus(503));
  // Whole requests are never dropped, so now the newcomer is the one without room.
  EXPECT_THAT(RawClient(server, Post("/echo", std::string(30'000, 'a'))).Read(), HasStatus(503));
  ReleaseHeld();
  EXPECT_THAT(prompt.Read("end"), HasStatus(200));
}

TEST_F(HttpServerTest, StoppingWaitsForWorkButNotForClients) {
  const net::HttpServer& server =
      Start({.header_seconds = 1000, .write_seconds = 1000, .stop_seconds = 0});
  const RawClient deaf(server, Post("/large", ""));
  const RawClient held(server, Post("/held", "done"));
  AwaitHeld();
  const RawClient slow(server, "GET /");
  ExpectQuickAnswer();
  auto stopped = std::async(std::launch::async, [&] { Stop(); });
  EXPECT_THAT(slow.Read(), HasStatus(408));
  ReleaseHeld();
  EXPECT_THAT(held.Read(), testing::EndsWith("Connection: close\r\n\r\ndone"));
  stopped.get();
}

TEST_F(HttpServerTest, RequestsMayBeCutAnywhere) {
  const net::HttpServer& server = Start({});
  const std::string requests =
      Post("/echo", "one") +
      "\r\nPOST /ec%68o?a=1&tail=+%21 HTTP/1.1\r\nTransfer-Encoding: chunked\r\n\r\n"
      "1;x=y\r\nt\r\n2\r\nwo\r\n0\r\nContent-Encoding: gzip\r\n\r\n"
      "HEAD /quick HTTP/1.1\r\nConnection: close\r\n\r\n";
  const std::string whole = RawClient(server, requests).Read();
  EXPECT_THAT(whole, testing::MatchesRegex(".*\noneHTTP.*\ntwo !HTTP.*Length: 5.*close\r\n\r\n"));
  const RawClient held(server, Post("/held", ""));
  AwaitHeld();
  std::deque<RawClient> clients;
  for (size_t cut = 1; cut < requests.size(); ++cut)
    clients.emplace_back(server, requests.substr(0, cut));
  ExpectQuickAnswer();
  ReleaseHeld();
  for (size_t cut = 1; cut < requests.size(); ++cut) {
    clients[cut - 1].Send(requests.substr(cut));
    EXPECT_EQ(clients[cut - 1].Read(), whole) << cut;
  }
}

TEST_F(HttpServerTest, RefusesARequestWhoseEndIsInDoubt) {
  const net::HttpServer& server = Start({});
  for (const char* fields :
       {"Content-Length: 1\r\nContent-Length: 2", "Content-Length: -1", "Transfer-Encoding: gzip",
        "Content-Length: 1\r\nTransfer-Encoding: chunked", "Content-Length : 1"}) {
    const std::string reply =
        RawClient(server, fmt::format("POST /echo HTTP/1.1\r\n{}\r\n\r\n{}", fields, kQuick))
            .Read();
    EXPECT_THAT(reply, HasStatus(400)) << fields;
    EXPECT_THAT(reply, testing::Not(testing::HasSubstr("quick"))) << fields;
  }
}

}  // namespace
}  // namespace rowmill
