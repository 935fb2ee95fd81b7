#include "api/traced_pool.h"

#include <filesystem>

#include "base/error.h"
#include "base/log.h"

namespace rowmill::api {

OptionList TraceOptions::List() {
  return {{"trace", &file, "FILE", "Record what each thread does, for Perfetto"},
          {"trace-threads", &threads, "N",
           "With --trace: cut the work up as for N threads, to model a larger machine", 1, 1024}};
}

TracedPool::TracedPool(const TraceOptions& options, int threads, const std::string& task)
    : pool_(threads, static_cast<int>(options.threads.value_or(0))) {
  if (options.file.empty()) return;
  std::filesystem::path path = options.file;
  if (!task.empty()) path.replace_extension(task + path.extension().string());
  file_.emplace(path);
  trace::Begin();
  whole_.emplace("command");
}

TracedPool::~TracedPool() {
  if (!file_) return;
  whole_.reset();
  try {
    trace::End([&](std::string_view text) { file_->Write(text); });
    file_->Finish();
  } catch (const std::exception& error) {
    log::Warning("the trace was not written: {}", error.what());
  }
}

}  // namespace rowmill::api
