#include "base/trace.h"

#include <fmt/format.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <deque>
#include <iterator>
#include <memory>
#include <mutex>
#include <string>
#include <vector>

#include "base/os/clock.h"

namespace rowmill::trace {
namespace {

struct Record {
  const char* name;
  Kind kind;
  uint64_t id;
  double begin;
  double end;
};

// Only End ever waits for the lock.
struct ThreadLog {
  std::mutex mutex;
  std::deque<Record> records;
};

struct Recording {
  std::mutex mutex;
  std::vector<std::shared_ptr<ThreadLog>> threads;
  double origin = 0;
  std::atomic<uint64_t> last_id = 0;
  std::atomic<uint64_t> events = 0;
};

Recording& TheRecording() {
  static Recording recording;
  return recording;
}

ThreadLog& OwnLog() {
  thread_local const std::shared_ptr<ThreadLog> own = [] {
    const std::lock_guard lock(TheRecording().mutex);
    return TheRecording().threads.emplace_back(std::make_shared<ThreadLog>());
  }();
  return *own;
}

// Perfetto draws an arrow from a job's start to the job, and on to the wait for it.
void AppendRecord(const Record& record, size_t thread, double origin, std::string& out) {
  constexpr std::array kCategories = {"span", "loop", "task", "start", "job", "wait"};
  const auto to = std::back_inserter(out);
  fmt::format_to(
      to,
      R"({{"ph":"X","name":"{}","cat":"{}","pid":{},"tid":{},"ts":{:.3f},"dur":{:.3f},"args":{{"id":{}}})",
      record.name, kCategories[static_cast<size_t>(record.kind)], getpid(), thread,
      (record.begin - origin) * 1e6, (record.end - record.begin) * 1e6, record.id);
  if (record.kind >= Kind::kStart) {
    fmt::format_to(to, R"(,"bind_id":{},"flow_in":{},"flow_out":{})", record.id,
                   record.kind != Kind::kStart, record.kind != Kind::kWait);
  }
  out += "},\n";
}

}  // namespace

void Begin() {
  Recording& recording = TheRecording();
  OwnLog();  // The caller's thread comes first.
  End([](std::string_view /*text*/) {});
  recording.origin = Now();
  recording.events = 0;
  is_recording = true;
}

void End(FunctionRef<void(std::string_view)> write) {
  is_recording = false;
  Recording& recording = TheRecording();
  const std::lock_guard lock(recording.mutex);
  std::string text = "{\"traceEvents\":[\n";
  for (size_t thread = 0; thread < recording.threads.size(); ++thread) {
    ThreadLog& log = *recording.threads[thread];
    const std::lock_guard own(log.mutex);
    for (; !log.records.empty(); log.records.pop_front()) {
      AppendRecord(log.records.front(), thread + 1, recording.origin, text);
      if (text.size() < 1 << 20) continue;
      write(text);
      text.clear();
    }
  }
  write(text);
  write(fmt::format(
      R"({{"ph":"M","name":"process_name","pid":{},"args":{{"name":"rowmill"}}}}],"dropped_events":{}}})"
      "\n",
      getpid(), std::max<uint64_t>(recording.events, kMostEvents) - kMostEvents));
}

uint64_t NewId() {
  return is_recording.load(std::memory_order_relaxed) ? ++TheRecording().last_id : 0;
}

void Event::Open() {
  if (TheRecording().events++ >= kMostEvents) name_ = nullptr;
  begin_ = Now();
}

void Event::Close() const {
  const Record record{.name = name_, .kind = kind_, .id = id_, .begin = begin_, .end = Now()};
  ThreadLog& log = OwnLog();
  const std::lock_guard lock(log.mutex);
  log.records.push_back(record);
}

}  // namespace rowmill::trace
