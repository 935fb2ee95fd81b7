// The server of `rowmill server`, which outlives its jobs. Its folder has the tables of the last
// job of built-in training, the clients' named tables in `named`, and how their graphs were loaded.

#include <algorithm>
#include <functional>
#include <optional>

#include "base/log.h"
#include "base/text.h"
#include "checkpoint/table_directory.h"
#include "cluster/roles.h"
#include "cluster/tables/table_server.h"

namespace rowmill::cluster {
namespace {

class StandingServer {
 public:
  StandingServer(Transport& transport, const TaskConfig& config, const std::string& folder,
                 io::FileSystem& files, ThreadPool& pool, TaskStats& stats)
      : transport_(transport),
        config_(config),
        directory_(files, folder),
        files_(files),
        model_tables_(files, pool, config.memory),
        client_tables_(files, pool, config.memory),
        server_(transport, config, {.training = &model_tables_, .clients = &client_tables_},
                stats) {
    if (const std::optional<checkpoint::SavedTables> saved = directory_.Read()) {
      model_tables_.Reset(saved->specs, saved);
      stats.step = saved->snapshot.step;
      log::Info("restored {} rows from {}", FormatCount(rows()), folder);
    }
    stats.rows = rows();
    server_.admit = [this](const Heartbeat& heartbeat) { return Admit(heartbeat); };
    RestoreNamedTables();
    server_.graphs().Remember(files, io::JoinPath(folder, "graphs.json"));
    server_.clients().on_job_end = [this](const Outcome& /*outcome*/) { SaveSoon(); };
  }

  void Serve(const ServerPlace& place, FunctionRef<bool()> should_stop) {
    const StopGuard stop(transport_);
    place.announce(
        transport_.Listen(place.listen, std::bind_front(&TableServer::Handle, &server_)));
    const auto start = [this] {
      server_.Start();
      Tick();
    };
    transport_.Await(start, should_stop);
  }

  // Not while the tables are in use.
  void Save() {
    SaveNamedTables();
    const uint64_t changes = model_tables_.changes();
    if (changes == saved_model_changes_) return;
    std::vector<store::TableStore::Naming> tables;
    std::vector<table::TableSpec> specs;
    uint64_t step = 0;
    for (const std::string& name : model_tables_.Names()) {
      const store::TableStore::Description table = model_tables_.Describe(name);
      tables.push_back({.table = name, .saved_as = table.spec.name});
      specs.push_back(table.spec);
      step = std::max(step, table.step);
    }
    const std::vector<checkpoint::ShardInfo> shards =
        model_tables_.Save(tables, {.folder = directory_.path()}, directory_.NewGeneration());
    directory_.Commit(specs, {.step = step, .shards = shards});
    saved_model_changes_ = changes;
    log::Info("saved {} rows in {}", FormatCount(rows()), directory_.path());
  }

 private:
  uint64_t rows() { return model_tables_.Status().rows; }

  void Tick() {
    EndJobIfClosed();
    transport_.After(std::min(0.1, config_.timeouts.poll()), [this] { Tick(); });
  }

  std::string NamedFolder() const { return io::JoinPath(directory_.path(), "named"); }

  void RestoreNamedTables() {
    const std::optional<checkpoint::TableIndex> index =
        checkpoint::ReadTableIndex(files_, NamedFolder());
    if (!index) return;
    std::vector<store::TableStore::Naming> all;
    for (const table::TableSpec& spec : index->saved.specs) all.push_back({spec.name, spec.name});
    client_tables_.HoldOnly(index->saved.snapshot.shards.at(0).buckets);
    client_tables_.Load(all, *index);
    saved_named_changes_ = client_tables_.changes();
    log::Info("restored {} named tables from {}", all.size(), NamedFolder());
  }

  void SaveNamedTables() {
    const uint64_t changes = client_tables_.changes();
    std::vector<store::TableStore::Naming> named;
    for (const std::string& name : client_tables_.Names()) {
      if (!store::IsPrivateName(name)) named.push_back({name, name});
    }
    if (changes == saved_named_changes_ || named.empty()) return;
    store::SaveTables(client_tables_, named, files_, NamedFolder(), "", true);
    saved_named_changes_ = changes;
    log::Info("saved {} named tables in {}", named.size(), NamedFolder());
  }

  // The first worker to come states the job. This server takes part without sending itself
  // heartbeats.
  bool Admit(const Heartbeat& heartbeat) {
    EndJobIfClosed();
    const bool is_leaving = heartbeat.outcome.kind != Outcome::kNone;
    // A new task that finds a job at its end belongs to the next one, and must wait for that.
    if (const Coordinator* coordinator = server_.coordinator())
      return !coordinator->ended() || heartbeat.last_session != 0 || is_leaving;
    if (is_leaving) return false;
    if (heartbeat.workers == 0 || heartbeat.workers > kMaxWorkers)
      throw BadMessage("the number of workers is out of range");
    if (heartbeat.resizes)
      throw InputError("a standing server takes a fixed number of --workers, and no range");
    TaskConfig job = config_;
    job.workers = heartbeat.workers;
    server_.Coordinate(job);
    server_.coordinator()->Vouch({.name = config_.name,
                                  .incarnation = config_.incarnation,
                                  .isa = config_.isa,
                                  .last_session = server_.session()});
    return true;
  }

  void EndJobIfClosed() {
    if (server_.coordinator() == nullptr || !server_.coordinator()->closed()) return;
    server_.StopCoordinating();
    SaveSoon();
  }

  void SaveSoon() {
    const auto save = [this] {
      try {
        Save();
      } catch (const std::exception& error) {
        log::Warning("{}. The tables are still in memory", error.what());
      }
    };
    transport_.Offload(save, [] {});
  }

  Transport& transport_;
  const TaskConfig& config_;
  checkpoint::TableDirectory directory_;
  io::FileSystem& files_;
  store::LocalTableStore model_tables_;  // Of the last job of built-in training.
  store::LocalTableStore client_tables_;
  TableServer server_;
  uint64_t saved_model_changes_ = 0;
  uint64_t saved_named_changes_ = 0;
};

}  // namespace

void RunStandingServer(Transport& transport, const TaskConfig& config, const ServerPlace& place,
                       const std::string& folder, io::FileSystem& files, ThreadPool& pool,
                       TaskStats& stats, FunctionRef<bool()> should_stop) {
  StandingServer standing(transport, config, folder, files, pool, stats);
  standing.Serve(place, should_stop);
  standing.Save();
}

}  // namespace rowmill::cluster
