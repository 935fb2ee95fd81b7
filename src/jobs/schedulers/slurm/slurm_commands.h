// Runs Slurm's commands, whatever variables the user or an enclosing job has set for them.
#pragma once

#include <string>
#include <vector>

namespace rowmill::jobs {

inline constexpr double kSlurmTimeout = 120;

// Returns the job's id: NUMBER, or NUMBER;CLUSTER. What the job prints is added to `output`.
std::string Sbatch(const std::string& script, const std::string& output);

// The cells of each line. `fields` are those of --Format.
std::vector<std::vector<std::string>> Squeue(const std::vector<std::string>& selection,
                                             const std::vector<std::string>& fields);
void Scancel(const std::vector<std::string>& selection);

// Whether a job in this state will not run again.
bool IsEndState(const std::string& state);

}  // namespace rowmill::jobs
