#include "cluster/graphs/graph_registry.h"

#include <nlohmann/json.hpp>

#include <utility>

#include "base/text.h"
#include "cluster/graphs/graph_protocol.h"
#include "cluster/graphs/remote_graph.h"
#include "cluster/tables/table_messages.h"
#include "data/source/input_files.h"
#include "io/file_system.h"

namespace rowmill::cluster {
namespace {

// Follows the graph's name in every request. A server that has no part in a call gets kSkip.
enum class RegistryOp : uint8_t { kOpen, kCall, kSkip };

}  // namespace

OptionList AllOptions(graph::GraphInput& input) {
  OptionList options = input.Files(true);
  Append(options, "", input.Columns());
  return options;
}

std::unique_ptr<graph::Graph> OpenOnServers(Client& client, const std::string& name,
                                            graph::GraphInput* input) {
  std::string options;
  if (input != nullptr) {
    // A server may have been started in another folder.
    for (auto* paths : {&input->edges, &input->nodes, &input->label_file, &input->split}) {
      for (std::string& path : *paths) path = io::AbsolutePath(path);
    }
    options = Dump(ToJson(AllOptions(*input)));
  }
  // A graph without a name is known by its options, so that a job's workers share it in whatever
  // order they load their graphs.
  const std::string known_as = name.empty() ? "#graph " + ToHex(HashText(options)) : name;
  std::vector<Message> bodies;
  for (uint32_t server = 0; server < client.servers(); ++server)
    bodies.push_back(
        ToMessage(known_as, RegistryOp::kOpen, options, BucketsOf(server, client.servers())));
  const auto content = client.Call(CallOp::kGraphs, bodies)[0].Get<uint64_t>();
  return std::make_unique<RemoteGraph>(client.servers(), [=, &client](const auto& requests) {
    // Replies are far larger than requests.
    constexpr size_t kGrowth = 64;
    std::vector<Message> calls;
    for (const Message& request : requests) {
      const RegistryOp op = request.pieces.empty() ? RegistryOp::kSkip : RegistryOp::kCall;
      calls.push_back(ToMessage(known_as, op, content, request));
    }
    return client.Call(CallOp::kGraphs, calls, kGrowth * calls[0].size());
  });
}

void GraphRegistry::Remember(io::FileSystem& files, std::string path) try {
  files_ = &files;
  notes_path_ = std::move(path);
  const auto file = files.Open(notes_path_);
  const Json notes = file == nullptr ? Json::object() : ParseShallow(io::ReadAll(*file));
  for (const auto& [name, recipe] : notes.items()) entries_[name].recipe = Dump(recipe);
} catch (const Json::exception& error) {
  throw InputError("{}: cannot be restored: {}", notes_path_, error.what());
}

Message GraphRegistry::Execute(uint64_t job, Reader& request) {
  const std::string name = ScopedName(job, request.GetString());
  const auto op = request.Get<RegistryOp>();
  if (op == RegistryOp::kOpen) {
    const std::string options = request.GetString();
    Load(name, options, Decode<table::BucketRange>(request));
    return ToMessage(entries_[name].graph->summary().content_hash);
  }
  const auto found = entries_.find(name);
  if (found == entries_.end() || found->second.graph == nullptr ||
      found->second.graph->summary().content_hash != request.Get<uint64_t>()) {
    throw Error("graph '{}' has been replaced. Open it again", Printable(name));
  }
  return op == RegistryOp::kCall ? graph_wire::Answer(*found->second.graph, request) : Message();
}

void GraphRegistry::Load(const std::string& name, const std::string& options,
                         table::BucketRange buckets) {
  if (buckets.begin > buckets.end || buckets.end > table::kBuckets)
    throw BadMessage("the buckets are out of range");
  const auto found = entries_.find(name);
  Json recipe = {{"buckets", {buckets.begin, buckets.end}}};
  if (!options.empty()) {
    recipe["options"] = ParseShallow(options);
  } else if (found == entries_.end()) {
    throw InputError("there is no graph '{}'", Printable(name));
  } else {
    const Json held = ParseShallow(found->second.recipe);
    if (held.at("buckets") != recipe["buckets"]) {
      throw InputError("graph '{}' was split among other servers. List the same, in the same order",
                       Printable(name));
    }
    if (found->second.graph != nullptr) return;
    recipe["options"] = held.at("options");
  }

  graph::GraphInput input;
  FillUnset(AllOptions(input), recipe["options"]);
  Validate(AllOptions(input));
  for (const std::vector<std::string>& patterns : input.Patterns()) {
    const std::vector<data::InputFile> files = data::FindInputFiles(patterns);
    if (!data::CanReread(files)) throw InputError("a server cannot read a graph from a pipe");
    recipe["fingerprints"].push_back(ToHex(data::FingerprintOfEnds(files)));
  }
  if (found != entries_.end() && found->second.graph != nullptr &&
      found->second.recipe == Dump(recipe)) {
    return;
  }
  Entry loaded{Dump(recipe),
               graph::LoadGraph(input, {.buckets = buckets, .keeps_edge_columns = true})};
  entries_[name] = std::move(loaded);
  if (files_ != nullptr && !store::IsPrivateName(name)) WriteNotes();
}

void GraphRegistry::WriteNotes() const {
  Json notes = Json::object();
  for (const auto& [name, entry] : entries_) {
    if (!store::IsPrivateName(name)) notes[name] = ParseShallow(entry.recipe);
  }
  files_->WriteAtomically(notes_path_, Dump(notes, 1) + '\n');
}

void GraphRegistry::DropPrivateGraphs(uint64_t job) {
  std::erase_if(entries_, [&](const auto& entry) { return IsPrivateTo(job, entry.first); });
}

}  // namespace rowmill::cluster
