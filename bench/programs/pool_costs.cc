// What a pool of two threads takes for a task and for a loop. bench/cores.py needs both.

#include <fmt/format.h>

#include <algorithm>
#include <atomic>

#include "base/thread_pool.h"
#include "measure.h"

int main() {
  rowmill::ThreadPool pool(2);
  // Both threads do nothing but take tasks, so the counter moves between their caches.
  constexpr size_t kTasks = 10'000;
  const double tasks_a_second = rowmill::BestRate([&] {
    pool.ForEach("empty", kTasks, [](size_t /*task*/) {});
    return kTasks;
  });
  // Neither task ends before the other has begun, so each loop must call the helper and wait for
  // it.
  const double loops_a_second = rowmill::BestRate([&] {
    std::atomic<int> begun = 0;
    pool.ForEach("meet", 2, [&](size_t /*task*/) {
      ++begun;
      while (begun != 2) continue;
    });
    return 1;
  });
  fmt::print("{{\"task_seconds\": {}, \"barrier_seconds\": {}}}\n", 1 / tasks_a_second,
             1 / loops_a_second);
}
