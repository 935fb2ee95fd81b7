#include "cluster/metrics_file.h"

#include <chrono>
#include <condition_variable>
#include <mutex>

#include "base/error.h"
#include "base/os/clock.h"
#include "cluster/membership/discovery.h"
#include "cluster/metrics_server.h"
#include "io/file_system.h"
#include "io/output_file.h"

namespace rowmill {
namespace {

constexpr std::chrono::milliseconds kInterval(250);

void Publish(const std::string& path, TaskName task, const TaskStats& stats, double seconds) try {
  OutputFile file(path);
  file.Write(RenderMetrics(task, stats, seconds));
  file.Finish();
} catch (const Error&) {
  // A gap in a chart is no reason to stop training.
}

}  // namespace

MetricsFile::MetricsFile(TaskName task, const TaskStats& stats) {
  const std::string folder = ProcessVariable(kMetricsFolderVariable);
  if (folder.empty()) return;
  const std::string path =
      JoinPath(folder, fmt::format("{}-{}.prom", NameOf(task.role), task.index));
  thread_ = std::jthread([path, task, &stats](const std::stop_token& stop) {
    const double start = Now();
    std::mutex mutex;
    std::unique_lock lock(mutex);
    std::condition_variable_any timer;
    for (bool last = false; !last;) {
      last = timer.wait_for(lock, stop, kInterval, [&] { return stop.stop_requested(); });
      Publish(path, task, stats, Now() - start);
    }
  });
}

}  // namespace rowmill
