// The real workers, servers and training loop, over a simulated network and disk. ROWMILL_SCHEDULES
// sets how many seeds run, and ROWMILL_FIRST_SCHEDULE the first, to replay a failure.
#pragma once

#include <map>
#include <optional>
#include <set>
#include <string>
#include <variant>
#include <vector>

#include "cluster/task.h"
#include "sim/sim_world.h"
#include "train/graph/graph_plan.h"
#include "train/trainer.h"

namespace rowmill {

inline constexpr double kLongestJob = 3600;
inline constexpr const char* kSimModel = "/model";  // Where jobs save, on the simulated disk.

uint64_t FromEnvironment(const char* name, uint64_t otherwise);
void LogOnlyWhenReplaying();

class SimJob {
 public:
  using Options = std::variant<train::TrainOptions, train::GraphTrainOptions>;

  SimJob(SimWorld& world, Options options, uint32_t workers, uint32_t servers,
         std::optional<uint64_t> staleness = {}, uint32_t graph_servers = 0);

  // Lets workers come and go, down to so many.
  void Resize(uint32_t fewest_workers) { config_.fewest_workers = fewest_workers; }
  // As SIGTERM does.
  void TellToStop(cluster::TaskName task) { told_to_stop_.insert(task); }

  void StartAll();
  // As a scheduler would: the same command each time, with no memory of earlier runs.
  void Start(cluster::TaskName task,
             std::map<std::string, std::string> config_fingerprint = {{"--dim", "2"}});

  SimProcess& operator[](cluster::TaskName task) { return world_.On(task.ToString()); }

  std::vector<cluster::TaskName> tasks;
  std::optional<train::TrainResult> result;
  // Of each step that a chief has seen through, with the number of workers that took it.
  std::vector<std::pair<uint64_t, uint32_t>> steps;

 private:
  void Run(SimProcess& process, const cluster::TaskConfig& config);

  SimWorld& world_;
  Options options_;
  cluster::TaskConfig config_;
  uint64_t incarnations_ = 0;
  std::set<cluster::TaskName> told_to_stop_;
};

// Of a finished model whose files are whole. Empty if there is none.
std::string SavedDigest(SimWorld& world);

// Up to three faults at random calls. If they are not to heal, the first is for good.
void ScheduleFaults(SimWorld& world, SimJob& job, Random& random, bool heal,
                    bool& struck_after_the_end);

// Starts a job that resizes, in which workers join late, leave, die and fall silent. It never has
// too few of them for long.
void ScheduleComingAndGoing(SimWorld& world, SimJob& job, Random& random);

}  // namespace rowmill
