#pragma once

#include <algorithm>
#include <cstdint>
#include <span>
#include <vector>

#include "cluster/message.h"
#include "graph/graph.h"

// Graph's methods as messages. Each request is a pure function of the graph, so it may be carried
// out any number of times, by any process that has loaded the same buckets.
namespace rowmill::graph_wire {

enum class Op : uint8_t { kDescribe, kNeighbours, kLookUp, kFindEdges, kMeasure, kPick };

// Carries out the request that RemoteGraph made. Throws a BadMessage or an InputError.
Message Answer(const Graph& graph, Reader request);

// Each type's fields, in order, for both directions. `S` may be const.
template <class S, class T>
concept Is = std::is_same_v<std::remove_const_t<S>, T>;

void Fields(Is<NeighbourQuery> auto& m, auto& f) {
  f(m.choice, m.count, m.direction, m.by_weight, m.types);
}
void Fields(Is<NodeQuery> auto& m, auto& f) {
  f(m.types, m.names, m.labels, m.degrees, m.direction, m.features);
}
void Fields(Is<Population> auto& m, auto& f) { f(m.measure, m.type, m.parts); }
void Fields(Is<Neighbours> auto& m, auto& f) {
  f(m.offsets, m.nodes, m.weights, m.relations, m.degrees);
}
void Fields(Is<FeatureValues> auto& m, auto& f) { f(m.offsets, m.ids, m.values, m.bytes); }
void Fields(Is<NodeData> auto& m, auto& f) { f(m.types, m.degrees, m.names, m.labels, m.features); }
void Fields(Is<EdgeData> auto& m, auto& f) { f(m.types, m.features); }

// Arrays of plain values go as they lie in memory.
struct Encoder {
  void operator()(const auto&... values) { (Write(values), ...); }

  template <class T>
  void Write(const T& value) {
    if constexpr (Scalar<T>) {
      out.Put(value);
    } else {
      Fields(value, *this);
    }
  }
  template <class T, class Allocator>
  void Write(const std::vector<T, Allocator>& values) {
    out.Put<uint64_t>(values.size());
    if constexpr (std::is_trivially_copyable_v<T>) {
      const size_t bytes = values.size() * sizeof(T);
      std::copy_n(reinterpret_cast<const char*>(values.data()), bytes,
                  out.Extend<char>(bytes).data());
    } else {
      for (const T& value : values) Write(value);
    }
  }

  Writer out;
};

struct Decoder {
  void operator()(auto&... values) { (Read(values), ...); }

  template <class T>
  void Read(T& value) {
    if constexpr (Scalar<T>) {
      value = in.Get<T>();
    } else {
      Fields(value, *this);
    }
  }
  template <class T, class Allocator>
  void Read(std::vector<T, Allocator>& values) {
    constexpr bool kPlain = std::is_trivially_copyable_v<T>;
    values.resize(in.GetCount(kPlain ? sizeof(T) : sizeof(uint64_t)));
    if constexpr (kPlain) {
      in.Read(values.data(), values.size() * sizeof(T));
    } else {
      for (T& value : values) Read(value);
    }
  }

  Reader& in;
};

Message Encoded(const auto&... values) {
  Encoder encoder;
  encoder(values...);
  return encoder.out.Finish();
}

// Of all that is left of `in`.
void Decode(Reader& in, auto&... values) {
  Decoder{in}(values...);
  in.ExpectEnd();
}

}  // namespace rowmill::graph_wire
