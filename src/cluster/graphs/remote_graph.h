// Implements Graph by asking graph servers.
#pragma once

#include <cstdint>
#include <functional>
#include <memory>
#include <vector>

#include "cluster/rpc/message.h"
#include "graph/graph.h"

namespace rowmill {

// A graph whose buckets are divided among servers as tables are. It holds nothing but the schema
// and the summary: each call is split by bucket, and the replies are put back in order.
class RemoteGraph final : public Graph {
 public:
  // Has server i give requests[i] to graph_wire::Answer, all at once, and returns the replies. An
  // empty request is not sent, and gets an empty reply. Must be thread-safe.
  using Transport = std::function<std::vector<Reader>(const std::vector<Message>& requests)>;

  // Carries out Graph::AwaitThread, for a transport that keeps account of waiting.
  using Waiter = std::function<void(FunctionRef<void()> wait)>;

  // Throws an InputError unless the servers have read the same files.
  RemoteGraph(uint32_t servers, Transport transport, Waiter waiter = {});

  bool is_remote() const override { return true; }
  void AwaitThread(FunctionRef<void()> wait) const override { waiter_ ? waiter_(wait) : wait(); }
  const GraphSchema& schema() const override { return schema_; }
  const GraphSummary& summary() const override { return summary_; }
  const Graph& ForTraining() const override { return for_training_ ? *for_training_ : *this; }
  HeldOutEdges HeldOut(Part part) const override;
  void FindNeighbours(const NeighbourQuery& query, std::span<const Key> nodes,
                      std::span<const uint64_t> draws, Neighbours& out) const override;
  void LookUp(const NodeQuery& query, std::span<const Key> nodes, NodeData& out) const override;
  void FindEdges(const std::vector<uint32_t>& features, std::span<const Edge> edges,
                 EdgeData& out) const override;
  std::vector<double> Measure(const Population& population) const override;
  void Pick(const Population& population, std::span<const Spot> spots,
            Buffer<Edge>& out) const override;

 private:
  uint32_t servers_;
  Transport transport_;
  Waiter waiter_;
  GraphSchema schema_;
  GraphSummary summary_;
  std::unique_ptr<RemoteGraph> for_training_;  // Null if training sees everything.
};

}  // namespace rowmill
