// Implements Graph by asking graph servers.
#pragma once

#include <cstdint>
#include <functional>
#include <memory>
#include <vector>

#include "base/wire/message.h"
#include "graph/graph.h"

namespace rowmill::cluster {

// A graph whose buckets are divided among servers as tables are. It holds nothing but the schema
// and the summary: each call is split by bucket, and the replies are put back in order.
class RemoteGraph final : public graph::Graph {
 public:
  // Has server i give requests[i] to graph_wire::Answer, all at once, and returns the replies. An
  // empty request is not sent, and gets an empty reply. Must be thread-safe.
  using Transport = std::function<std::vector<Reader>(const std::vector<Message>& requests)>;

  // Carries out Graph::AwaitThread, for a transport that keeps account of waiting.
  using Waiter = std::function<void(FunctionRef<void()> wait)>;

  // Throws an InputError unless the servers have read the same files.
  RemoteGraph(uint32_t servers, Transport transport, Waiter waiter = {});

  uint32_t servers() const { return servers_; }
  const Transport& transport() const { return transport_; }

  bool is_remote() const override { return true; }
  void AwaitThread(FunctionRef<void()> wait) const override { waiter_ ? waiter_(wait) : wait(); }
  const graph::GraphSchema& schema() const override { return schema_; }
  const graph::GraphSummary& summary() const override { return summary_; }
  const graph::Graph& ForTraining() const override {
    return for_training_ ? *for_training_ : *this;
  }
  graph::HeldOutEdges HeldOut(graph::Part part) const override;
  void FindNeighboursUntil(const graph::NeighbourQuery& query, std::span<const table::Key> nodes,
                           std::span<const uint64_t> draws, std::span<const double> until,
                           graph::Neighbours& out) const override;
  void LookUp(const graph::NodeQuery& query, std::span<const table::Key> nodes,
              graph::NodeData& out) const override;
  void FindEdges(const std::vector<uint32_t>& features, std::span<const graph::Edge> edges,
                 graph::EdgeData& out) const override;
  std::vector<double> Measure(const graph::Population& population) const override;
  void Pick(const graph::Population& population, std::span<const graph::Spot> spots,
            Buffer<graph::Edge>& out) const override;

 private:
  uint32_t servers_;
  Transport transport_;
  Waiter waiter_;
  graph::GraphSchema schema_;
  graph::GraphSummary summary_;
  std::unique_ptr<RemoteGraph> for_training_;  // Null if training sees everything.
};

}  // namespace rowmill::cluster
