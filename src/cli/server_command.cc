#include <nlohmann/json.hpp>

#include "base/log.h"
#include "base/os/interrupt.h"
#include "cli/commands.h"
#include "cluster/roles.h"
#include "cluster/task_process.h"
#include "kernels/isa.h"
#include "train/train_options.h"

namespace rowmill::cli {

void ServerCommand(CommandLine& line) {
  std::string folder;
  cluster::TaskOptions options;
  train::MachineOptions machine;
  train::MemoryOptions memory;
  OptionList flags;
  Append(flags, "Server",
         {{"dir", &folder, "DIR", "Where the tables are restored from and saved"}});
  Append(flags, "Server", options.List());
  Append(flags, "Machine", machine.List());
  Append(flags, "Machine", memory.List());
  line.Parse(flags);
  if (folder.empty()) throw InputError("--dir is required: the folder for the tables");
  PinIsa(machine.isa);

  cluster::TaskProcess task(options, folder, {cluster::Role::kServer, 0}, 0);
  task.config.config_fingerprint["number of servers"] = "1";
  task.config.memory = memory.Policy();
  ThreadPool pool(machine.ThreadCount());
  const auto announce = [](const std::string& address) { log::Info("listening on {}", address); };
  cluster::RunStandingServer(*task.transport, task.config,
                             {options.listen.empty() ? "127.0.0.1:0" : options.listen, announce},
                             folder, io::SystemFiles(), pool, task.stats,
                             [] { return InterruptRequested(); });
  line.Print({{"rows", task.stats.rows.load()}, {"step", task.stats.step.load()}}, "");
}

}  // namespace rowmill::cli
