#include "jobs/page_server.h"

#include <fmt/core.h>
#include <httplib.h>
#include <nlohmann/json.hpp>

#include <algorithm>

#include "base/clock.h"
#include "cluster/job_key.h"
#include "jobs/plain_files.h"
#include "jobs/process.h"

namespace rowmill {
namespace {

using httplib::Request;
using httplib::Response;

constexpr double kViewerPatience = 3;

void ServeFile(const std::vector<PageFile>& files, const Request& request, Response& response) {
  const auto file = std::ranges::find(files, request.get_param_value("name"), &PageFile::name);
  if (file == files.end()) {
    response.status = 404;
    return;
  }
  const uint64_t size = SizeOf(file->path);
  const uint64_t start =
      std::max<uint64_t>(std::strtoull(request.get_param_value("from").c_str(), nullptr, 10),
                         size - std::min<uint64_t>(size, file->limit));
  response.set_header("X-Start", std::to_string(start));
  response.set_content(ReadFrom(file->path, start, file->limit), "application/octet-stream");
}

}  // namespace

PageServer::PageServer(JobFolder folder, uint16_t port)
    : folder_(std::move(folder)),
      token_(JobKey::NewSecret().substr(0, 32)),
      server_({"127.0.0.1", port}, "--page-port") {
  url_ = fmt::format("http://{}/?token={}", server_.address().ToString(), token_);
}

void PageServer::Start(const JobStatus& status) {
  Show(status);
  httplib::Server& routes = server_.routes();
  routes.set_default_headers(
      {{"Cache-Control", "no-store"}, {"X-Content-Type-Options", "nosniff"}});
  routes.set_pre_routing_handler([this](const Request& request, Response& response) {
    if (JobKey::IsSameProof(request.get_param_value("token"), token_))
      return httplib::Server::HandlerResponse::Unhandled;
    response.status = 403;
    response.set_content("Open the whole address that rowmill printed, with its token.\n",
                         "text/plain");
    return httplib::Server::HandlerResponse::Handled;
  });
  routes.Get("/", [](const Request& /*request*/, Response& response) {
    response.set_content(JobPage(), "text/html; charset=utf-8");
  });
  routes.Get("/status", [this](const Request& /*request*/, Response& response) {
    wanted_until_ = Now() + kViewerPatience;
    response.set_content(Dump(ToJson(Status())), "application/json");
  });
  routes.Get("/file",
             [files = PageFiles(folder_, status)](const Request& request, Response& response) {
               ServeFile(files, request, response);
             });
  routes.Get("/snapshot", [this](const Request& /*request*/, Response& response) {
    response.set_content(PageSnapshot(folder_, Status()), "application/json");
    wanted_until_ = Now() + 0.2;
  });
  server_.Start();
}

void PageServer::Show(const JobStatus& status) {
  const std::lock_guard lock(mutex_);
  status_ = status;
}

JobStatus PageServer::Status() const {
  const std::lock_guard lock(mutex_);
  return status_;
}

void PageServer::LetViewerFinish() const {
  for (const double deadline = Now() + kViewerPatience;
       Now() < std::min(deadline, wanted_until_.load());)
    Sleep(0.02);
}

}  // namespace rowmill
