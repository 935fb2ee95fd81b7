#include "jobs/monitor/page.h"

#include <fmt/format.h>
#include <nlohmann/json.hpp>

#include <algorithm>
#include <filesystem>

#include "base/os/plain_files.h"

namespace rowmill::jobs {

// Defined by the build, from page/assets.cc.in.
extern const char* const kPageMarkup;
extern const char* const kPageStyle;
extern const char* const kPageScript;

std::vector<PageFile> PageFiles(const JobFolder& folder, const JobStatus& status) {
  const size_t limit =
      std::min<size_t>(256 << 10, (16 << 20) / std::max<size_t>(status.tasks.size(), 1));
  std::vector<PageFile> files = {
      {.name = "usage", .path = folder.UsagePath(), .limit = 64 << 20},
      {.name = "events", .path = folder.EventsPath(), .limit = 256 << 10}};
  for (const auto& [task, stream, path] : folder.Logs(status)) {
    if (task.empty()) continue;
    files.push_back({.name = std::filesystem::path(path).filename(), .path = path, .limit = limit});
  }
  return files;
}

std::string PageSnapshot(const JobFolder& folder, const JobStatus& status) {
  Json files = Json::array();
  for (const auto& [name, path, limit] : PageFiles(folder, status)) {
    const uint64_t start = StartOfLastLines(path, SIZE_MAX, limit);
    files.push_back({{"name", name}, {"start", start}, {"text", ReadFrom(path, start, limit)}});
  }
  return Dump({{"status", status}, {"files", std::move(files)}});
}

std::string JobPage(const std::string& snapshot) {
  // Without a '<', no log line can end the element that holds the data.
  std::string data;
  for (const char c : snapshot) c == '<' ? data.append("\\u003c") : data.append(1, c);
  return fmt::format(fmt::runtime(kPageMarkup), fmt::arg("style", kPageStyle),
                     fmt::arg("data", data), fmt::arg("script", kPageScript));
}

}  // namespace rowmill::jobs
