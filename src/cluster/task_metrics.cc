#include "cluster/task_metrics.h"

#include <chrono>
#include <condition_variable>
#include <mutex>

#include "base/log.h"
#include "base/os/clock.h"
#include "base/os/machine.h"
#include "base/os/process.h"
#include "io/file_system.h"
#include "io/output_file.h"
#include "net/prometheus.h"

namespace rowmill::cluster {

std::string RenderMetrics(TaskName task, const TaskStats& stats,
                          std::optional<double> running_seconds) {
  const std::string labels = net::PrometheusText::Label("role", NameOf(task.role)) + ',' +
                             net::PrometheusText::Label("index", std::to_string(task.index));
  net::PrometheusText metrics;
  const auto add = [&](std::string_view name, std::string_view help, auto value) {
    metrics.Add(name, help, static_cast<double>(value), labels);
  };
  add("step", "The latest training step.", stats.step.load());
  add("examples_total", "Examples that this worker has trained on.", stats.examples.load());
  add("loss_total", "The loss, summed over those examples.", stats.loss.load());
  add("rows", "Table rows that this server holds.", stats.rows.load());
  add("sent_bytes_total", "Bytes of requests or replies sent.", stats.bytes_sent.load());
  add("received_bytes_total", "Bytes of requests or replies received.",
      stats.bytes_received.load());
  add("resent_requests_total", "Requests that got no reply in time, and were sent again.",
      stats.resent.load());
  add("waiting_seconds_total", "Time that this worker has waited for other tasks.",
      stats.waiting_seconds.load());
  add("serving_seconds_total", "Time that this server has worked on its tables.",
      stats.serving_seconds.load());
  add("peak_memory_bytes", "The most resident memory so far.", PeakMemoryBytes());
  if (running_seconds) add("running_seconds_total", "Time since it started.", *running_seconds);
  return metrics.text();
}

MetricsServer::MetricsServer(net::Address address, TaskName task, const TaskStats& stats)
    : server_({.address = std::move(address), .limits = {.connections = 64, .body_bytes = 0}},
              "--metrics") {
  server_.Start({[task, &stats](const net::HttpRequest& request) {
    const std::string path = request.Path();
    if (path != "/healthz" && path != "/metrics")
      throw net::HttpError(404, "the paths are /healthz and /metrics");
    net::RequireMethod(request, "GET");
    if (path == "/healthz") return net::HttpResponse{.body = "ok\n"};
    return net::HttpResponse{.type = net::PrometheusText::kContentType,
                             .body = RenderMetrics(task, stats)};
  }});
  log::Info("{}: metrics at http://{}/metrics", task.ToString(), server_.address().ToString());
}

MetricsFile::MetricsFile(TaskName task, const TaskStats& stats) {
  const std::string folder = ProcessVariable(kMetricsFolderVariable);
  if (folder.empty()) return;
  const std::string path =
      io::JoinPath(folder, fmt::format("{}-{}.prom", NameOf(task.role), task.index));
  thread_ = std::jthread([path, task, &stats](const std::stop_token& stop) {
    constexpr std::chrono::milliseconds kInterval(250);
    const double start = Now();
    std::mutex mutex;
    std::unique_lock lock(mutex);
    std::condition_variable_any timer;
    for (bool last = false; !last;) {
      last = timer.wait_for(lock, stop, kInterval, [&] { return stop.stop_requested(); });
      try {
        io::OutputFile file(path);
        file.Write(RenderMetrics(task, stats, Now() - start));
        file.Finish();
      } catch (const Error&) {
        // A gap in a chart is no reason to stop training.
      }
    }
  });
}

}  // namespace rowmill::cluster
