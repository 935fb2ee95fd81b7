#include "cluster/task_process.h"

#include <algorithm>
#include <chrono>
#include <csignal>
#include <cstdlib>

#include "base/build_info.h"
#include "base/error.h"
#include "base/os/process.h"
#include "base/text.h"
#include "cluster/membership/discovery.h"
#include "cluster/rpc/grpc_transport.h"
#include "io/file_system.h"
#include "kernels/isa.h"

namespace rowmill::cluster {

std::optional<JobKey> FindKey(const TaskOptions& options, const std::string& folder) {
  if (options.insecure) return std::nullopt;
  if (!options.key_file.empty()) return JobKey::FromFile(options.key_file);
  const std::string secret = ProcessVariable("ROWMILL_KEY");
  if (secret.empty() && io::IsUrl(folder)) {
    throw InputError(
        "{}: a job's key is never put in a bucket, so give every task the same one in --key-file "
        "or ROWMILL_KEY. Make one with: openssl rand -hex 32",
        folder);
  }
  return secret.empty() ? JobKey::FromFileOrNew(io::JoinPath(folder, "job.key"))
                        : JobKey(secret, "ROWMILL_KEY");
}

TaskProcess::TaskProcess(const TaskOptions& options, const std::string& folder, TaskName name,
                         uint32_t local_rank)
    : metrics_file(name, stats) {
  std::signal(SIGPIPE, SIG_IGN);  // A peer that hangs up is an error to handle.
  config.name = name;
  config.timeouts.timeout = options.timeout.value_or(config.timeouts.timeout);
  config.timeouts.start_seconds = std::atof(ProcessVariable(kStartSecondsVariable).c_str());
  config.config_fingerprint["version"] = Version();
  config.isa = CurrentIsa();
  config.incarnation = static_cast<uint64_t>(
      std::chrono::nanoseconds(std::chrono::system_clock::now().time_since_epoch()).count());
  if (!options.metrics.empty()) {
    net::Address address = net::Address::Parse(
        std::ranges::all_of(options.metrics, IsDigit) ? ':' + options.metrics : options.metrics,
        "--metrics");
    if (address.port != 0 && local_rank > uint32_t{UINT16_MAX} - address.port)
      throw InputError("--metrics leaves {} no port: give a lower one", name.ToString());
    if (address.port != 0) address.port += static_cast<uint16_t>(local_rank);
    metrics.emplace(address, name, stats);
  }
  transport = MakeGrpcTransport({FindKey(options, folder)});
}

}  // namespace rowmill::cluster
