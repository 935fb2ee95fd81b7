#include "jobs/spec/launch_options.h"

#include <fmt/chrono.h>
#include <pwd.h>
#include <unistd.h>

#include <cmath>
#include <filesystem>

#include "base/error.h"
#include "base/log.h"
#include "base/text.h"
#include "cluster/rpc/job_key.h"
#include "data/cells/values.h"
#include "jobs/schedulers/scheduler.h"
#include "jobs/spec/code_folder.h"

namespace rowmill::jobs {
namespace {

constexpr double kDefaultGrace = 10;

// "8G", "8Gi" and "8GB" are all 8192. Nothing without a unit.
std::optional<double> Megabytes(std::string_view text) try {
  if (Lower(text).find_first_of("kmgt") == std::string::npos) return std::nullopt;
  return std::ceil(static_cast<double>(ParseSize(text, "")) / (1 << 20));
} catch (const InputError&) {
  return std::nullopt;  // The caller's message shows the whole form of the flag.
}

}  // namespace

Option LaunchOptions::PagePort(std::optional<int64_t>* port) {
  return {"page-port", port, "PORT", "The job page's port on loopback. Default: any free one",
          0,           65535};
}

OptionList LaunchOptions::List() {
  return {
      {.name = "on",
       .target = &on,
       .placeholder = "SCHEDULER",
       .help = "Where the job runs: local, slurm or kubernetes",
       .choices = Scheduler::Names()},
      {"logs", &logs, "DIR",
       "The folder for the job's logs and page. Default: a new one in rowmill-logs"},
      {"dry-run", &dry_run, "",
       "Print the commands, the batch script or the manifests, and run nothing"},
      {"detach", &detach, "",
       "Return once the job is submitted. See: rowmill job status|logs|page|stop"},
      PagePort(&page_port),
      {"grace", &grace, "SECONDS",
       "How long a task that is stopped has before it is killed. Default: 10", 0, 86400},
      {.name = "scheduler-arg",
       .target = &scheduler_arguments,
       .placeholder = "ARG",
       .help = "A flag for sbatch, or for kubectl or the pods; may be repeated. ROLE:FLAG is for "
               "one role",
       .items = Option::kWords},
      {"image", &image, "IMAGE", "On Kubernetes, the container image for every role"},
      {"volume", &volumes, "CLAIM:/PATH,...",
       "On Kubernetes, mount these claims, or /HOST/PATH:/PATH, in every pod"},
  };
}

void LaunchOptions::ApplyTo(JobSpec& job, const std::vector<std::string>& program) const {
  job.program = program;
  job.scheduler = on.empty() ? "local" : on;
  job.id = cluster::JobKey::NewSecret().substr(0, 16);
  const passwd* user = getpwuid(geteuid());
  job.user = user == nullptr ? std::to_string(geteuid()) : user->pw_name;
  job.user_id = geteuid();
  job.launch_folder = std::filesystem::current_path();
  job.grace_seconds = grace.value_or(kDefaultGrace);
  job.scheduler_arguments = scheduler_arguments;
  job.volumes = volumes;
  for (RoleSpec& role : job.roles) role.image = image.empty() ? role.image : image;

  const bool has_containers = Scheduler::Named(job.scheduler).has_containers();
  for (const auto& [flag, is_idle] :
       {std::pair{"scheduler-arg", !scheduler_arguments.empty() && job.scheduler == "local"},
        {"image", !image.empty() && !has_containers},
        {"volume", !volumes.empty() && !has_containers}}) {
    if (is_idle) log::Warning("--{} has no effect on {}", flag, job.scheduler);
  }
}

JobFolder LaunchOptions::FolderFor(const JobSpec& job) const {
  if (!logs.empty()) return JobFolder(logs);
  const std::time_t now = std::time(nullptr);
  std::tm local{};
  localtime_r(&now, &local);
  return JobFolder(fmt::format("{}/{}-{:%Y%m%d-%H%M%S}-{}", kDefaultLogsFolder, job.name, local,
                               job.id.substr(0, 4)));
}

Resources ParseResources(const std::vector<std::string>& items, Resources defaults,
                         const std::string& flag) {
  Resources resources = defaults;
  for (const std::string& item : items) {
    const size_t equals = item.find('=');
    const std::string key = Lower(Trim(item.substr(0, equals)));
    const std::string_view text = Trim(std::string_view(item).substr(equals + 1));
    int64_t* target = key == "cpu" || key == "cpus"     ? &resources.cpus
                      : key == "gpu" || key == "gpus"   ? &resources.gpus
                      : key == "memory" || key == "mem" ? &resources.memory_mb
                                                        : nullptr;
    const double value =
        (target == &resources.memory_mb ? Megabytes(text) : data::ParseNumber(text)).value_or(-1);
    if (target == nullptr || value != std::floor(value) ||
        value < (target == &resources.gpus ? 0 : 1) || value > 0x1p32) {
      throw InputError(
          "--{} has '{}', but takes whole numbers and a size, as in cpu=4,memory=8G,gpu=1", flag,
          Printable(item));
    }
    *target = static_cast<int64_t>(value);
  }
  return resources;
}

}  // namespace rowmill::jobs
