#include "graph/load/graph_input.h"

#include <algorithm>
#include <filesystem>
#include <functional>
#include <list>
#include <set>
#include <utility>

#include "base/os/temporary_folder.h"
#include "base/text.h"
#include "data/cells/times.h"
#include "data/cells/values.h"
#include "graph/builder/timeline.h"
#include "graph/load/edge_columns.h"
#include "graph/load/held_out_edges.h"
#include "graph/load/readers.h"
#include "io/file_system.h"
#include "io/output_file.h"

namespace rowmill::graph {
namespace {

namespace fs = std::filesystem;

// The input's files by role. Pipes are copied, since everything is read twice.
class GraphFiles {
 public:
  explicit GraphFiles(const GraphInput& input) : input_(input) {
    nodes = Find(input.nodes);
    labels = Find(input.label_file);
    splits = Find(input.split);
    std::vector<data::InputFile> named;
    for (const std::string& pattern : input.edges) {
      // A GraphSAGE graph's other files lie beside it.
      const size_t sage = pattern.rfind("-G.json");
      const bool is_sage_file = sage != pattern.npos && io::SystemFiles().Open(pattern) != nullptr;
      const std::vector<data::InputFile> files =
          Find({is_sage_file ? pattern.substr(0, sage) + "-*" : pattern});
      if (sage != pattern.npos || io::IsFolder(pattern)) {
        AddFolder(files);
      } else {
        named.insert(named.end(), files.begin(), files.end());
      }
    }
    edges.insert(edges.end(), named.begin(), named.end());
    valid = Find(input.valid);
    test = Find(input.test);
  }

  // The contents of folders whose layout is GraphSAGE's or OGB's.
  std::vector<std::vector<data::InputFile>> data_sets;
  std::vector<data::InputFile> edges;
  std::vector<data::InputFile> nodes;
  std::vector<data::InputFile> labels;
  std::vector<data::InputFile> splits;
  std::vector<data::InputFile> valid;
  std::vector<data::InputFile> test;

 private:
  // In a folder of no known layout, a file's name tells its role. The flags' files replace those.
  void AddFolder(const std::vector<data::InputFile>& files) {
    if (IsGraphSageFolder(files) || IsOgbFolder(files)) return data_sets.push_back(files);
    for (const data::InputFile& file : files) {
      const std::string name = Lower(fs::path(file.path).filename().string());
      const auto has = [&](std::string_view part) { return name.find(part) != name.npos; };
      if (name.starts_with("readme") || name.starts_with("license") || name == "meta") continue;
      if (name.starts_with("nodes") || has(".content") || has(".node.")) {
        if (input_.nodes.empty()) nodes.push_back(file);
      } else if (name.starts_with("labels")) {
        if (input_.label_file.empty()) labels.push_back(file);
      } else if (name.starts_with("split") || name.ends_with(".ids")) {
        if (input_.split.empty()) splits.push_back(file);
      } else {
        edges.push_back(file);
      }
    }
  }

  std::vector<data::InputFile> Find(const std::vector<std::string>& patterns) {
    const std::string& scratch = input_.reading.scratch;
    std::vector<data::InputFile> files = data::FindInputFiles(patterns);
    for (data::InputFile& file : files) {
      if (!file.is_pipe) continue;
      if (!scratch.empty()) io::SystemFiles().MakeFolders(scratch);
      const TemporaryFolder& folder = scratch.empty()
                                          ? copies_.emplace_back()
                                          : copies_.emplace_back(io::JoinPath(scratch, "rowmill-"));
      const std::string path = io::JoinPath(folder.path(), fs::path(file.name()).filename());
      const std::unique_ptr<data::ByteStream> stream = data::OpenStoredBytes(file, 0);
      io::OutputFile copy(path);
      std::vector<char> piece(size_t{1} << 18);
      for (size_t got = 0; (got = stream->Read(piece)) != 0;) copy.Write({piece.data(), got});
      copy.Finish();
      file = {.path = path, .bytes = fs::file_size(path)};
    }
    return files;
  }

  const GraphInput& input_;
  std::list<TemporaryFolder> copies_;
};

// One pass over everything. Edges come first, since they say whether ids have types.
class Pass {
 public:
  Pass(const GraphFiles& files, const GraphInput& input, GraphBuilder& graph)
      : files_(files), input_(input), graph_(graph) {}

  void Run() {
    for (const std::vector<data::InputFile>& folder : files_.data_sets) {
      const auto read = IsGraphSageFolder(folder) ? ReadGraphSageFolder : ReadOgbFolder;
      read(folder, input_, graph_);
    }
    for (const data::InputFile& file : files_.edges) ReadEdges(file);
    RequireEarlierIdTypes();
    ReadEach(files_.nodes, ReadNodeFile);
    ReadEach(files_.labels, ReadLabelFile);
    ReadEach(files_.splits, ReadSplitFile);
    if (!input_.label.empty() && !graph_.is_label_found() && !graph_.ignores_labels())
      ThrowNoLabel();
    // A trained model's flags were for the files that it was trained on.
    if (!graph_.is_for_trained_model()) RequireUseOfColumnFlags();
  }

 private:
  void ReadEach(const std::vector<data::InputFile>& files, decltype(ReadNodeFile)* read) const {
    for (const data::InputFile& input_file : files) {
      data::SourceFile file(input_file, input_.reading.encoding);
      read(file, input_, graph_);
    }
  }

  void ReadEdges(const data::InputFile& input_file) {
    data::SourceFile file(input_file, input_.reading.encoding);
    if (IsJson(file)) return ReadJsonGraph(file, input_, graph_);
    uint32_t source_type = GraphBuilder::kUntyped;
    uint32_t target_type = GraphBuilder::kUntyped;
    bool spells_out_types = false;
    const auto begin = [&](const EdgeFileFacts& facts) {
      graph_.AddEdgeHeader(facts.header);
      has_edge_columns_ |= facts.has_columns;
      if (!facts.has_typed_ids()) untyped_file_ = file.name();
      if (facts.triples) {
        graph_.SetFromTriples();
        graph_.SetDirected(file.name());
      }
      if (facts.has_typed_ids()) graph_.SetTypedIds();
      if (!facts.relation.empty()) graph_.SetRelationsByColumns();
      spells_out_types = facts.spells_out_types && facts.source_type.empty();
      if (facts.source_type.empty()) return;
      source_type = graph_.NodeType(facts.source_type);
      target_type = graph_.NodeType(facts.target_type);
    };
    const bool needs_times = !input_.time.empty() && !input_.may_lack_times;
    const auto prepare = [&](const EdgeText& edge, EdgeBatch& batch) {
      return !spells_out_types && (edge.time || !needs_times) &&
             graph_.PrepareEdge({edge.source, source_type}, {edge.target, target_type}, edge.type,
                                edge.weight, edge.time, batch);
    };
    const auto add = [&](const EdgeText& edge) {
      if (spells_out_types) source_type = graph_.NodeTypeOf(edge.source.name);
      if (edge.is_lone_node) {
        graph_.AddNode({edge.source, source_type}, false);
        return;
      }
      if (!edge.time && needs_times)
        throw InputError("{}: this format has no times. Leave --time out", file.name());
      if (spells_out_types) target_type = graph_.NodeTypeOf(edge.target.name);
      graph_.AddEdge({edge.source, source_type}, {edge.target, target_type},
                     edge.type.empty() ? 0 : graph_.EdgeType(edge.type), edge.weight, edge.time);
    };
    ReadEdgeFile(file, input_, graph_, {.begin = begin, .add = add, .prepare = prepare});
  }

  // Otherwise a trained model would know none of the nodes, or take users for items.
  void RequireEarlierIdTypes() const {
    const EarlierEdges& earlier = input_.earlier;
    const bool typed = graph_.schema().typed_ids;
    // Lists with different headers may have mixed plain ids with typed ones in training too.
    if (!earlier.id_types.empty() && !untyped_file_.empty() && (!typed || !earlier.columns.empty()))
      ThrowUntypedIds(untyped_file_, earlier.id_types);
    if (!typed) return;
    const std::vector<std::string> types = graph_.NodeTypeNames();
    const auto includes = [](const std::vector<std::string>& all, const auto& some) {
      return std::ranges::all_of(
          some, [&](const std::string& type) { return std::ranges::count(all, type) != 0; });
    };
    if (earlier.has_plain_ids) {
      throw InputError(
          "{}: its ids have the types {}, and the model's have none. Leave :TYPE out of --source "
          "and --target",
          input_.edges.front(), Printable(Join(types, ", "), 300));
    }
    if (includes(types, earlier.id_types) || includes(earlier.id_types, types)) return;
    throw InputError(
        "{}: its ids have the types {}, and the model's have {}. Say --source COL:TYPE and "
        "--target COL:TYPE",
        input_.edges.front(), Printable(Join(types, ", "), 300),
        Printable(Join(earlier.id_types, ", "), 300));
  }

  void RequireUseOfColumnFlags() const {
    const bool has_edge_columns =
        has_edge_columns_ || !input_.valid.empty() || !input_.test.empty();
    for (const auto& [flag, column] : {std::pair("source", &input_.source),
                                       {"target", &input_.target},
                                       {"weight", &input_.weight},
                                       {"edge-type", &input_.edge_type},
                                       {"time", &input_.time}}) {
      if (column->empty() || has_edge_columns) continue;
      throw InputError("--{} is '{}', but {} is not a table of edges with columns. Leave it out",
                       flag, Printable(*column), input_.edges.front());
    }
    for (const auto& [flag, names] : {std::pair("numeric", &input_.numeric),
                                      {"categorical", &input_.categorical},
                                      {"ignore", &input_.ignore}}) {
      for (const std::string& name : *names) {
        const bool is_label =
            names != &input_.ignore && data::FoldName(name) == data::FoldName(input_.LabelName());
        if (graph_.IsColumnFound(name) || is_label) continue;
        throw InputError("--{} names '{}', but no table in --nodes has such a column", flag,
                         Printable(name));
      }
    }
  }

  [[noreturn]] void ThrowNoLabel() const {
    for (const auto* files : {&files_.labels, &files_.nodes}) {
      for (const data::InputFile& input_file : *files) {
        data::SourceFile file(input_file, input_.reading.encoding);
        if (!IsJson(file)) data::TableReader(file, input_.reading).Require(input_.label, "--label");
      }
    }
    throw InputError("--label is '{}', but there is no node table in --nodes to find it in",
                     Printable(input_.label));
  }

  const GraphFiles& files_;
  const GraphInput& input_;
  GraphBuilder& graph_;
  bool has_edge_columns_ = false;
  std::string untyped_file_;  // An edge list whose ids have no types.
};

// As when buys.csv has users and items, and brands.csv items and brands.
bool HasSeveralRelations(const GraphFiles& files, const GraphInput& input) {
  const auto is_other = [](const data::InputFile& file) {
    return file.path.find(".json") != std::string::npos || file.path.ends_with(".npy") ||
           file.path.ends_with(".pt");
  };
  if (!files.data_sets.empty() || files.edges.size() < 2 ||
      std::ranges::any_of(files.edges, is_other))
    return false;
  std::set<std::string> relations;
  for (const data::InputFile& input_file : files.edges) {
    data::SourceFile file(input_file, input.reading.encoding);
    const std::optional<std::string> relation = IsJson(file) ? "" : RelationOfColumns(file, input);
    if (relation == "") return false;
    if (relation) relations.insert(*relation);
  }
  return relations.size() > 1;
}

// Builds graphs from one input, each without the edges of --valid and --test.
class Loader {
 public:
  Loader(const GraphFiles& files, const GraphInput& input) : files_(files), input_(input) {}

  std::unique_ptr<GraphStore> Load(BuildOptions options) const {
    Timeline timeline(options.may_classify);
    std::optional<Timeline::Future> future;
    if (options.for_training && !input_.time.empty()) {
      Survey(options, timeline);
      future = timeline.FindFuture(options.may_hold_out_latest, input_.edges.front());
    }
    if (future) options.spare_nodes = &future->nodes;
    GraphRows rows = Build(options);
    if (options.buckets == table::BucketRange() &&
        rows.summary.nodes() + rows.summary.held_out_edges == 0)
      throw InputError("{}: there are no edges{}", input_.edges.front(),
                       input_.before.empty() ? "" : " before " + Printable(input_.before));

    options.nodes_left_out = std::exchange(rows.held_out_nodes, {});
    if (future) {
      options.nodes_left_out = future->nodes;
      options.before = future->begin;
    }
    if (!options.for_training || (options.nodes_left_out.empty() && !future))
      return std::make_unique<GraphStore>(std::move(rows));
    options.trained = rows.schema;  // Both graphs then have the same classes and features.
    const bool is_judged_by_edges = future && future->nodes.empty();
    if (is_judged_by_edges) rows.valid.edges = timeline.EdgesFrom(future->begin, rows.schema);
    auto for_training = std::make_unique<GraphStore>(
        is_judged_by_edges ? BuildBefore(options, rows.valid.edges) : Build(options));
    if (!future || future->is_given)
      rows.summary.hidden_edges = rows.summary.edges() - for_training->summary().edges();
    return std::make_unique<GraphStore>(std::move(rows), std::move(for_training));
  }

 private:
  void Read(GraphBuilder& graph) const { Pass(files_, input_, graph).Run(); }
  bool holds_out_edges() const { return !input_.valid.empty() || !input_.test.empty(); }

  void Survey(BuildOptions options, Timeline& timeline) const {
    HeldOutFilter held_out(input_, files_.valid, files_.test);
    if (holds_out_edges())
      options.leaves_out_edge = std::bind_front(&HeldOutFilter::LeavesOut, &held_out);
    options.timeline = &timeline;
    GraphBuilder::Survey(options, [&](GraphBuilder& graph) { Read(graph); });
  }

  // `visit` is told of each edge that is kept.
  GraphRows Build(BuildOptions options, const std::function<void(const Edge&)>& visit = {}) const {
    HeldOutFilter held_out(input_, files_.valid, files_.test);
    if (holds_out_edges() || visit) {
      options.leaves_out_edge = [&](GraphBuilder& graph, table::Key source, table::Key target,
                                    std::string_view type, std::optional<double> time) {
        if (holds_out_edges() && held_out.LeavesOut(graph, source, target, type, time)) return true;
        if (visit) visit({.source = source, .target = target});
        return false;
      };
    }
    GraphRows rows = GraphBuilder::Build(options, [&](GraphBuilder& graph) { Read(graph); });
    held_out.Finish(rows);
    return rows;
  }

  // Also drops those of the `later` edges whose nodes the graph links already.
  GraphRows BuildBefore(const BuildOptions& options, std::vector<Edge>& later) const {
    const auto ends_of = [](const Edge& edge) {
      return std::pair(std::min(edge.source, edge.target), std::max(edge.source, edge.target));
    };
    std::set<std::pair<table::Key, table::Key>> unlinked;
    for (const Edge& edge : later) unlinked.insert(ends_of(edge));
    GraphRows rows = Build(options, [&](const Edge& edge) { unlinked.erase(ends_of(edge)); });
    std::erase_if(later, [&](const Edge& edge) { return !unlinked.contains(ends_of(edge)); });
    return rows;
  }

  const GraphFiles& files_;
  const GraphInput& input_;
};

}  // namespace

OptionList GraphInput::Files(bool with_labels) {
  OptionList list = {
      Option::Files("edges", &edges,
                    "Edge lists, triples, Euler's JSON, or a GraphSAGE, OGB or LINQS folder"),
      Option::Files("nodes", &nodes,
                    "Tables with a node's id first, or JSON from nodes to features")};
  if (with_labels) {
    Append(list, "",
           {Option::Files("label-file", &label_file, "A node and its labels on each line"),
            Option::Files("split", &split, "A node and train, val or test on each line")});
  }
  list.push_back({"before", &before, "TIME", "Leave out the edges from this --time on"});
  OptionList how = reading.List();
  std::erase_if(how, [](const Option& option) {
    return option.name == "missing" || option.name == "stream";
  });
  Option& format = *std::ranges::find(how, "format", &Option::name);
  format.help = "adjacency: each line of --edges has a node and its neighbours. Default: detected";
  format.choices = {"adjacency"};
  Append(list, "", std::move(how));
  return list;
}

BuildOptions::Amounts GraphInput::LabelAmounts() const {
  using enum BuildOptions::Amounts;
  const auto is_in = [&](const std::vector<std::string>& names) {
    return std::ranges::count(names, data::FoldName(LabelName()), data::FoldName) != 0;
  };
  return is_in(categorical) ? kNever : is_in(numeric) ? kAlways : kIfLikely;
}

OptionList GraphInput::Columns() {
  return {
      {"source", &source, "COL[:TYPE]",
       "Where an edge starts. Ids of different types never collide"},
      {"target", &target, "COL[:TYPE]",
       "Where it ends. Default: a column so named, or the next one"},
      {"weight", &weight, "COL",
       "The edge's weight. Default: a column named weight, or a third without a name"},
      {"edge-type", &edge_type, "COL", "The edge's type. Default: a column named type or relation"},
      {"time", &time, "COL",
       "When the edge came about. A model is then judged by the latest, without seeing them"},
      {"directed", &directed, "", "Edges lead one way only"},
      {"label", &label, "COL", "The node table's column of labels. Default: one named label"},
      {"numeric", &numeric, "COLS", "Read these node columns, or the label, as numbers"},
      {"categorical", &categorical, "COLS", "Read these node columns, or the label, as categories"},
      {"ignore", &ignore, "COLS", "Leave these node columns or features out"},
      {"missing", &reading.missing, "WORDS",
       "The words for a missing value, in place of NA, NULL, ? and their like"},
  };
}

std::unique_ptr<GraphStore> LoadGraph(const GraphInput& input, BuildOptions options) {
  if (input.edges.empty()) throw InputError("--edges is required: the graph's files");
  options.directed |= input.directed;
  options.ignored = input.ignore;
  if (!input.before.empty()) {
    if (input.time.empty())
      throw InputError("--before needs --time, the column of the edges' times");
    options.before = data::SecondsOf(input.before, data::ParseNumber(input.before));
    if (!options.before)
      throw InputError("--before is '{}', but must be a number or a date that starts with its year",
                       Printable(input.before));
  }
  const GraphFiles files(input);
  if (!input.earlier.exist() && HasSeveralRelations(files, input)) {
    GraphInput related = input;
    related.earlier.relations_by_columns = true;
    return Loader(files, related).Load(std::move(options));
  }
  return Loader(files, input).Load(std::move(options));
}

}  // namespace rowmill::graph
