#include "cluster/metrics_server.h"

#include <httplib.h>

#include "base/error.h"
#include "base/log.h"
#include "base/machine.h"

namespace rowmill {

std::string RenderMetrics(TaskName task, const TaskStats& stats) {
  std::string text;
  const auto add = [&](std::string_view name, std::string_view help, auto value) {
    text += fmt::format(
        "# HELP rowmill_{0} {1}\n# TYPE rowmill_{0} {2}\nrowmill_{0}{{role=\"{3}\",index=\"{4}\"}} "
        "{5}\n",
        name, help, name.ends_with("_total") ? "counter" : "gauge", NameOf(task.role), task.index,
        value);
  };
  add("step", "The latest training step.", stats.step.load());
  add("examples_total", "Examples that this worker has trained on.", stats.examples.load());
  add("loss_total", "The loss, summed over those examples.", stats.loss.load());
  add("rows", "Table rows that this server holds.", stats.rows.load());
  add("sent_bytes_total", "Bytes of requests or replies sent.", stats.bytes_sent.load());
  add("received_bytes_total", "Bytes of requests or replies received.",
      stats.bytes_received.load());
  add("waiting_seconds_total", "Time that this worker has waited for other tasks.",
      stats.waiting_seconds.load());
  add("serving_seconds_total", "Time that this server has worked on its tables.",
      stats.serving_seconds.load());
  add("peak_memory_bytes", "The most resident memory so far.", PeakMemoryBytes());
  return text;
}

MetricsServer::MetricsServer(Address address, TaskName task, const TaskStats& stats)
    : server_(std::make_unique<httplib::Server>()) {
  server_->new_task_queue = [] { return new httplib::ThreadPool(2); };
  server_->set_payload_max_length(0)
      .set_keep_alive_max_count(1)
      .set_keep_alive_timeout(1)
      .set_read_timeout(1);
  // The default would let a second process share the port.
  server_->set_socket_options([](int socket) {
    const int yes = 1;
    setsockopt(socket, SOL_SOCKET, SO_REUSEADDR, &yes, sizeof yes);
  });
  server_->Get("/healthz", [](const httplib::Request& /*request*/, httplib::Response& response) {
    response.set_content("ok\n", "text/plain");
  });
  server_->Get("/metrics",
               [task, &stats](const httplib::Request& /*request*/, httplib::Response& response) {
                 response.set_content(RenderMetrics(task, stats), "text/plain; version=0.0.4");
               });

  const int port = address.port == 0 ? server_->bind_to_any_port(address.host)
                   : server_->bind_to_port(address.host, address.port) ? address.port
                                                                       : -1;
  if (port < 0)
    throw InputError(
        "--metrics: cannot listen on {}: the port is in use, or the address is not this machine's",
        address.ToString());
  address.port = static_cast<uint16_t>(port);
  thread_ = std::thread([this] { server_->listen_after_bind(); });
  while (!server_->is_running()) std::this_thread::yield();  // Until then, stop() would do nothing.
  log::Info("{}: metrics at http://{}/metrics", task.ToString(), address.ToString());
}

MetricsServer::~MetricsServer() {
  server_->stop();
  thread_.join();
}

}  // namespace rowmill
