#include "train/doctor.h"

#include <fmt/format.h>

#include <algorithm>
#include <numeric>

#include "base/build_info.h"
#include "base/function_ref.h"
#include "base/memory.h"
#include "base/os/clock.h"
#include "base/os/machine.h"
#include "base/random.h"
#include "kernels/dense/gemm.h"
#include "kernels/isa.h"
#include "kernels/sparse/update.h"
#include "table/optimizer.h"

namespace rowmill::train {
namespace {

// The best rate of many short runs, so that other load on the machine does little harm. `work`
// returns how much it did.
double BestRate(FunctionRef<double()> work) {
  constexpr double kSeconds = 0.15;
  double best = 0;
  const double until = Now() + kSeconds;
  for (int run = 0; run < 3 || Now() < until; ++run) {
    const double start = Now();
    const double amount = work();
    best = std::max(best, amount / (Now() - start));
  }
  return best;
}

double MatrixFlops() {
  constexpr size_t kRows = 132;
  constexpr size_t kWidth = 400;
  const std::vector<float> values(kWidth * kWidth, 0.01F);
  std::vector<float> out(kRows * kWidth);
  kernels::PackedMatrix weights;
  weights.Resize(kWidth, kWidth);
  weights.Pack({values.data(), kWidth, kWidth});
  return BestRate([&] {
    kernels::Affine({values.data(), kRows, kWidth}, weights, values.data(), true,
                    {out.data(), kRows, kWidth});
    return 2.0 * kRows * kWidth * kWidth;
  });
}

void MeasureRows(Measurements& result) {
  constexpr size_t kRows = size_t{1} << 21;
  constexpr size_t kWidth = 16;
  constexpr size_t kStep = 8192;
  const Region memory(kRows * 2 * kWidth * sizeof(float));
  const Matrix table{memory.as<float>(), kRows, 2 * kWidth};
  std::fill_n(table.data, table.rows * table.cols, 1.0F);
  std::vector<uint32_t> order(kRows);
  std::iota(order.begin(), order.end(), 0);
  Random(0, Purpose::kShuffle).Shuffle(std::span(order));
  size_t next = 0;
  const auto next_rows = [&] { return &order[next++ * kStep % kRows]; };

  result.peak_rows_per_second = BestRate([&] {
    constexpr size_t kAhead = 16;
    const uint32_t* rows = next_rows();
    for (size_t i = 0; i < kStep; ++i) {
      if (i + kAhead < kStep) Prefetch(table[rows[i + kAhead]], table.cols * sizeof(float));
      table[rows[i]][0] += 1;
      table[rows[i]][kWidth] += 1;
    }
    return static_cast<double>(kStep);
  });
  const kernels::Update adagrad = table::Optimizer().At(1, kWidth);
  const std::vector<float> gradients(kStep * kWidth, 0.01F);
  result.rows_per_second = BestRate([&] {
    kernels::Apply(adagrad, {gradients.data(), kStep, kWidth}, next_rows(), table);
    return static_cast<double>(kStep);
  });
}

}  // namespace

Setup Setup::Current() {
  return {.cpu = CpuName(),
          .isa = CurrentIsa(),
          .supported_isas = SupportedIsas(),
          .build_type = BuildType(),
          .optimised = IsOptimisedBuild(),
          .cores = UsableCores(),
          .huge_pages = HugePageMode()};
}

Measurements Measure() {
  Measurements result;
  const std::string pinned = CurrentIsa();
  PinIsa("");
  result.peak_gflops = BestRate([] { return kernels::BurnMultiplyAdds(200'000); }) / 1e9;
  result.peak_bf16_gflops =
      BestRate([] { return kernels::BurnMultiplyAdds(200'000, kernels::Precision::kBf16); }) / 1e9;
  PinIsa(pinned);
  result.matrix_gflops = MatrixFlops() / 1e9;
  MeasureRows(result);
  return result;
}

std::vector<std::string> Warnings(const Setup& setup, int threads) {
  std::vector<std::string> warnings;
  if (!setup.optimised) {
    warnings.push_back(
        fmt::format("this build ({}) is many times slower than an optimised one. Build with "
                    "scripts/build, or with -DCMAKE_BUILD_TYPE=Release",
                    setup.build_type));
  }
  const std::string& best = setup.supported_isas.front();
  if (setup.isa == "scalar" || setup.isa == "sse4") {
    warnings.push_back(
        setup.isa != best
            ? fmt::format("--isa {} is a slow path, several times slower than this CPU's {}. Leave "
                          "the flag out",
                          setup.isa, best)
            : fmt::format("this CPU offers only {}, a slow path several times slower than AVX2. In "
                          "a virtual machine, pass the host's CPU model through (QEMU: -cpu host)",
                          best));
  }
  if (setup.huge_pages == "never") {
    warnings.emplace_back(
        "transparent huge pages are off, which slows large tables by about a third. As root: echo "
        "madvise > /sys/kernel/mm/transparent_hugepage/enabled");
  }
  if (threads > setup.cores) {
    warnings.push_back(
        fmt::format("{} threads on {} usable core{} will wait for each other. Lower --threads, or "
                    "raise the CPU limit",
                    threads, setup.cores, setup.cores == 1 ? "" : "s"));
  }
  return warnings;
}

std::vector<std::string> Warnings(const Measurements& measurements) {
  std::vector<std::string> warnings;
  const auto check = [&](std::string_view what, double share, double least) {
    if (share >= least) return;
    warnings.push_back(
        fmt::format("{} run at {:.0f}% of this machine's peak, and should reach {:.0f}% or more. "
                    "Deal with any warning above; then try again on an idle machine",
                    what, 100 * share, 100 * least));
  };
  check("matrix products", measurements.matrix_gflops / measurements.peak_gflops, 0.4);
  check("row updates", measurements.rows_per_second / measurements.peak_rows_per_second, 0.2);
  return warnings;
}

}  // namespace rowmill::train
