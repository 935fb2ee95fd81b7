#include "jobs/schedulers/slurm/slurm_commands.h"

#include <unistd.h>

#include <algorithm>
#include <array>
#include <cctype>
#include <map>
#include <set>

#include "base/error.h"
#include "base/os/process.h"
#include "base/text.h"

namespace rowmill::jobs {
namespace {

// Slurm fills in %j and the like, unless the name has a backslash. Then it only removes escapes.
std::string AsOutputName(const std::string& path) {
  const char special = path.find('\\') == std::string::npos ? '%' : '\\';
  std::string name;
  for (const char c : path) name.append(c == special ? 2 : 1, c);
  return name;
}

// What follows SBATCH_ in the variable that would overrule an #SBATCH line.
std::string VariableFor(std::string_view directive) {
  static const std::map<std::string_view, std::string> kOthers = {
      {"-p", "PARTITION"}, {"-A", "ACCOUNT"},   {"-q", "QOS"},          {"-C", "CONSTRAINT"},
      {"-M", "CLUSTERS"},  {"-t", "TIMELIMIT"}, {"--time", "TIMELIMIT"}};
  directive.remove_prefix(directive.find('-'));
  const std::string_view flag =
      directive.substr(0, directive.starts_with("--") ? directive.find_first_of("= \"") : 2);
  if (const auto found = kOthers.find(flag); found != kOthers.end()) return found->second;
  std::string name(flag.substr(std::min<size_t>(2, flag.size())));
  for (char& c : name) c = c == '-' ? '_' : static_cast<char>(std::toupper(c));
  return name;
}

// A user's SBATCH_ACCOUNT, say, stands unless the script names another. The job's shape is always
// the script's, and nothing of a job that this one is submitted from may pass for its own.
std::vector<std::string> VariablesToHide(const std::string& script) {
  constexpr std::array kShape = {
      "SBATCH_MEM",   "SBATCH_GPU",        "SBATCH_GRES",  "SBATCH_CPUS",   "SBATCH_ARRAY",
      "SBATCH_WAIT=", "SBATCH_NO_REQUEUE", "SBATCH_ERROR", "SBATCH_EXPORT", "SLURM_",
      "SRUN_"};
  constexpr std::array kSite = {"SLURM_CONF", "SLURM_JWT", "SLURM_CLUSTERS"};
  std::set<std::string> stated;
  for (const std::string_view line : Split(script, '\n')) {
    if (line.starts_with("#SBATCH ") && line.find('-') != line.npos)
      stated.insert("SBATCH_" + VariableFor(line));
  }
  std::vector<std::string> hidden;
  for (char** entry = environ; *entry != nullptr; ++entry) {
    const std::string_view text = *entry;
    const std::string name(text.substr(0, text.find('=')));
    const auto starts = [&](const char* prefix) { return text.starts_with(prefix); };
    if (stated.contains(name) ||
        (std::ranges::any_of(kShape, starts) && std::ranges::none_of(kSite, starts)))
      hidden.push_back(name);
  }
  return hidden;
}

}  // namespace

std::string Sbatch(const std::string& script, const std::string& output) {
  const std::vector<std::string> command = {"sbatch", "--parsable", "--open-mode=append",
                                            "--output=" + AsOutputName(output)};
  const std::string answer =
      Capture(command, script, VariablesToHide(script)).Output(kSlurmTimeout);
  // A site's wrapper may talk first.
  const std::string_view id = Trim(answer).substr(Trim(answer).find_last_of(" \n") + 1);
  if (id.empty() || !IsDigit(id[0]))
    throw Error("sbatch gave '{}' and not a job's number", Printable(answer));
  return std::string(id);
}

// With a user's SQUEUE_PARTITION, say, a live job would seem to be gone.
std::vector<std::vector<std::string>> Squeue(const std::vector<std::string>& selection,
                                             const std::vector<std::string>& fields) try {
  const std::vector<std::string> command = {"squeue", "--noheader", "--states=all", "--array",
                                            fmt::format("--Format={}:|", Join(fields, ":|,"))};
  const std::string listing =
      Capture(WithArguments(command, selection), "", {"SQUEUE_"}).Output(kSlurmTimeout);
  std::vector<std::vector<std::string>> rows;
  for (const std::string_view line : Split(listing, '\n')) {
    const std::vector<std::string_view> cells = Split(line, '|');
    if (cells.size() > fields.size()) rows.emplace_back(cells.begin(), cells.end());
  }
  return rows;
} catch (const Error& error) {
  if (std::string_view(error.what()).find("Invalid job id") == std::string_view::npos) throw;
  return {};
}

void Scancel(const std::vector<std::string>& selection) {
  Capture(WithArguments({"scancel"}, selection), "", {"SCANCEL_"}).Output(kSlurmTimeout);
}

bool IsEndState(const std::string& state) {
  constexpr std::array kEndStates = {"BOOT_FAIL",     "CANCELLED", "COMPLETED",
                                     "DEADLINE",      "FAILED",    "NODE_FAIL",
                                     "OUT_OF_MEMORY", "PREEMPTED", "TIMEOUT"};
  return std::ranges::count(kEndStates, state) != 0;
}

}  // namespace rowmill::jobs
