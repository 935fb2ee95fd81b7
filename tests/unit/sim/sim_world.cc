#include "sim/sim_world.h"

#include <algorithm>
#include <cmath>
#include <memory>

namespace rowmill {

SimProcess::SimProcess(SimWorld& world, std::string host, Main main)
    : world_(world), host_(std::move(host)), files_(world.disk(), [this] {
        if (changes_to_live_ >= 0 && changes_to_live_-- == 0) {
          ++world_.counts_.torn_saves;
          Die();
          world_.At(Now(), after_torn_save_);
        }
        if (killed_) throw Killed();
        if (changes_to_outage_ < 0 || changes_to_outage_-- != 0) return;
        ++world_.counts_.outages;
        if (outage_seconds_ < 60) return FreezeFor(outage_seconds_);
        files_.FailFromNow();
      }) {
  thread_ = std::thread([this, main = std::move(main)] {
    main_turn_.acquire();
    try {
      if (killed_) throw Killed();
      main(*this);
      exit_ = "";
    } catch (const Killed&) {
      exit_ = "killed";
    } catch (const std::exception& error) {
      exit_ = error.what();
    }
    stopped_ = true;
    at_exit();
    world_turn_.release();
  });
  After(0, [this] { RunMain(); });
}

SimProcess::~SimProcess() { thread_.join(); }

void SimProcess::RunMain() {
  awaited_ = nullptr;
  main_turn_.release();
  world_turn_.acquire();
}

void SimProcess::Die() {
  killed_ = stopped_ = true;
  files_.Crash();
}

void SimProcess::Kill() {
  if (!running()) return;
  Die();
  RunMain();
}

void SimProcess::KillWhileSaving(int changes, Callback then) {
  changes_to_live_ = changes;
  after_torn_save_ = std::move(then);
}

void SimProcess::LoseStore(int changes, double seconds) {
  changes_to_outage_ = changes;
  outage_seconds_ = seconds;
}

double SimProcess::Now() const { return world_.now(); }

void SimProcess::Run(const Callback& callback) {
  if (stopped_) return;
  if (frozen_until_ > Now()) return After(frozen_until_ - Now() + 1e-9, callback);
  try {
    callback();
  } catch (const Killed&) {
    return RunMain();
  }
  if (awaited_ != nullptr && (*awaited_)()) RunMain();
}

void SimProcess::After(double seconds, Callback callback) {
  world_.At(Now() + seconds, [this, callback = std::move(callback)] { Run(callback); });
}

void SimProcess::Call(const std::string& address, Message request, double timeout,
                      std::function<void(cluster::CallResult)> done) {
  const auto pending = std::make_shared<std::function<void(cluster::CallResult)>>(std::move(done));
  const auto conclude = [pending](const cluster::CallResult& result) {
    if (*pending) std::exchange(*pending, nullptr)(result);
  };
  const auto send_back = [=, this](const cluster::CallResult& result) {
    world_.Transmit(address, host_, [=, this] { Run([=] { conclude(result); }); });
  };
  After(timeout, [=] { conclude({.failure = "deadline exceeded"}); });
  world_.Transmit(host_, address, [=, this, request = std::move(request)] {
    SimProcess* peer = world_.hosts_.contains(address) ? &world_.On(address) : nullptr;
    if (peer == nullptr || peer->stopped_ || !peer->handler_)
      return send_back({.failure = "connection refused"});
    peer->Run([=] { peer->handler_(request, [=](const Message& reply) { send_back({reply}); }); });
  });

  const auto [first, last] = world_.triggers_.equal_range(++world_.counts_.calls);
  for (auto trigger = first; trigger != last; ++trigger) world_.At(Now(), trigger->second);
}

void SimProcess::Offload(Callback work, Callback done) {
  offloaded_until_ = std::max(offloaded_until_, Now()) + world_.Delay();
  After(offloaded_until_ - Now(), [work = std::move(work), done = std::move(done)] {
    work();
    done();
  });
}

std::string SimProcess::Listen(const std::string& /*address*/, Handler handler) {
  handler_ = std::move(handler);
  return host_;
}

void SimProcess::Await(FunctionRef<void()> start, FunctionRef<bool()> done) {
  // A background job may have kept the first Killed for later, and let the main function go on.
  if (killed_ && std::uncaught_exceptions() == 0) throw Killed();
  start();
  if (done()) return;
  awaited_ = &done;
  world_turn_.release();
  main_turn_.acquire();
  if (killed_) throw Killed();
}

SimWorld::~SimWorld() {
  for (SimProcess& process : processes_) process.Kill();
}

SimProcess& SimWorld::Start(const std::string& host, SimProcess::Main main) {
  return *(hosts_[host] = &processes_.emplace_back(*this, host, std::move(main)));
}

double SimWorld::Delay() {
  return random_.Uniform() * (random_.Uniform() < faults_.slowness ? 4 : 0.002) + 1e-6;
}

void SimWorld::Transmit(const std::string& from, const std::string& to,
                        const cluster::Transport::Callback& arrive) {
  const Link link = std::minmax(from, to);
  if (cut_until_[link] > now_) return;
  auto& [earlier, later] = last_losses_.try_emplace(link, -HUGE_VAL, -HUGE_VAL).first->second;
  if (random_.Uniform() < faults_.loss && now_ > earlier + 60) {
    earlier = std::exchange(later, now_);
    ++counts_.lost;
    return;
  }
  At(now_ + Delay(), arrive);
  if (random_.Uniform() >= faults_.duplication) return;
  ++counts_.duplicated;
  At(now_ + Delay() * (random_.Below(2) == 0 ? 1 : 50), arrive);
}

bool SimWorld::Run(double seconds) {
  // A quiet spell, in case a process is about to be restarted.
  constexpr double kQuiet = 30;
  const double deadline = now_ + seconds;
  const auto is_active = [&](const SimProcess& p) {
    return p.running() && p.frozen_until() < deadline;
  };
  double active_at = now_;
  while (!events_.empty() && events_.begin()->first < deadline) {
    if (std::ranges::any_of(processes_, is_active)) active_at = events_.begin()->first;
    if (events_.begin()->first > active_at + kQuiet) break;
    const auto event = events_.extract(events_.begin());
    now_ = event.key();
    event.mapped()();
  }
  now_ = active_at;
  return std::ranges::none_of(processes_, is_active);
}

}  // namespace rowmill
