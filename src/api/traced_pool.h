// The threads of a command, with the trace that --trace asks for.

#pragma once

#include <optional>
#include <string>

#include "base/options.h"
#include "base/thread_pool.h"
#include "base/trace.h"
#include "io/output_file.h"

namespace rowmill::api {

struct TraceOptions {
  std::string file;
  std::optional<int64_t> threads;

  OptionList List();
};

// The trace covers its lifetime, and is written even if the command fails.
class TracedPool {
 public:
  // A task of a cluster gives its name, which goes before the file's extension.
  TracedPool(const TraceOptions& options, int threads, const std::string& task = "");
  ~TracedPool();

  ThreadPool& pool() { return pool_; }

 private:
  std::optional<io::OutputFile> file_;
  std::optional<trace::Event> whole_;
  ThreadPool pool_;
};

}  // namespace rowmill::api
