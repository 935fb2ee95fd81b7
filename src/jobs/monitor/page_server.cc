#include "jobs/monitor/page_server.h"

#include <fmt/core.h>
#include <nlohmann/json.hpp>

#include <algorithm>

#include "base/os/clock.h"
#include "base/os/plain_files.h"
#include "base/os/process.h"
#include "cluster/rpc/job_key.h"

namespace rowmill {
namespace {

constexpr double kViewerTimeout = 3;

HttpResponse FileResponse(const std::vector<PageFile>& files, const HttpRequest& request) {
  const auto file = std::ranges::find(files, request.Parameter("name"), &PageFile::name);
  if (file == files.end()) throw HttpError(404, "the job has no such file");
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
      token_(JobKey::NewSecret().substr(0, 32)),
      server_({.address = {"127.0.0.1", port},
               .threads = 2,
               .limits = {.connections = 64, .body_bytes = 0}},
              "--page-port") {
  url_ = fmt::format("http://{}/?token={}", server_.address().ToString(), token_);
}

void PageServer::Start(const JobStatus& status) {
  Show(status);
  files_ = PageFiles(folder_, status);
  server_.Start({[this](const HttpRequest& head) -> HttpServer::Compute {
    if (!JobKey::IsSameProof(head.Parameter("token"), token_))
      throw HttpError(403, "Open the whole address that rowmill printed, with its token.");
    RequireMethod(head, "GET");
    return [this](const HttpRequest& request) {
      HttpResponse response = Answer(request);
      response.headers.emplace_back("Cache-Control", "no-store");
      response.headers.emplace_back("X-Content-Type-Options", "nosniff");
      return response;
    };
  }});
}

HttpResponse PageServer::Answer(const HttpRequest& request) {
  const std::string path = request.Path();
  if (path == "/") return {.type = "text/html; charset=utf-8", .body = JobPage()};
  if (path == "/file") return FileResponse(files_, request);
  if (path == "/status") {
    wanted_until_ = Now() + kViewerTimeout;
    return {.type = "application/json", .body = Dump(Status())};
  }
  if (path != "/snapshot") throw HttpError(404, "there is no such page");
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

}  // namespace rowmill
