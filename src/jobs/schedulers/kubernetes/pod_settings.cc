#include "jobs/schedulers/kubernetes/pod_settings.h"

#include <algorithm>
#include <array>
#include <string_view>
#include <utility>

#include "base/error.h"
#include "base/options.h"
#include "base/text.h"

namespace rowmill::jobs {
namespace {

constexpr std::array<std::string_view, 5> kOwnFlags = {"--node-selector", "--toleration",
                                                       "--run-as", "--deadline", "--ttl"};
// The user of the images that do without root. It stands in for a submitter who is root.
constexpr int64_t kUnprivilegedUser = 65532;

// What comes before the first `mark`, and what after.
std::pair<std::string, std::string> Cut(const std::string& text, char mark) {
  const size_t at = text.find(mark);
  return {text.substr(0, at), at == text.npos ? "" : text.substr(at + 1)};
}

int64_t WholeNumber(const std::string& flag, const std::string& text) {
  std::optional<int64_t> number;
  const Option option{"scheduler-arg " + flag, &number, "", "", 0, INT32_MAX};
  option.Assign(text);
  Validate({option});
  return number.value();
}

// From KEY[=VALUE][:EFFECT], as kubectl writes a taint.
Json Toleration(const std::string& taint) {
  const auto [pair, effect] = Cut(taint, ':');
  const auto [key, value] = Cut(pair, '=');
  Json toleration = {{"key", key}, {"operator", value.empty() ? "Exists" : "Equal"}};
  if (!value.empty()) toleration["value"] = value;
  if (!effect.empty()) toleration["effect"] = effect;
  return toleration;
}

}  // namespace

bool PodSettings::IsForKubectl(const std::string& argument) {
  return argument.starts_with('-') && std::ranges::count(kOwnFlags, Cut(argument, '=').first) == 0;
}

PodSettings::PodSettings(const JobSpec& job, const RoleSpec& role)
    : user(job.user_id == 0 ? kUnprivilegedUser : job.user_id) {
  if (role.resources.gpus != 0) {
    tolerations.push_back(Toleration("nvidia.com/gpu"));
    if (!job.gpu_type.empty()) node_selector["nvidia.com/gpu.product"] = job.gpu_type;
  }
  for (const std::string& argument :
       job.ArgumentsFor(role, "kubectl", "--namespace=team", "--node-selector=pool=spot")) {
    const auto [flag, value] = Cut(argument, '=');
    if (IsForKubectl(argument)) {
      if (std::ranges::count(job.scheduler_arguments, argument) != 0) continue;
      throw InputError("--scheduler-arg {} cannot be for one role", Printable(flag));
    }
    if (value.empty() || (flag == "--node-selector" && value.find('=') == value.npos)) {
      throw InputError("--scheduler-arg is '{}', but must be {}={}", Printable(argument), flag,
                       flag == "--node-selector" ? "KEY=VALUE" : "VALUE");
    }
    if (flag == "--node-selector") node_selector[Cut(value, '=').first] = Cut(value, '=').second;
    if (flag == "--toleration") tolerations.push_back(Toleration(value));
    if (flag == "--run-as") user = WholeNumber(flag, value);
    if (flag == "--deadline") deadline_seconds = WholeNumber(flag, value);
    if (flag == "--ttl") seconds_to_live = WholeNumber(flag, value);
  }
}

}  // namespace rowmill::jobs
