// The routes of `rowmill serve`.
#pragma once

#include <string>

#include "net/http_server.h"
#include "serve/live_model.h"
#include "serve/prediction_stats.h"
#include "serve/request_stats.h"

namespace rowmill::serve {

// Answers HTTP requests from a live model, from its construction until its destruction, which lets
// the requests in progress finish.
class Service {
 public:
  // `token` is what clients must show. Only a loopback address can do without one. Throws an
  // InputError if it cannot listen. `model` and `stats` must outlive this.
  Service(const LiveModel& model, net::HttpServer::Options options, std::string token,
          RequestStats& stats);

  const net::HttpServer& server() const { return server_; }

 private:
  net::HttpServer::Route Route(const net::HttpRequest& head);
  std::string AskModel(const std::string& path, std::string body);
  net::HttpResponse Answered(const net::HttpRequest& request, std::string json);
  std::string Metrics() const;

  const LiveModel& model_;
  const std::string token_;
  RequestStats& stats_;
  PredictionStats predictions_;
  net::HttpServer server_;  // Last, so that it stops first.
};

}  // namespace rowmill::serve
