#include <fmt/format.h>
#include <nlohmann/json.hpp>

#include "api/results.h"
#include "base/build_info.h"
#include "base/text.h"
#include "cli/commands.h"
#include "kernels/isa.h"
#include "train/doctor.h"
#include "train/train_options.h"

namespace rowmill::cli {

void DoctorCommand(CommandLine& line) {
  train::MachineOptions machine;
  line.Parse(machine.List());
  PinIsa(machine.isa);

  const train::Setup setup = train::Setup::Current();
  const train::Measurements m = train::Measure();
  std::vector<std::string> warnings = train::Warnings(setup, machine.ThreadCount());
  for (std::string& warning : train::Warnings(m)) warnings.push_back(std::move(warning));

  std::string text = api::Line("build", fmt::format("rowmill {}, {}", Version(), setup.build_type));
  text += api::Line("cpu", fmt::format("{}, {} usable core{}", setup.cpu, setup.cores,
                                       setup.cores == 1 ? "" : "s"));
  text += api::Line("isa",
                    fmt::format("{} (available: {})", setup.isa, Join(setup.supported_isas, ", ")));
  text += api::Line("huge pages", setup.huge_pages);
  text +=
      api::Line("matrices",
                fmt::format("{:.0f} GFLOP/s on one core, {:.0f}% of its peak of {:.0f}",
                            m.matrix_gflops, 100 * m.matrix_gflops / m.peak_gflops, m.peak_gflops));
  if (m.peak_bf16_gflops > 1.4 * m.peak_gflops) {
    text += api::Line("bf16", fmt::format("a peak of {:.0f} GFLOP/s, so --precision bf16 may pay",
                                          m.peak_bf16_gflops));
  }
  text +=
      api::Line("rows", fmt::format("{} updates/s on one core, {:.0f}% of its memory's peak of {}",
                                    FormatRate(m.rows_per_second),
                                    100 * m.rows_per_second / m.peak_rows_per_second,
                                    FormatRate(m.peak_rows_per_second)));
  for (const std::string& warning : warnings) text += api::Line("warning", warning);
  if (warnings.empty()) text += api::Line("verdict", "no problems found");

  line.Print({{"ok", warnings.empty()},
              {"warnings", warnings},
              {"version", Version()},
              {"build_type", setup.build_type},
              {"cpu", setup.cpu},
              {"cores", setup.cores},
              {"isa", setup.isa},
              {"supported_isas", setup.supported_isas},
              {"huge_pages", setup.huge_pages},
              {"matrix_gflops", m.matrix_gflops},
              {"peak_gflops", m.peak_gflops},
              {"peak_bf16_gflops", m.peak_bf16_gflops},
              {"rows_per_second", m.rows_per_second},
              {"peak_rows_per_second", m.peak_rows_per_second}},
             text);
}

}  // namespace rowmill::cli
