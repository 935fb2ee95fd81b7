#include "cluster/rpc/retried_call.h"

#include <algorithm>
#include <utility>

#include "cluster/rpc/caller.h"

namespace rowmill {

// Shared with its callbacks, which may outlive the call.
class RetriedCall::Attempts : public std::enable_shared_from_this<Attempts> {
 public:
  Attempts(const RetriedCall& call, Request request)
      : transport_(call.transport_),
        config_(call.config_),
        stats_(call.stats_),
        is_client_(call.coordinator_ == nullptr),
        request_(std::move(request)) {}

  void Start() {
    started_at_ = heard_at_ = transport_.Now();
    Send();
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
    // Longer than the coordinator waits, since its account is the better one if the server is gone.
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
  Request request_;
  std::string name_ = request_.server.ToString();
  double started_at_ = 0;
  double sent_at_ = 0;
  double heard_at_ = 0;
};

void RetriedCall::Add(Request request) {
  requests_.push_back(std::make_shared<Attempts>(*this, std::move(request)));
}

std::vector<Reader> RetriedCall::Await(const std::function<void()>& keep_waiting) {
  std::exception_ptr failure;
  const auto start = [&] {
    for (const auto& request : requests_) request->Start();
  };
  const auto done = [&] {
    if (std::ranges::all_of(requests_,
                            [](const auto& request) { return request->reply.has_value(); }))
      return true;
    if (coordinator_ != nullptr && !coordinator_->in_session())
      failure = std::make_exception_ptr(SessionOver());
    for (const auto& request : requests_) {
      if (!failure) failure = request->failure;
    }
    for (const auto& request : requests_) request->abandoned = failure != nullptr;
    return failure != nullptr;
  };
  const double started_at = transport_.Now();
  try {
    keep_waiting ? AwaitInSlices(transport_, start, done, keep_waiting)
                 : transport_.Await(start, done);
  } catch (const std::exception&) {
    transport_.RunNow([&] {
      for (const auto& request : requests_) request->abandoned = true;
    });
    throw;
  }
  if (counts_as_waiting_) stats_.waiting_seconds += transport_.Now() - started_at;
  if (failure) std::rethrow_exception(failure);

  std::vector<Reader> replies;
  replies.reserve(requests_.size());
  for (const auto& request : requests_) replies.push_back(std::move(request->reply).value());
  return replies;
}

}  // namespace rowmill
