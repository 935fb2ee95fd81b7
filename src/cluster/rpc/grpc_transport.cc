#include "cluster/rpc/grpc_transport.h"

#include <absl/synchronization/mutex.h>
#include <grpcpp/alarm.h>
#include <grpcpp/generic/async_generic_service.h>
#include <grpcpp/generic/generic_stub.h>
#include <grpcpp/grpcpp.h>

#include <algorithm>
#include <chrono>
#include <condition_variable>
#include <cstdlib>
#include <deque>
#include <map>
#include <mutex>
#include <set>
#include <thread>
#include <utility>
#include <vector>

#include "base/os/clock.h"
#include "base/text.h"
#include "net/address.h"
#include "net/listening_socket.h"

namespace rowmill::cluster {
namespace {

constexpr const char* kMethod = "/rowmill.Cluster/Call";
constexpr const char* kProofHeader = "rowmill-proof";
constexpr const char* kLengthHeader = "rowmill-length";

gpr_timespec DeadlineIn(double seconds) {
  return gpr_time_add(gpr_now(GPR_CLOCK_MONOTONIC),
                      gpr_time_from_micros(static_cast<int64_t>(seconds * 1e6), GPR_TIMESPAN));
}

// Large pieces are lent to gRPC, not copied. There is always at least one frame.
std::deque<grpc::ByteBuffer> ToFrames(const Message& message, size_t frame_bytes) {
  constexpr size_t kWorthLending = 256;
  using Owner = std::shared_ptr<const void>;
  std::deque<grpc::ByteBuffer> frames;
  std::vector<grpc::Slice> slices;
  size_t room = frame_bytes;
  for (const auto& [bytes, owner] : message.pieces) {
    for (std::string_view rest = bytes; !rest.empty();) {
      if (room == 0) {
        frames.emplace_back(slices.data(), slices.size());
        slices.clear();
        room = frame_bytes;
      }
      const size_t size = std::min(rest.size(), room);
      if (size < kWorthLending) {
        slices.emplace_back(rest.data(), size);
      } else {
        slices.emplace_back(
            const_cast<char*>(rest.data()), size,
            [](void* lent) { delete static_cast<Owner*>(lent); }, new Owner(owner));
      }
      rest.remove_prefix(size);
      room -= size;
    }
  }
  frames.emplace_back(slices.data(), slices.size());
  return frames;
}

void AppendFrame(const grpc::ByteBuffer& frame, Message& message) {
  const auto slices = std::make_shared<std::vector<grpc::Slice>>();
  if (!frame.Dump(slices.get()).ok()) return;
  for (const grpc::Slice& slice : *slices) {
    message.pieces.push_back(
        {{reinterpret_cast<const char*>(slice.begin()), slice.size()}, slices});
  }
}

// With the minimal stack, gRPC does not enforce this itself.
constexpr int kLargestFrame = 65 << 20;

// For ChannelArguments and ServerBuilder alike. The buffers suit a few peers that send megabytes.
template <class Set>
void Tune(const Set& set) {
  set(GRPC_ARG_MAX_RECEIVE_MESSAGE_LENGTH, kLargestFrame);
  set(GRPC_ARG_HTTP2_MAX_FRAME_SIZE, (16 << 20) - 1);
  // Without probing, gRPC lets only 1 MB a round trip through, whatever window is asked for. A wide
  // window takes no memory of its own, since every message is read as soon as it arrives.
  set(GRPC_ARG_HTTP2_BDP_PROBE, 1);
  set(GRPC_ARG_ENABLE_CHANNELZ, 0);
  // Of gRPC's optional work for each call, only deadlines are needed.
  set(GRPC_ARG_MINIMAL_STACK, 1);
#ifdef GRPC_ARG_ENABLE_DEADLINE_CHECKS  // Later versions of gRPC always check them.
  set(GRPC_ARG_ENABLE_DEADLINE_CHECKS, 1);
#endif
}

class GrpcTransport final : public Transport {
 public:
  explicit GrpcTransport(GrpcOptions options)
      : options_(std::move(options)), queue_(builder_.AddCompletionQueue()) {
    offload_thread_ = std::thread([this] { RunOffloaded(); });
  }
  ~GrpcTransport() override { GrpcTransport::Stop(); }

  double Now() const override { return rowmill::Now(); }

  void After(double seconds, Callback callback) override {
    const auto alarm = std::make_shared<grpc::Alarm>();
    alarms_.insert(alarm);
    alarm->Set(queue_.get(), DeadlineIn(seconds),
               Tag([this, alarm, callback = std::move(callback)](bool /*ok*/) {
                 alarms_.erase(alarm);
                 if (!stopped_) callback();
               }));
  }

  void Call(const std::string& address, Message request, double timeout,
            std::function<void(CallResult)> done) override {
    const auto call = std::make_shared<Outgoing>();
    call->address = address;
    Peer& peer = PeerAt(address);
    call->port = peer.port;
    call->frames = ToFrames(request, options_.frame_bytes);
    call->done = std::move(done);
    call->context.set_deadline(DeadlineIn(timeout));
    call->context.set_initial_metadata_corked(true);  // So StartCall reports nothing.
    if (options_.key) call->context.AddMetadata(kProofHeader, ProofsFor(call->port).client);
    call->context.AddMetadata(kLengthHeader, std::to_string(request.size()));
    call->stream = peer.stub.PrepareCall(&call->context, kMethod, queue_.get());
    call->stream->StartCall(nullptr);
    outgoing_.insert(call);
    WriteRequest(call);
  }

  void Offload(Callback work, Callback done) override {
    offloaded_.emplace_back(std::move(work), std::move(done));
    offload_wake_.notify_one();
  }

  std::string Listen(const std::string& text, Handler handler) override {
    net::Address address = net::Address::Parse(text, "--listen");
    auto credentials = grpc::InsecureServerCredentials();
    if (UsesTls(address)) {
      const JobKey::TlsIdentity identity = options_.key.value().Identity();
      grpc::SslServerCredentialsOptions tls(
          GRPC_SSL_REQUEST_AND_REQUIRE_CLIENT_CERTIFICATE_AND_VERIFY);
      tls.pem_root_certs = identity.certificate;
      tls.pem_key_cert_pairs.push_back({identity.private_key, identity.certificate});
      credentials = grpc::SslServerCredentials(tls);
    }
    int port = 0;
    builder_.AddListeningPort(address.ToString(), credentials, &port)
        .RegisterAsyncGenericService(&service_);
    builder_.AddChannelArgument(GRPC_ARG_ALLOW_REUSEPORT, 0);
    Tune([&](const char* name, int value) { builder_.AddChannelArgument(name, value); });
    server_ = builder_.BuildAndStart();
    if (server_ == nullptr)
      throw Error("cannot listen on {}: the port is in use, or the address is not this machine's",
                  text);

    const std::lock_guard lock(mutex_);
    port_ = address.port = static_cast<uint16_t>(port);
    handler_ = std::move(handler);
    Accept();
    return address.ToString();
  }

  void Await(FunctionRef<void()> start, FunctionRef<bool()> done) override {
    std::unique_lock lock(mutex_);
    // The loop starts only now, since gRPC's server must be running before its queue is polled.
    if (!loop_thread_.joinable()) loop_thread_ = std::thread([this] { RunLoop(); });
    start();
    if (done()) return;
    Waiter waiter{done};
    waiters_.push_back(&waiter);
    waiter.wake.wait(lock, [&] { return waiter.is_due; });
  }

  void Stop() override {
    constexpr double kGraceSeconds = 1;  // For the last replies to leave.
    std::unique_lock lock(mutex_);
    if (std::exchange(stopped_, true)) return;
    if (!loop_thread_.joinable()) loop_thread_ = std::thread([this] { RunLoop(); });
    for (const auto& alarm : alarms_) alarm->Cancel();
    for (const auto& call : outgoing_) call->context.TryCancel();
    for (const auto& call : std::exchange(unanswered_, {}))
      Refuse(call, grpc::StatusCode::UNAVAILABLE, "it has stopped");
    offload_wake_.notify_one();
    lock.unlock();
    offload_thread_.join();
    if (server_ != nullptr) server_->Shutdown(DeadlineIn(kGraceSeconds));
    // Each operation may lead to another, and none may start once the queue is shut down.
    lock.lock();
    main_wake_.wait(lock, [this] { return operations_ == 0; });
    lock.unlock();
    queue_->Shutdown();
    loop_thread_.join();
    server_.reset();
    peers_.clear();
  }

 private:
  struct Peer {
    uint16_t port = 0;
    grpc::GenericStub stub;
  };
  struct Proofs {
    std::string client;
    std::string server;
  };
  struct Outgoing {
    std::string address;
    uint16_t port = 0;
    grpc::ClientContext context;
    std::unique_ptr<grpc::GenericClientAsyncReaderWriter> stream;
    std::deque<grpc::ByteBuffer> frames;
    grpc::ByteBuffer frame;
    Message reply;
    grpc::Status status;
    std::function<void(CallResult)> done;
  };
  struct Incoming {
    grpc::GenericServerContext context;
    grpc::GenericServerAsyncReaderWriter stream{&context};
    std::chrono::system_clock::time_point deadline;
    std::deque<grpc::ByteBuffer> frames;
    grpc::ByteBuffer frame;
    Message request;
  };
  struct ByDeadline {
    bool operator()(const std::shared_ptr<Incoming>& a, const std::shared_ptr<Incoming>& b) const {
      return std::pair(a->deadline, a.get()) < std::pair(b->deadline, b.get());
    }
  };
  struct Waiter {
    FunctionRef<bool()> done;
    std::condition_variable wake;
    bool is_due = false;
  };
  using Operation = std::function<void(bool ok)>;

  void* Tag(Operation operation) {
    ++operations_;
    return new Operation(std::move(operation));
  }

  void RunLoop() {
    void* tag = nullptr;
    for (bool ok = false; queue_->Next(&tag, &ok);) {
      const std::lock_guard lock(mutex_);
      (*std::unique_ptr<Operation>(static_cast<Operation*>(tag)))(ok);
      --operations_;
      WakeThoseDue();
    }
  }

  void RunOffloaded() {
    std::unique_lock lock(mutex_);
    while (true) {
      offload_wake_.wait(lock, [this] { return stopped_ || !offloaded_.empty(); });
      if (stopped_) return;
      const auto [work, done] = std::move(offloaded_.front());
      offloaded_.pop_front();
      lock.unlock();
      work();
      lock.lock();
      if (!stopped_) done();
      WakeThoseDue();
    }
  }

  void WakeThoseDue() {
    std::erase_if(waiters_, [](Waiter* waiter) {
      waiter->is_due = waiter->done();
      if (waiter->is_due) waiter->wake.notify_one();
      return waiter->is_due;
    });
    if (stopped_ && operations_ == 0) main_wake_.notify_one();
  }

  bool UsesTls(const net::Address& address) const {
    return options_.key && (options_.tls_on_loopback || !address.is_loopback());
  }

  // Deriving them for each call would take a tenth of a small request's time.
  const Proofs& ProofsFor(uint16_t port) {
    const auto [entry, is_new] = proofs_.try_emplace(port);
    if (is_new && options_.key)
      entry->second = {options_.key->Proof("client", port), options_.key->Proof("server", port)};
    return entry->second;
  }

  template <class Metadata>
  bool IsProved(const Metadata& metadata, std::string_view expected) const {
    if (!options_.key) return true;
    const auto proof = metadata.find(kProofHeader);
    return proof != metadata.end() &&
           JobKey::IsSameProof({proof->second.data(), proof->second.size()}, expected);
  }

  // A stream that was cut off ends as any other does, so each message states its length. A caller
  // that wakes after its deadline may even be told OK, and yet be given none of the reply.
  template <class Metadata>
  static bool IsWhole(const Metadata& metadata, const Message& message) {
    const auto length = metadata.find(kLengthHeader);
    return length != metadata.end() && length->second == std::to_string(message.size());
  }

  Peer& PeerAt(const std::string& text) {
    if (const auto found = peers_.find(text); found != peers_.end()) return found->second;
    const net::Address address = net::Address::Parse(text, "a server");
    grpc::ChannelArguments arguments;
    Tune([&](const char* name, int value) { arguments.SetInt(name, value); });
    // Go to that address and nowhere else, and leave retrying to the caller.
    arguments.SetInt(GRPC_ARG_ENABLE_HTTP_PROXY, 0);
    arguments.SetInt(GRPC_ARG_ENABLE_RETRIES, 0);
    arguments.SetInt(GRPC_ARG_USE_LOCAL_SUBCHANNEL_POOL, 1);
    auto credentials = grpc::InsecureChannelCredentials();
    if (UsesTls(address)) {
      const JobKey::TlsIdentity identity = options_.key.value().Identity();
      credentials = grpc::SslCredentials({.pem_root_certs = identity.certificate,
                                          .pem_private_key = identity.private_key,
                                          .pem_cert_chain = identity.certificate});
      arguments.SetSslTargetNameOverride(JobKey::TlsIdentity::kName);
    }
    const auto channel =
        grpc::CreateCustomChannel("dns:///" + address.ToString(), credentials, arguments);
    return peers_.emplace(text, Peer{address.port, grpc::GenericStub(channel)}).first->second;
  }

  void WriteRequest(const std::shared_ptr<Outgoing>& call) {
    const bool last = call->frames.size() == 1;
    grpc::WriteOptions write;
    if (last) write.set_last_message();
    call->stream->Write(call->frames.front(), write, Tag([this, call, last](bool ok) {
                          call->frames.pop_front();
                          ok && !last ? WriteRequest(call) : ReadReply(call);
                        }));
  }

  void ReadReply(const std::shared_ptr<Outgoing>& call) {
    call->stream->Read(&call->frame, Tag([this, call](bool ok) {
      if (!ok)
        return call->stream->Finish(&call->status,
                                    Tag([this, call](bool /*ok*/) { Conclude(call); }));
      AppendFrame(call->frame, call->reply);
      ReadReply(call);
    }));
  }

  void Conclude(const std::shared_ptr<Outgoing>& call) {
    outgoing_.erase(call);
    if (stopped_) return;
    const grpc::Status& status = call->status;
    const auto& trailer = call->context.GetServerTrailingMetadata();
    if (status.ok() && IsProved(trailer, ProofsFor(call->port).server)) {
      return call->done(IsWhole(trailer, call->reply)
                            ? CallResult{std::move(call->reply)}
                            : CallResult{.failure = "the reply was cut off"});
    }
    // A new channel tries again at once, where this one would back off or trust a dead connection.
    peers_.erase(call->address);
    const std::string& text = status.error_message();
    const bool wrong_key = status.ok() ||
                           status.error_code() == grpc::StatusCode::UNAUTHENTICATED ||
                           text.find("Ssl handshake failed") != std::string::npos;
    const size_t last_part = text.rfind(": ");
    const std::string cause =
        Lower(Printable(text.substr(last_part == text.npos ? 0 : last_part + 2)));
    call->done({.failure = wrong_key ? "it has another job key" : cause, .wrong_key = wrong_key});
  }

  void Accept() {
    const auto call = std::make_shared<Incoming>();
    service_.RequestCall(
        &call->context, &call->stream, queue_.get(), queue_.get(), Tag([this, call](bool ok) {
          if (!ok) return;
          if (!stopped_) Accept();
          // The key is checked before a byte of the request is read.
          if (!IsProved(call->context.client_metadata(), ProofsFor(port_).client))
            return Refuse(call, grpc::StatusCode::UNAUTHENTICATED, "wrong job key");
          if (call->context.method() != kMethod)
            return Refuse(call, grpc::StatusCode::UNIMPLEMENTED, "no such method");
          ReadRequest(call);
        }));
  }

  void ReadRequest(const std::shared_ptr<Incoming>& call) {
    call->stream.Read(&call->frame, Tag([this, call](bool ok) {
      if (!ok || stopped_)
        return Refuse(call, grpc::StatusCode::UNAVAILABLE, "the call was cut off");
      if (call->frame.Length() > kLargestFrame)
        return Refuse(call, grpc::StatusCode::RESOURCE_EXHAUSTED, "a frame is too large");
      AppendFrame(call->frame, call->request);
      call->frame.Clear();  // Or the request's memory would be kept until it is answered.
      IsWhole(call->context.client_metadata(), call->request) ? Serve(call) : ReadRequest(call);
    }));
  }

  void Serve(const std::shared_ptr<Incoming>& call) {
    // Calls that the handler will never answer are let go once their callers have given up.
    const auto now = std::chrono::system_clock::now();
    while (!unanswered_.empty() && (*unanswered_.begin())->deadline < now)
      unanswered_.erase(unanswered_.begin());
    call->deadline = call->context.deadline();
    unanswered_.insert(call);
    handler_(std::move(call->request), [this, weak = std::weak_ptr(call)](const Message& reply) {
      const std::shared_ptr<Incoming> waiting = weak.lock();
      if (waiting == nullptr || unanswered_.erase(waiting) == 0) return;
      if (options_.key) waiting->context.AddTrailingMetadata(kProofHeader, ProofsFor(port_).server);
      waiting->context.AddTrailingMetadata(kLengthHeader, std::to_string(reply.size()));
      waiting->frames = ToFrames(reply, options_.frame_bytes);
      WriteReply(waiting);
    });
  }

  void WriteReply(const std::shared_ptr<Incoming>& call) {
    if (call->frames.size() == 1) {
      return call->stream.WriteAndFinish(call->frames.front(), {}, grpc::Status::OK,
                                         Tag([call](bool /*ok*/) {}));
    }
    call->stream.Write(call->frames.front(), Tag([this, call](bool ok) {
                         call->frames.pop_front();
                         if (ok) WriteReply(call);
                       }));
  }

  void Refuse(const std::shared_ptr<Incoming>& call, grpc::StatusCode code, const char* why) {
    call->stream.Finish({code, why}, Tag([call](bool /*ok*/) {}));
  }

  const GrpcOptions options_;
  grpc::ServerBuilder builder_;
  grpc::AsyncGenericService service_;
  std::unique_ptr<grpc::ServerCompletionQueue> queue_;
  std::unique_ptr<grpc::Server> server_;

  // Held by every callback. It guards all that follows.
  std::mutex mutex_;
  bool stopped_ = false;
  size_t operations_ = 0;
  uint16_t port_ = 0;
  Handler handler_;
  std::map<std::string, Peer> peers_;
  std::map<uint16_t, Proofs> proofs_;
  std::set<std::shared_ptr<grpc::Alarm>> alarms_;
  std::set<std::shared_ptr<Outgoing>> outgoing_;
  std::set<std::shared_ptr<Incoming>, ByDeadline> unanswered_;
  std::deque<std::pair<Callback, Callback>> offloaded_;
  std::vector<Waiter*> waiters_;

  std::condition_variable main_wake_;
  std::condition_variable offload_wake_;
  std::thread loop_thread_;
  std::thread offload_thread_;
};

}  // namespace

std::unique_ptr<Transport> MakeGrpcTransport(GrpcOptions options) {
  // The system's resolver knows the cluster's names. gRPC's failures reach the user through ours.
  setenv("GRPC_DNS_RESOLVER", "native", 0);
  setenv("GRPC_VERBOSITY", "NONE", 0);
  // Debian builds Abseil with this debugging aid on, and it takes a global lock whenever any mutex
  // is locked.
  absl::SetMutexDeadlockDetectionMode(absl::OnDeadlockCycle::kIgnore);
  // A server has a connection for each worker, and a worker for each server. The usual limit of
  // 1,024 open files is there only for programs that use select().
  net::AllowConnections(1 << 16);
  return std::make_unique<GrpcTransport>(std::move(options));
}

}  // namespace rowmill::cluster
