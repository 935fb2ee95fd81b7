// Graphs for Clients, from both sides. Each server reads the files itself, and keeps its buckets.
#pragma once

#include <cstdint>
#include <map>
#include <memory>
#include <string>

#include "base/wire/message.h"
#include "cluster/client.h"
#include "graph/graph.h"
#include "graph/load/graph_input.h"
#include "io/file_system.h"

namespace rowmill::cluster {

// The files and the columns.
OptionList AllOptions(graph::GraphInput& input);

// Has the servers load `input` under this name, unless they have it already. Without `input`, opens
// what they hold. `client` must outlive the result.
std::unique_ptr<graph::Graph> OpenOnServers(Client& client, const std::string& name,
                                            graph::GraphInput* input);

// One server's graphs, by name. One thread at a time may use it.
class GraphRegistry {
 public:
  // From now on notes in this file how each named graph was loaded. Those that it lists already are
  // loaded again when they are next asked for.
  void Remember(io::FileSystem& files, std::string path);

  // Returns the reply to a request of job number `job`.
  Message Execute(uint64_t job, Reader& request);
  void DropPrivateGraphs(uint64_t job);

 private:
  struct Entry {
    std::string recipe;  // The options, the buckets and the files' fingerprint, as JSON.
    std::unique_ptr<graph::Graph> graph;
  };

  void Load(const std::string& name, const std::string& options, table::BucketRange buckets);
  void WriteNotes() const;

  io::FileSystem* files_ = nullptr;
  std::string notes_path_;
  std::map<std::string, Entry> entries_;
};

}  // namespace rowmill::cluster
