#pragma once

#include <cstdint>
#include <deque>
#include <functional>
#include <map>
#include <optional>
#include <semaphore>
#include <string>
#include <thread>
#include <utility>

#include "base/random.h"
#include "cluster/rpc/transport.h"
#include "sim/sim_disk.h"

namespace rowmill {

class SimWorld;

// A process in simulated time. Its main function has a thread of its own, but runs only when the
// world hands it the turn, so a seed decides everything.
class SimProcess final : public cluster::Transport {
 public:
  using Main = std::function<void(SimProcess&)>;

  SimProcess(SimWorld& world, std::string host, Main main);
  ~SimProcess() override;

  const std::string& host() const { return host_; }
  io::FileSystem& files() { return files_; }
  bool running() const { return !exit_; }
  // Empty for success.
  const std::optional<std::string>& exit() const { return exit_; }

  void Kill();
  // At its `changes`-th change to the disk from now, if it gets that far. Then calls `then`.
  void KillWhileSaving(int changes, Callback then);
  // At that change an object store stops answering. Its client tries again for a minute, and then
  // fails, though the last write may have taken effect.
  void LoseStore(int changes, double seconds);
  void FreezeFor(double seconds) { frozen_until_ = Now() + seconds; }
  double frozen_until() const { return frozen_until_; }

  Callback at_exit = [] {};

  double Now() const override;
  void After(double seconds, Callback callback) override;
  void Call(const std::string& address, Message request, double timeout,
            std::function<void(cluster::CallResult)> done) override;
  void Offload(Callback work, Callback done) override;
  std::string Listen(const std::string& address, Handler handler) override;
  void Await(FunctionRef<void()> start, FunctionRef<bool()> done) override;
  void Stop() override { stopped_ = true; }

 private:
  // Not a std::exception, so that nothing in the product catches it.
  struct Killed {};

  void Run(const Callback& callback);
  void RunMain();
  void Die();

  SimWorld& world_;
  std::string host_;
  SimFiles files_;
  Handler handler_;
  bool stopped_ = false;
  bool killed_ = false;
  double frozen_until_ = 0;
  double offloaded_until_ = 0;
  int changes_to_live_ = -1;
  Callback after_torn_save_;
  int changes_to_outage_ = -1;
  double outage_seconds_ = 0;
  std::optional<std::string> exit_;
  const FunctionRef<bool()>* awaited_ = nullptr;
  std::binary_semaphore main_turn_{0};
  std::binary_semaphore world_turn_{0};
  std::thread thread_;
};

// A clock, a network between named hosts, and a disk.
class SimWorld {
 public:
  struct Faults {
    double loss = 0;  // Of requests and of replies; at most twice a minute on a link.
    double duplication = 0;
    double slowness = 0;  // The chance that a message or a piece of work takes seconds.
  };
  struct Counts {
    uint64_t calls = 0;
    uint64_t lost = 0;
    uint64_t duplicated = 0;
    uint64_t torn_saves = 0;
    uint64_t outages = 0;
  };

  SimWorld(uint64_t seed, Faults faults) : random_(seed, Purpose::kGenerate), faults_(faults) {}
  ~SimWorld();

  double now() const { return now_; }
  SimDisk& disk() { return disk_; }
  const Counts& counts() const { return counts_; }

  // A host's address is its name. Its earlier process, if any, has ended.
  SimProcess& Start(const std::string& host, SimProcess::Main main);
  SimProcess& On(const std::string& host) { return *hosts_.at(host); }
  bool IsRunning(const std::string& host) { return hosts_.contains(host) && On(host).running(); }
  void At(double time, cluster::Transport::Callback action) {
    events_.emplace(time, std::move(action));
  }
  void AtCall(uint64_t number, cluster::Transport::Callback action) {
    triggers_.emplace(number, std::move(action));
  }
  void Cut(const std::string& a, const std::string& b, double seconds) {
    cut_until_[std::minmax(a, b)] = now_ + seconds;
  }

  // Runs until every process has ended or is frozen for good. False if that takes over `seconds`.
  bool Run(double seconds);

 private:
  friend class SimProcess;
  using Link = std::pair<std::string, std::string>;

  double Delay();
  // Calls `arrive` later, once, twice or never.
  void Transmit(const std::string& from, const std::string& to,
                const cluster::Transport::Callback& arrive);

  Random random_;
  Faults faults_;
  Counts counts_;
  double now_ = 0;
  SimDisk disk_;
  std::multimap<double, cluster::Transport::Callback> events_;
  std::multimap<uint64_t, cluster::Transport::Callback> triggers_;
  std::map<Link, double> cut_until_;
  std::map<Link, std::pair<double, double>> last_losses_;
  std::deque<SimProcess> processes_;
  std::map<std::string, SimProcess*> hosts_;
};

}  // namespace rowmill
