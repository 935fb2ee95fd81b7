// The HTTP server of the job page.
#pragma once

#include <atomic>
#include <cstdint>
#include <mutex>
#include <string>
#include <vector>

#include "jobs/job_folder.h"
#include "jobs/monitor/page.h"
#include "net/http_server.h"

namespace rowmill::jobs {

// Serves a job's page on loopback, to those who have its URL.
class PageServer {
 public:
  // Port 0 is any free one.
  PageServer(JobFolder folder, uint16_t port);

  void Start(const JobStatus& status);
  const std::string& url() const { return url_; }
  void Show(const JobStatus& status);
  // When the job is over, gives a page that is open a moment to fetch all of it.
  void LetViewerFinish() const;

 private:
  net::HttpResponse Answer(const net::HttpRequest& request);
  JobStatus Status() const;

  const JobFolder folder_;
  const std::string token_;
  std::string url_;
  std::vector<PageFile> files_;
  mutable std::mutex mutex_;
  JobStatus status_;
  std::atomic<double> wanted_until_{0};
  net::HttpServer server_;  // Last, so that it stops first.
};

}  // namespace rowmill::jobs
