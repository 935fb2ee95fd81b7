#include "serve/service.h"

#include <fmt/ranges.h>
#include <openssl/crypto.h>
#include <nlohmann/json.hpp>

#include <algorithm>
#include <array>
#include <utility>

#include "base/os/clock.h"
#include "base/os/machine.h"
#include "base/text.h"
#include "serve/api.h"
#include "serve/recommend_api.h"

namespace rowmill::serve {
namespace {

constexpr const char* kJson = "application/json";
constexpr std::array<std::string_view, 4> kModelPaths = {"/v1/predict", "/v1/embeddings",
                                                         "/v1/recommend", "/v1/links"};

// A web page can reach loopback by pointing a name of its own there, and then sends that name.
bool NamesLoopback(std::string_view host) {
  const bool bracketed = host.starts_with('[');
  host = bracketed ? host.substr(1, host.find(']') - 1) : host.substr(0, host.find(':'));
  return host.empty() || net::Address{std::string(host)}.is_loopback();
}

void RequireAccess(const net::HttpRequest& request, const std::string& token) {
  if (token.empty()) {
    if (NamesLoopback(request.Header("Host"))) return;
    throw net::HttpError(403,
                         "Host: it must be localhost or a loopback address. To serve under other "
                         "names, start the server with --token-file");
  }
  constexpr std::string_view kScheme = "Bearer ";
  const std::string_view shown = request.Header("Authorization");
  if (shown.size() == kScheme.size() + token.size() &&
      EqualsIgnoringCase(shown.substr(0, kScheme.size()), kScheme) &&
      CRYPTO_memcmp(&shown[kScheme.size()], token.data(), token.size()) == 0) {
    return;
  }
  throw net::HttpError(401, "Authorization: it must be 'Bearer' and the server's token",
                       {{"WWW-Authenticate", "Bearer"}});
}

}  // namespace

Service::Service(const LiveModel& model, net::HttpServer::Options options, std::string token,
                 RequestStats& stats)
    : model_(model),
      token_(std::move(token)),
      stats_(stats),
      server_(std::move(options), "--listen") {
  ROWMILL_CHECK(!token_.empty() || server_.address().is_loopback());
  const auto refuse = [this](const net::HttpError& error) {
    stats_.CountFailure(error.status());
    return net::HttpResponse{.type = kJson, .body = Dump({{"error", error.what()}}) + '\n'};
  };
  server_.Start({[this](const net::HttpRequest& head) { return Route(head); }, refuse});
}

net::HttpServer::Route Service::Route(const net::HttpRequest& head) {
  const std::string path = head.Path();
  if (path == "/healthz") {
    net::RequireMethod(head, "GET");
    return net::HttpResponse{.body = "ok\n"};
  }
  RequireAccess(head, token_);
  if (path == "/metrics") {
    net::RequireMethod(head, "GET");
    return net::HttpResponse{.type = net::PrometheusText::kContentType, .body = Metrics()};
  }
  if (std::ranges::count(kModelPaths, path) == 0) {
    throw net::HttpError(404,
                         fmt::format("there is no '{}'. The paths are {}, /healthz and /metrics",
                                     Printable(path), fmt::join(kModelPaths, ", ")));
  }
  net::RequireMethod(head, "POST");
  return [this, path](net::HttpRequest& request) {
    return Answered(request, AskModel(path, std::move(request.body)));
  };
}

std::string Service::AskModel(const std::string& path, std::string body) {
  const auto [lock, clicks, recommender, graph] = model_.Use();
  if (path == "/v1/predict" && clicks != nullptr)
    return AnswerPredict(*clicks, std::move(body), &predictions_);
  if (path == "/v1/embeddings" && clicks != nullptr)
    return AnswerEmbeddings(*clicks, std::move(body));
  if (path == "/v1/recommend" && recommender != nullptr)
    return AnswerRecommend(*recommender, std::move(body));
  if (path == "/v1/predict" && graph != nullptr) return graph->AnswerPredict(std::move(body));
  if (path == "/v1/embeddings" && graph != nullptr) return graph->AnswerEmbeddings(std::move(body));
  if (path == "/v1/links" && graph != nullptr) return graph->AnswerLinks(std::move(body));
  throw InputError("this model does not answer {}. Ask {}", path,
                   clicks != nullptr  ? "/v1/predict or /v1/embeddings"
                   : graph != nullptr ? "/v1/predict, /v1/embeddings or /v1/links"
                                      : "/v1/recommend");
}

net::HttpResponse Service::Answered(const net::HttpRequest& request, std::string json) {
  stats_.CountAnswer(Now() - request.arrived_at);
  return {.type = kJson, .body = std::move(json)};
}

std::string Service::Metrics() const {
  const LiveModel::Checkpoint checkpoint = model_.checkpoint();
  net::PrometheusText metrics;
  const auto add = [&](std::string_view name, std::string_view help, uint64_t value) {
    metrics.Add(name, help, static_cast<double>(value));
  };
  add("step", "The training step of the model being served.", checkpoint.step);
  metrics.Add("model_info", "Its digest, as a label.", 1,
              net::PrometheusText::Label("digest", checkpoint.digest));
  add("rows", "Its table rows.", checkpoint.rows);
  add("reloads_total", "Checkpoints taken up since the start.", model_.reloads());
  add("failed_reloads_total", "Attempts at that which failed.", model_.failed_reloads());
  add("peak_memory_bytes", "The most resident memory so far.", PeakMemoryBytes());
  predictions_.AddTo(metrics);
  stats_.AddTo(metrics);
  return metrics.text();
}

}  // namespace rowmill::serve
