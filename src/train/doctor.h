// The checks of `rowmill doctor`.
#pragma once

#include <string>
#include <vector>

namespace rowmill::train {

// What decides rowmill's speed on this machine.
struct Setup {
  std::string cpu;
  std::string isa;
  std::vector<std::string> supported_isas;
  std::string build_type;
  bool optimised = true;
  int cores = 1;
  std::string huge_pages;

  static Setup Current();
};

// One core's speed on the two kinds of hot kernel, each beside the machine's own limit.
struct Measurements {
  double peak_gflops = 0;  // Multiply-adds alone, on the best instruction set.
  double peak_bf16_gflops = 0;
  double matrix_gflops = 0;
  double peak_rows_per_second = 0;  // Random rows of a large table touched, and no more.
  double rows_per_second = 0;       // The same rows given an Adagrad step.
};

// Takes about a second and 256 MiB.
Measurements Measure();

// Each names a cause of slowness and its cure. `threads` is how many will be busy.
std::vector<std::string> Warnings(const Setup& setup, int threads);
std::vector<std::string> Warnings(const Measurements& measurements);

}  // namespace rowmill::train
