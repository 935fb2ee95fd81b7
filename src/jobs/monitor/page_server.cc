#include "jobs/monitor/page_server.h"

#include <fmt/format.h>
#include <nlohmann/json.hpp>

#include <algorithm>

#include "base/os/clock.h"
#include "base/os/plain_files.h"
#include "base/os/process.h"
#include "cluster/rpc/job_key.h"

namespace rowmill::jobs {
namespace {

constexpr double kViewerTimeout = 3;

net::HttpResponse FileResponse(const std::vector<PageFile>& files,
                               const net::HttpRequest& request) {
  const auto file = std::ranges::find(files, request.Parameter("name"), &PageFile::name);
  if (file == files.end()) throw net::HttpError(404, "the job has no such file");
  const uint64_t size = SizeOf(file->path);
  const uint64_t start =
      std::max<uint64_t>(std::strtoull(request.Parameter("from").c_str(), nullptr, 10),
                         size - std::min<uint64_t>(size, file->limit));
  return {.type = "application/octet-stream",
          .body = ReadFrom(file->path, start, file->limit),
          .headers = {{"X-Start", std::to_string(start)}}};
}

}  // namespace

PageServer::PageServer(JobFolder folder, uint16_t port)
    : folder_(std::move(folder)),
      token_(cluster::JobKey::NewSecret().substr(0, 32)),
      server_({.address = {"127.0.0.1", port},
               .threads = 2,
               .limits = {.connections = 64, .body_bytes = 0}},
              "--page-port") {
  url_ = fmt::format("http://{}/?token={}", server_.address().ToString(), token_);
}

void PageServer::Start(const JobStatus& status) {
  Show(status);
  files_ = PageFiles(folder_, status);
  server_.Start({[this](const net::HttpRequest& head) -> net::HttpServer::Compute {
    if (!cluster::JobKey::IsSameProof(head.Parameter("token"), token_))
      throw net::HttpError(403, "Open the whole address that rowmill printed, with its token.");
    net::RequireMethod(head, "GET");
    return [this](const net::HttpRequest& request) {
      net::HttpResponse response = Answer(request);
      response.headers.emplace_back("Cache-Control", "no-store");
      response.headers.emplace_back("X-Content-Type-Options", "nosniff");
      return response;
    };
  }});
}

net::HttpResponse PageServer::Answer(const net::HttpRequest& request) {
  const std::string path = request.Path();
  if (path == "/") return {.type = "text/html; charset=utf-8", .body = JobPage()};
  if (path == "/file") return FileResponse(files_, request);
  if (path == "/status") {
    wanted_until_ = Now() + kViewerTimeout;
    return {.type = "application/json", .body = Dump(Status())};
  }
  if (path != "/snapshot") throw net::HttpError(404, "there is no such page");
  std::string snapshot = PageSnapshot(folder_, Status());
  wanted_until_ = Now() + 0.2;
  return {.type = "application/json", .body = std::move(snapshot)};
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
  for (const double deadline = Now() + kViewerTimeout;
       Now() < std::min(deadline, wanted_until_.load());)
    Sleep(0.02);
}

}  // namespace rowmill::jobs
