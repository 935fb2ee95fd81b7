// Tables whose rows are spread over a job's servers by bucket.

#pragma once

#include <utility>
#include <vector>

#include "cluster/rpc/protocol.h"
#include "store/table_store.h"

namespace rowmill::cluster {

// Each method is one call to every server. If one fails part of the way, some servers may have
// carried it out. It is as thread-safe as `call`.
class RemoteTableStore final : public store::TableStore {
 public:
  RemoteTableStore(uint32_t servers, ServerCall call) : servers_(servers), call_(std::move(call)) {}

  void Open(const table::TableSpec& spec, bool leads) override;
  void Load(std::span<const Naming> tables, const checkpoint::TableIndex& from) override;
  void Reset(const std::vector<table::TableSpec>& specs,
             const std::optional<checkpoint::SavedTables>& from) override;
  void Rewind(const std::vector<size_t>& tables,
              const std::optional<checkpoint::SavedTables>& from) override;
  void Drop(const std::string& table) override;
  Description Describe(const std::string& table) override;
  Reply Exchange(const Step* step, std::span<const Fetch> fetches,
                 store::PullRecord* record) override;
  void Prefetch(std::span<const Fetch> fetches) override;
  table::AgeCounts Ages(std::span<const std::string> tables) override;
  void Evict(std::span<const std::string> tables, table::Age cutoff) override;
  void Write(const std::string& table, const Edit& edit) override;
  Contents Read(const std::string& table, bool state) override;
  std::vector<checkpoint::ShardInfo> Save(std::span<const Naming> tables,
                                          checkpoint::SaveRequest request,
                                          uint64_t generation) override;
  void AwaitSave() override;

 private:
  using Shares = std::vector<store::PulledKeys::Share>;

  // Finds, for each server, which of `rows` it holds. Without a `list`, they are a dense table's.
  void Route(const table::KeyList* list, size_t rows, Shares& shares) const;
  // The same request to every server.
  std::vector<Reader> Broadcast(const Message& request, size_t reply_bytes = 0);
  std::vector<Reader> Send(CallOp op, std::span<Writer> requests, size_t reply_bytes = 0);
  void WriteStep(const Step& step, const store::PullRecord* record, std::span<Writer> out) const;
  void WriteFetches(std::span<const Fetch> fetches, store::PullRecord& routes,
                    std::span<Writer> out) const;

  uint32_t servers_;
  ServerCall call_;
};

}  // namespace rowmill::cluster
