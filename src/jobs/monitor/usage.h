// What a task uses and achieves. A figure that cannot be measured is absent.
#pragma once

#include <map>
#include <string>
#include <string_view>
#include <vector>

namespace rowmill::jobs {

using Figures = std::map<std::string, double>;

// A *reading* has totals so far, and levels:
//   totals  seconds, cpu_seconds, sent_bytes, received_bytes
//   levels  memory_bytes, gpu_percent, gpu_memory_bytes
// and from a rowmill task:
//   totals  running_seconds, busy_seconds, examples, loss
//   levels  step, rows

// Adds the figures in the metrics files of a task's rowmill processes, given one after another.
void AddTrainingFigures(std::string_view metrics, Figures& reading);

inline constexpr const char* kVisibleGpus = "CUDA_VISIBLE_DEVICES";

// Prints a line for each GPU.
std::vector<std::string> GpuQuery();
// From that query's output, the GPUs' indices.
std::vector<std::string> GpuIndices(std::string_view listing);
// Adds the use of the GPUs that `visible` names, as CUDA_VISIBLE_DEVICES would.
void AddGpuFigures(std::string_view listing, std::string_view visible, Figures& reading);

// The levels of `now`, with its totals as rates since `before`: cpus, sent_bytes_per_second,
// received_bytes_per_second, examples_per_second, loss and busy_share.
Figures Rates(const Figures& before, const Figures& now);

}  // namespace rowmill::jobs
