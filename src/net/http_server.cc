// The only file that includes Boost, which is slow to compile. Asio waits for the sockets, and
// Beast parses what they bring.

#include "net/http_server.h"

#include <sys/socket.h>
#include <boost/asio/io_context.hpp>
#include <boost/asio/posix/basic_stream_descriptor.hpp>
#include <boost/asio/post.hpp>
#include <boost/asio/steady_timer.hpp>
#include <boost/beast/http/basic_parser.hpp>
#include <boost/beast/http/status.hpp>

#include <algorithm>
#include <array>
#include <cerrno>
#include <chrono>
#include <deque>
#include <mutex>
#include <thread>
#include <utility>
#include <vector>

#include "base/function_ref.h"
#include "base/log.h"
#include "base/os/clock.h"
#include "base/text.h"
#include "net/connection_table.h"
#include "net/content_encoding.h"
#include "net/listening_socket.h"

namespace rowmill::net {
namespace {

namespace asio = boost::asio;
namespace http = boost::beast::http;
using ErrorCode = boost::system::error_code;
using Wait = SocketStream::Wait;

// A socket that can be waited for.
class WatchedSocket {
 public:
  WatchedSocket(asio::io_context& io, Descriptor socket)
      : socket_(std::move(socket)), watch_(io, socket_.get()) {}
  ~WatchedSocket() { watch_.release(); }

  int get() const { return socket_.get(); }

  template <class Handler>
  void Await(Wait wait, Handler handler) {
    watch_.async_wait(wait == Wait::kWritable ? Watch::wait_write : Watch::wait_read,
                      std::move(handler));
  }

 private:
  using Watch = asio::posix::basic_stream_descriptor<asio::io_context::executor_type>;

  Descriptor socket_;
  Watch watch_;
};

// Gathers one request from the pieces in which it arrives.
class RequestParser final : public http::basic_parser<true> {
 public:
  explicit RequestParser(const HttpLimits& limits) : limits_(limits) {
    header_limit(static_cast<uint32_t>(limits.header_bytes));
    body_limit(limits.body_bytes);
  }

  // Takes the next part from the start of `input`: of the header, or of the body, but never of
  // both. Returns false if it needs more. Throws an HttpError.
  bool Take(std::string_view& input) {
    if (input.empty()) return false;
    const bool is_in_header = !is_header_done();
    ErrorCode error;
    const size_t taken = put(asio::buffer(input.data(), input.size()), error);
    input.remove_prefix(taken);
    if (is_in_header) header_bytes_ += taken;
    // Beast forgets the fields that it has taken, and does not bound a chunk's header or trailer.
    const size_t pending = error == http::error::need_more ? input.size() : 0;
    if (error == http::error::header_limit || header_bytes_ + pending > limits_.header_bytes) {
      has_failed_ = true;
      throw HttpError(431, fmt::format("the header is over the limit of {} or {} fields",
                                       FormatBytes(limits_.header_bytes), limits_.header_fields));
    }
    if (error == http::error::body_limit) throw HttpError::BodyTooLarge(limits_.body_bytes);
    if (error && error != http::error::need_more)
      throw HttpError(400, "this is not valid HTTP: " + error.message());
    return !error;
  }

  HttpRequest& request() { return request_; }
  // Whether the request is known to end where the parser stands.
  bool is_whole() const { return is_done() && !has_failed_; }
  bool is_http_1_0() const { return is_http_1_0_; }
  size_t held_bytes() const {
    return header_bytes_ + request_.headers.capacity() * sizeof(HttpHeaders::value_type) +
           request_.body.capacity();
  }

 private:
  using Text = boost::beast::string_view;

  void on_request_impl(http::verb /*verb*/, Text method, Text target, int version,
                       ErrorCode& /*error*/) override {
    request_.method.assign(method.data(), method.size());
    request_.target.assign(target.data(), target.size());
    is_http_1_0_ = version == 10;
  }

  void on_field_impl(http::field field, Text name, Text value, ErrorCode& error) override {
    if (is_header_done()) return;  // A trailer must not add to a header that has been routed.
    // Beast would take the body in any other coding for the next request.
    if (field == http::field::transfer_encoding && !boost::beast::iequals(value, "chunked"))
      error = http::error::bad_transfer_encoding;
    if (request_.headers.size() == limits_.header_fields) error = http::error::header_limit;
    request_.headers.emplace_back(name, value);
  }

  size_t on_body_impl(Text piece, ErrorCode& /*error*/) override {
    request_.body.append(piece.data(), piece.size());
    return piece.size();
  }

  size_t on_chunk_body_impl(uint64_t /*remaining*/, Text piece, ErrorCode& error) override {
    return on_body_impl(piece, error);
  }

  void on_response_impl(int, Text, int, ErrorCode&) override {}
  void on_header_impl(ErrorCode&) override {}
  void on_body_init_impl(const boost::optional<uint64_t>&, ErrorCode&) override {}
  void on_chunk_header_impl(uint64_t, Text, ErrorCode&) override {}
  void on_finish_impl(ErrorCode&) override {}
  // Later versions of Beast than Debian's pass a trailer's fields here.
  void on_trailer_field_impl(http::field, Text, Text, ErrorCode&) {}

  const HttpLimits& limits_;
  HttpRequest request_;
  size_t header_bytes_ = 0;
  bool is_http_1_0_ = false;
  bool has_failed_ = false;
};

std::string ResponseHeader(const HttpResponse& response, bool keeps_alive) {
  const auto reason = http::obsolete_reason(static_cast<http::status>(response.status));
  std::string text =
      fmt::format("HTTP/1.1 {} {}\r\nContent-Type: {}\r\nContent-Length: {}\r\nConnection: {}\r\n",
                  response.status, std::string_view(reason.data(), reason.size()), response.type,
                  response.body.size(), keeps_alive ? "keep-alive" : "close");
  for (const auto& [name, value] : response.headers) text += fmt::format("{}: {}\r\n", name, value);
  return text + "\r\n";
}

// Unlike clear(), this gives the memory back.
void FreeBuffer(std::string& buffer) { std::string().swap(buffer); }

}  // namespace

// Accepts connections, and runs them on threads that all wait for the same sockets. A request is
// computed by the thread that read it, which saves two hand-overs. There is one thread more than
// there are turns to compute, so some thread is always free for the sockets.
class HttpServer::EventLoop {
 public:
  EventLoop(const Options& options, Descriptor listener)
      : options_(options),
        table_(options.limits),
        listener_(std::make_unique<WatchedSocket>(io_, std::move(listener))),
        free_turns_(options.threads) {}

  ~EventLoop() {
    if (threads_.empty()) return;
    {
      const std::lock_guard lock(listener_mutex_);
      AcceptSome(SOMAXCONN);  // Clients that have connected may have sent their requests.
      listener_.reset();
    }
    table_.Drain();
    io_.stop();
    for (std::thread& thread : threads_) thread.join();
  }

  void Start(Handlers handlers) {
    handlers_ = std::move(handlers);
    Tick();
    for (int i = 0; i <= options_.threads; ++i) threads_.emplace_back([this] { Run(); });
  }

 private:
  friend class Connection;

  void Run() {
    while (!io_.stopped()) {
      try {
        io_.run();
      } catch (const std::exception& error) {
        log::Warning("an HTTP connection was dropped: {}", error.what());
      }
    }
  }

  void Tick() {
    table_.CutOverdue();
    timer_.expires_after(std::chrono::milliseconds(100));
    timer_.async_wait([this](const ErrorCode& /*error*/) { Tick(); });
    const std::lock_guard lock(listener_mutex_);
    AwaitClients();
  }

  // Needs the listener's mutex.
  void AwaitClients() {
    if (listener_ == nullptr || std::exchange(is_awaiting_clients_, true)) return;
    listener_->Await(Wait::kReadable, [this](const ErrorCode& /*error*/) {
      // Few at a time, so that connections which had to make way close their files in between.
      constexpr int kMostAtOnce = 16;
      const std::lock_guard lock(listener_mutex_);
      is_awaiting_clients_ = false;
      if (listener_ != nullptr && AcceptSome(kMostAtOnce)) AwaitClients();
    });
  }

  // Needs the listener's mutex. Returns false if the process is out of files or memory. The next
  // tick then tries again.
  bool AcceptSome(int most);

  // Returns false if there is no turn now. The connection's ComputeInTurn is then called later.
  bool TakeTurn(std::shared_ptr<Connection> connection) {
    const std::lock_guard lock(turns_mutex_);
    if (free_turns_ == 0) {
      queue_.push_back(std::move(connection));
      return false;
    }
    --free_turns_;
    return true;
  }

  void PassTurnOn();

  const Options& options_;
  Handlers handlers_;
  ConnectionTable table_;
  asio::io_context io_;
  asio::steady_timer timer_{io_};

  std::mutex listener_mutex_;
  std::unique_ptr<WatchedSocket> listener_;  // Null once the server stops.
  bool is_awaiting_clients_ = false;

  std::mutex turns_mutex_;
  int free_turns_;
  std::deque<std::shared_ptr<Connection>> queue_;

  std::vector<std::thread> threads_;
};

// Reads a request, responds, and starts again. Each step ends by arranging for one next step, so
// only one thread at a time works on a connection. A step that arranges nothing closes it.
class HttpServer::Connection : public std::enable_shared_from_this<Connection> {
 public:
  Connection(EventLoop& loop, Descriptor socket)
      : loop_(loop),
        socket_(loop.io_, std::move(socket)),
        stream_(socket_.get(), loop.options_.tls ? &*loop.options_.tls : nullptr),
        entry_(loop.table_, socket_.get()) {}

  void Start() { Await(Wait::kReadable, &Connection::Receive); }

  void ComputeInTurn() {
    HttpResponse response;
    const std::optional<HttpError> error = Attempt([&] {
      HttpRequest& request = parser_->request();
      request.body = DecodeBody(std::move(request.body), request.Header("Content-Encoding"),
                                loop_.options_.limits.body_bytes);
      response = compute_(request);
    });
    loop_.PassTurnOn();
    if (error) return Refuse(*error);
    Respond(response);
  }

 private:
  using Cut = ConnectionTable::Cut;
  using Phase = ConnectionTable::Phase;
  using Step = void (Connection::*)();

  void Await(Wait wait, Step next) {
    if (wait == Wait::kClosed) return;
    socket_.Await(wait, [self = shared_from_this(), next](const ErrorCode& error) {
      if (!error) (*self.*next)();
    });
  }

  // One read at a time, so that a fast client does not keep the others waiting.
  void Receive() {
    if (entry_.cut() != Cut::kNone) return ExplainCut();
    std::array<char, SocketStream::kReadBytes> bytes;
    const SocketStream::Result read = stream_.Read(bytes);
    if (read.bytes == 0) return AwaitInput(read.wait);
    input_.append(bytes.data(), read.bytes);
    Parse();
  }

  void AwaitInput(Wait wait) {
    if (wait == Wait::kClosed) return;
    input_.shrink_to_fit();
    if (parser_ != nullptr) {
      entry_.Update(parser_->is_header_done() ? Phase::kBody : Phase::kHeader, held_bytes());
    } else {
      entry_.Update(stream_.is_in_handshake() ? Phase::kHeader : Phase::kIdle, 0);
    }
    Await(wait, &Connection::Receive);
  }

  void Parse() {
    if (const auto error = Attempt([&] { TakeInput(); })) return Refuse(*error);
    if (parser_ == nullptr || !parser_->is_header_done()) return AwaitInput(Wait::kReadable);
    if (!compute_) return RouteRequest();
    if (!parser_->is_done()) return AwaitInput(Wait::kReadable);

    parser_->request().arrived_at = Now();
    entry_.Update(Phase::kComputing, held_bytes());
    if (entry_.cut() != Cut::kNone) return ExplainCut();
    if (loop_.TakeTurn(shared_from_this())) ComputeInTurn();
  }

  // Gives the parser the input up to the end of the header or, once that is routed, of the body.
  void TakeInput() {
    std::string_view rest = input_;
    if (parser_ == nullptr) {
      // Some clients send an empty line after a body.
      rest.remove_prefix(std::min(rest.find_first_not_of("\r\n"), rest.size()));
      if (!rest.empty()) parser_ = std::make_unique<RequestParser>(loop_.options_.limits);
    }
    const auto has_enough = [&] {
      return parser_ == nullptr || (compute_ ? parser_->is_done() : parser_->is_header_done());
    };
    while (!has_enough() && parser_->Take(rest)) continue;
    input_.erase(0, input_.size() - rest.size());
    if (input_.empty()) FreeBuffer(input_);
  }

  void RouteRequest() {
    const HttpRequest& request = parser_->request();
    Route route;
    if (const auto error = Attempt([&] { route = loop_.handlers_.route(request); }))
      return Refuse(*error);
    if (const auto* response = std::get_if<HttpResponse>(&route)) return Respond(*response);
    compute_ = std::get<Compute>(std::move(route));
    if (!parser_->is_done() && !parser_->is_http_1_0() &&
        EqualsIgnoringCase(request.Header("Expect"), "100-continue")) {
      return Send("HTTP/1.1 100 Continue\r\n\r\n", &Connection::Parse);
    }
    Parse();
  }

  std::optional<HttpError> Attempt(FunctionRef<void()> work) const {
    try {
      work();
      return std::nullopt;
    } catch (const HttpError& error) {
      return error;
    } catch (const InputError& error) {
      return HttpError(400, error.what());
    } catch (const std::exception& error) {
      log::Warning("{}: {}", parser_ != nullptr ? Printable(parser_->request().Path()) : "HTTP",
                   error.what());
      return HttpError(500, error.what());
    }
  }

  void ExplainCut() {
    const Cut cut = entry_.cut();
    if (cut == Cut::kClosed || parser_ == nullptr) return;
    Refuse(cut == Cut::kTooSlow
               ? HttpError(408, "the request did not arrive in time")
               : HttpError(503, "the server has no room for this request now. Send it again",
                           {{"Retry-After", "1"}}));
  }

  void Refuse(const HttpError& error) {
    HttpResponse response = loop_.handlers_.refuse
                                ? loop_.handlers_.refuse(error)
                                : HttpResponse{.body = fmt::format("{}\n", error.what())};
    response.status = error.status();
    response.headers.insert(response.headers.end(), error.headers().begin(), error.headers().end());
    Respond(response);
  }

  void Respond(const HttpResponse& response) {
    // What is left of a request must not be taken for the next one.
    const bool is_whole = parser_ != nullptr && parser_->is_whole();
    const bool keeps_alive = is_whole && parser_->keep_alive() && entry_.cut() == Cut::kNone &&
                             !loop_.table_.is_draining();
    std::string text = ResponseHeader(response, keeps_alive);
    if (parser_ == nullptr || parser_->request().method != "HEAD") text += response.body;
    parser_.reset();
    compute_ = nullptr;
    if (keeps_alive) return Send(std::move(text), &Connection::NextRequest);
    const bool may_be_sending = !is_whole || !input_.empty();
    FreeBuffer(input_);
    Send(std::move(text), may_be_sending ? &Connection::Linger : &Connection::Close);
  }

  void Send(std::string text, Step next) {
    output_ = std::move(text);
    written_ = 0;
    after_output_ = next;
    entry_.Update(Phase::kWriting, 0);  // Most responses leave at once, and need no room.
    Write();
  }

  void Write() {
    while (written_ < output_.size()) {
      const SocketStream::Result wrote = stream_.Write(std::string_view(output_).substr(written_));
      if (wrote.bytes == 0) {
        entry_.Update(Phase::kWriting, held_bytes());
        return Await(wrote.wait, &Connection::Write);
      }
      written_ += wrote.bytes;
    }
    FreeBuffer(output_);
    (this->*after_output_)();
  }

  void NextRequest() {
    if (input_.empty()) return AwaitInput(Wait::kReadable);
    // A request that came early waits behind those of other connections.
    entry_.Update(Phase::kHeader, held_bytes());
    asio::post(loop_.io_, [self = shared_from_this()] { self->Parse(); });
  }

  void Close() { stream_.EndWriting(); }

  // Closing a socket with unread bytes resets the connection, and a client that is still sending
  // would then never read its response.
  void Linger() {
    stream_.EndWriting();
    entry_.Update(Phase::kLingering, 0);
    Discard();
  }

  void Discard() {
    std::array<char, SocketStream::kReadBytes> bytes;
    if (entry_.cut() != Cut::kClosed) Await(stream_.Read(bytes).wait, &Connection::Discard);
  }

  size_t held_bytes() const {
    return input_.capacity() + output_.capacity() +
           (parser_ != nullptr ? parser_->held_bytes() : 0);
  }

  EventLoop& loop_;
  WatchedSocket socket_;
  SocketStream stream_;
  ConnectionTable::Entry entry_;

  std::string input_;                      // Read, and not yet parsed.
  std::unique_ptr<RequestParser> parser_;  // Null between requests.
  Compute compute_;
  std::string output_;
  size_t written_ = 0;
  Step after_output_ = nullptr;
};

bool HttpServer::EventLoop::AcceptSome(int most) try {
  for (int i = 0; i < most; ++i) {
    Descriptor socket(accept4(listener_->get(), nullptr, nullptr, SOCK_NONBLOCK | SOCK_CLOEXEC));
    if (socket) {
      std::make_shared<Connection>(*this, std::move(socket))->Start();
    } else if (errno == EAGAIN) {
      break;
    } else if (errno == EMFILE || errno == ENFILE || errno == ENOBUFS || errno == ENOMEM) {
      table_.CloseOldest();
      return false;
    }
  }
  return true;
} catch (const std::exception& error) {
  log::Warning("an HTTP connection could not be accepted: {}", error.what());
  return false;
}

void HttpServer::EventLoop::PassTurnOn() {
  const std::lock_guard lock(turns_mutex_);
  if (queue_.empty()) {
    ++free_turns_;
    return;
  }
  asio::post(io_, [next = std::move(queue_.front())] { next->ComputeInTurn(); });
  queue_.pop_front();
}

HttpServer::HttpServer(Options options, std::string_view flag) : options_(std::move(options)) {
  options_.limits.connections = AllowConnections(options_.limits.connections);
  loop_ = std::make_unique<EventLoop>(options_, ListenOn(options_.address, flag));
}

HttpServer::~HttpServer() = default;

void HttpServer::Start(Handlers handlers) { loop_->Start(std::move(handlers)); }

}  // namespace rowmill::net
