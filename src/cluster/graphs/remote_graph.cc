#include "cluster/graphs/remote_graph.h"

#include <nlohmann/json.hpp>

#include <algorithm>
#include <numeric>
#include <utility>

#include "base/text.h"
#include "cluster/graphs/graph_protocol.h"
#include "cluster/task.h"

namespace rowmill::cluster {
namespace {

using GraphOp = graph_wire::Op;

void Require(bool fits) {
  if (!fits) throw BadMessage("a graph server's reply does not fit the request");
}

// Which server has each item of a call.
class Route {
 public:
  template <class Item, class BucketOfItem>
  Route(uint32_t servers, std::span<const Item> items, const BucketOfItem& bucket_of)
      : places_(servers), size_(items.size()) {
    for (uint32_t i = 0; i < items.size(); ++i)
      places_[std::min<uint64_t>(bucket_of(items[i]), table::kBuckets - 1) * servers /
              table::kBuckets]
          .push_back(i);
  }

  // Sends each server `query` and its share of each list. Even a call without items goes to one
  // server, which checks the query and gives the result its shape.
  template <class Result, class... Items>
  std::vector<Result> Call(const RemoteGraph::Transport& transport, GraphOp op, const auto& query,
                           std::span<const Items>... lists) const {
    std::vector<Message> requests(places_.size());
    for (size_t server = 0; server < requests.size(); ++server) {
      if (IsAsked(server)) requests[server] = ToMessage(op, query, Share(server, lists)...);
    }
    std::vector<Reader> replies = transport(requests);
    std::vector<Result> results(replies.size());
    for (size_t server = 0; server < results.size(); ++server) {
      if (IsAsked(server)) DecodeRest(replies[server], results[server]);
    }
    return results;
  }

  // For a column with `width` values for each item.
  template <class Part, class Column, class T>
  void MergeFixed(const std::vector<Part>& parts, const Column& column_of, size_t width,
                  Buffer<T>& out) const {
    out.resize(size_ * width);
    for (size_t server = 0; server < parts.size(); ++server) {
      const Buffer<T>& values = std::invoke(column_of, parts[server]);
      Require(values.size() == places_[server].size() * width);
      for (size_t i = 0; i < places_[server].size() && width != 0; ++i)
        std::copy_n(&values[i * width], width, &out[places_[server][i] * width]);
    }
  }

  // For `offsets` and the columns that it cuts up, any of which may be empty.
  template <class Part, class... Columns>
  void MergeRagged(const std::vector<Part>& parts, Part& out, Columns Part::*... columns) const {
    out.offsets.assign(size_ + 1, 0);
    uint64_t total = 0;
    for (size_t server = 0; server < parts.size(); ++server) {
      const Buffer<uint32_t>& offsets = parts[server].offsets;
      Require(!IsAsked(server) ||
              (offsets.size() == places_[server].size() + 1 && std::ranges::is_sorted(offsets)));
      for (size_t i = 0; i < places_[server].size(); ++i)
        total += out.offsets[places_[server][i] + 1] = offsets[i + 1] - offsets[i];
    }
    if (total > graph::Graph::kMaxResult)
      throw InputError("one request may give at most {} results",
                       FormatCount(graph::Graph::kMaxResult));
    std::partial_sum(out.offsets.begin(), out.offsets.end(), out.offsets.begin());
    const auto merge = [&](auto column) {
      const bool present =
          std::ranges::any_of(parts, [&](const Part& part) { return !(part.*column).empty(); });
      (out.*column).resize(present ? total : 0);
      for (size_t server = 0; server < parts.size() && present; ++server) {
        const Part& part = parts[server];
        Require(places_[server].empty() || (part.*column).size() == part.offsets.back());
        for (size_t i = 0; i < places_[server].size(); ++i) {
          std::copy((part.*column).data() + part.offsets[i],
                    (part.*column).data() + part.offsets[i + 1],
                    (out.*column).data() + out.offsets[places_[server][i]]);
        }
      }
    };
    (merge(columns), ...);
  }

  // Takes the feature that `of` finds out of each part. `spec` is null for names and labels.
  template <class Part, class Of>
  void MergeFeature(std::vector<Part>& parts, const Of& of, const graph::FeatureSpec* spec,
                    graph::FeatureValues& out) const {
    std::vector<graph::FeatureValues> values(parts.size());
    for (size_t server = 0; server < parts.size(); ++server) {
      if (IsAsked(server)) values[server] = std::move(std::invoke(of, parts[server]));
    }
    if (spec != nullptr && spec->kind == graph::FeatureSpec::kDense) {
      out.offsets.clear();
      out.ids.clear();
      out.bytes.clear();
      return MergeFixed(values, &graph::FeatureValues::values, spec->width, out.values);
    }
    MergeRagged(values, out, &graph::FeatureValues::ids, &graph::FeatureValues::values,
                &graph::FeatureValues::bytes);
    Require(out.offsets.back() == (spec != nullptr && spec->kind == graph::FeatureSpec::kSparse
                                       ? out.ids.size()
                                       : std::max(out.ids.size(), out.bytes.size())));
  }

  template <class Part>
  void MergeFeatures(std::vector<Part>& parts, const std::vector<uint32_t>& wanted,
                     const std::vector<graph::FeatureSpec>& specs, Part& out) const {
    out.features.resize(wanted.size());
    for (size_t i = 0; i < wanted.size(); ++i) {
      const auto of = [&](Part& part) -> graph::FeatureValues& {
        Require(i < part.features.size());
        return part.features[i];
      };
      MergeFeature(parts, of, &specs.at(wanted[i]), out.features[i]);
    }
  }

 private:
  bool IsAsked(size_t server) const {
    return !places_[server].empty() || (size_ == 0 && server == 0);
  }

  template <class Item>
  Buffer<Item> Share(size_t server, std::span<const Item> items) const {
    Buffer<Item> share(items.empty() ? 0 : places_[server].size());
    for (size_t i = 0; i < share.size(); ++i) share[i] = items[places_[server][i]];
    return share;
  }

  std::vector<std::vector<uint32_t>> places_;  // For each server, its items' places in the call.
  size_t size_;
};

RemoteGraph::Transport ToTrainingGraph(RemoteGraph::Transport transport) {
  return [transport = std::move(transport)](const std::vector<Message>& requests) {
    std::vector<Message> marked(requests.size());
    for (size_t server = 0; server < requests.size(); ++server) {
      if (!requests[server].pieces.empty())
        marked[server] = ToMessage(GraphOp::kForTraining, requests[server]);
    }
    return transport(marked);
  };
}

}  // namespace

RemoteGraph::RemoteGraph(uint32_t servers, Transport transport, Waiter waiter)
    : servers_(servers), transport_(std::move(transport)), waiter_(std::move(waiter)) {
  std::vector<Reader> replies = transport_(std::vector(servers, ToMessage(GraphOp::kDescribe)));
  bool hides_nodes = false;
  try {
    for (uint32_t server = 0; server < servers; ++server) {
      const Json json = ParseShallow(replies[server].GetString());
      const graph::GraphSummary summary = graph::GraphSummary::FromJson(json.at("summary"));
      if (server == 0) {
        schema_ = graph::GraphSchema::FromJson(json.at("schema"));
        summary_ = summary;
        hides_nodes = json.at("hides_nodes");
        continue;
      }
      if (summary.content_hash != summary_.content_hash)
        throw InputError("graph servers 0 and {} have read different files", server);
      summary_.Add(summary);
    }
  } catch (const Json::exception& error) {
    throw BadMessage(error.what());
  }
  if (hides_nodes)
    for_training_ = std::make_unique<RemoteGraph>(servers, ToTrainingGraph(transport_), waiter_);
}

// Every server has all the held-out edges, so only one is asked.
graph::HeldOutEdges RemoteGraph::HeldOut(graph::Part part) const {
  std::vector<Message> requests(servers_);
  requests[0] = ToMessage(GraphOp::kHeldOut, part);
  graph::HeldOutEdges held_out;
  DecodeRest(transport_(requests)[0], held_out);
  return held_out;
}

void RemoteGraph::FindNeighboursUntil(const graph::NeighbourQuery& query,
                                      std::span<const table::Key> nodes,
                                      std::span<const uint64_t> draws,
                                      std::span<const double> until, graph::Neighbours& out) const {
  ROWMILL_CHECK(draws.empty() || draws.size() == nodes.size());
  ROWMILL_CHECK(until.empty() || until.size() == nodes.size());
  const Route route(servers_, nodes, table::BucketOf);
  const auto parts =
      route.Call<graph::Neighbours>(transport_, GraphOp::kNeighbours, query, nodes, draws, until);
  route.MergeRagged(parts, out, &graph::Neighbours::nodes, &graph::Neighbours::weights,
                    &graph::Neighbours::relations);
  route.MergeFixed(parts, &graph::Neighbours::degrees, 1, out.degrees);
  Require(out.nodes.size() == out.offsets.back());
}

void RemoteGraph::LookUp(const graph::NodeQuery& query, std::span<const table::Key> nodes,
                         graph::NodeData& out) const {
  const Route route(servers_, nodes, table::BucketOf);
  out.names = out.labels = {};
  auto parts = route.Call<graph::NodeData>(transport_, GraphOp::kLookUp, query, nodes);
  route.MergeFixed(parts, &graph::NodeData::types, query.types ? 1 : 0, out.types);
  route.MergeFixed(parts, &graph::NodeData::degrees, query.degrees ? 1 : 0, out.degrees);
  route.MergeFixed(parts, &graph::NodeData::times, query.times ? 1 : 0, out.times);
  if (query.names) route.MergeFeature(parts, &graph::NodeData::names, nullptr, out.names);
  if (query.labels) route.MergeFeature(parts, &graph::NodeData::labels, nullptr, out.labels);
  route.MergeFeatures(parts, query.features, schema_.node_features, out);
}

void RemoteGraph::FindEdges(const std::vector<uint32_t>& features,
                            std::span<const graph::Edge> edges, graph::EdgeData& out) const {
  const Route route(servers_, edges,
                    [](const graph::Edge& edge) { return table::BucketOf(edge.source); });
  auto parts = route.Call<graph::EdgeData>(transport_, GraphOp::kFindEdges, features, edges);
  route.MergeFixed(parts, &graph::EdgeData::types, 1, out.types);
  route.MergeFeatures(parts, features, schema_.edge_features, out);
}

std::vector<double> RemoteGraph::Measure(const graph::Population& population) const {
  std::vector<Reader> replies =
      transport_(std::vector(servers_, ToMessage(GraphOp::kMeasure, population)));
  std::vector<double> lengths(table::kBuckets);
  std::vector<double> part;
  for (uint32_t server = 0; server < servers_; ++server) {
    DecodeRest(replies[server], part);
    Require(part.size() == table::kBuckets);
    const table::BucketRange buckets = BucketsOf(server, servers_);
    std::copy(part.data() + buckets.begin, part.data() + buckets.end,
              lengths.data() + buckets.begin);
  }
  return lengths;
}

void RemoteGraph::Pick(const graph::Population& population, std::span<const graph::Spot> spots,
                       Buffer<graph::Edge>& out) const {
  const Route route(servers_, spots, [](const graph::Spot& spot) { return spot.bucket; });
  route.MergeFixed(route.Call<Buffer<graph::Edge>>(transport_, GraphOp::kPick, population, spots),
                   std::identity(), 1, out);
}

}  // namespace rowmill::cluster
