// Files with an edge on each line.

#include <algorithm>
#include <memory>
#include <optional>

#include "base/text.h"
#include "data/source/adjacency_lines.h"
#include "data/source/staged_rows.h"
#include "graph/load/edge_columns.h"
#include "graph/load/edge_features.h"
#include "graph/load/node_cells.h"
#include "graph/load/readers.h"

namespace rowmill::graph {
namespace {

// The id behind a cell, in its type's own space if it has a type.
table::Id IdIn(const std::string& type, std::string_view cell, std::string& scratch) {
  table::Id plain;
  if (!data::IsTyped(cell)) {
    plain = NodeId(cell);
  } else if (const data::TypedCell typed = data::TypedCell::Of(cell);
             typed.is_integer() && typed.value >= 0) {
    plain.key = static_cast<table::Key>(typed.value);
  } else {
    plain = table::IdOf(scratch = typed.Text());
  }
  return IdOfType(type, plain, scratch);
}

class EdgeStage final : public data::RowStage {
 public:
  EdgeStage(const data::TableReader& table, const EdgeColumns& columns, const EdgeFileFacts& facts,
            const EdgeFeatures* features, GraphBuilder& graph, EdgeSink sink)
      : table_(table),
        columns_(columns),
        facts_(facts),
        features_(features),
        graph_(graph),
        sink_(sink) {}

  void Clear() override {
    batch_.Clear();
    edges_.clear();
    cells_.clear();
    names_.Clear();
  }

  void Parse(data::TableReader::Cells cells) override {
    EdgeText edge{.source = Id(facts_.source_type, cells[columns_.source]),
                  .target = Id(facts_.target_type, cells[columns_.target]),
                  .type = columns_.type ? cells[*columns_.type] : facts_.relation};
    if (columns_.type && edge.type.empty()) throw data::BadValue("the edge's type is empty");
    if (columns_.weight && !table_.IsMissingNumber(cells[*columns_.weight])) {
      const std::string_view cell = cells[*columns_.weight];
      const std::optional<double> weight = table_.ParseIn(*columns_.weight, cell);
      if (!weight) throw data::BadValue("the weight '{}' is not a number", Printable(cell));
      edge.weight = *weight;
    }
    if (columns_.time) edge.time = table_.TimeIn(*columns_.time, cells[*columns_.time]);
    const bool may_prepare = sink_.prepare && features_ == nullptr && edges_.empty();
    if (may_prepare && (*sink_.prepare)(edge, batch_)) return;
    edges_.push_back(edge);
    if (features_ != nullptr) cells_.insert(cells_.end(), cells.begin(), cells.end());
  }

  size_t UseFirstRows() override {
    graph_.AddEdges(batch_);
    return batch_.edges;
  }

  void Use(size_t row) override {
    row -= batch_.edges;
    sink_.add(edges_[row]);
    const size_t width = table_.columns().size();
    if (features_ != nullptr) features_->Store(std::span(cells_).subspan(row * width, width));
  }

 private:
  table::Id Id(const std::string& type, std::string_view cell) {
    scratch_.clear();
    table::Id id = IdIn(type, cell, scratch_);
    if (!scratch_.empty()) id.name = names_.Copy(id.name);
    return id;
  }

  const data::TableReader& table_;
  const EdgeColumns& columns_;
  const EdgeFileFacts& facts_;
  const EdgeFeatures* const features_;  // Null if there are none.
  GraphBuilder& graph_;
  const EdgeSink sink_;
  EdgeBatch batch_;  // The first rows. From the first that cannot go there, they are in edges_.
  std::vector<std::string_view> cells_;
  std::vector<EdgeText> edges_;
  std::string scratch_;
  data::TextArena names_;
};

void ReadEdgeList(data::SourceFile& file, const GraphInput& input, GraphBuilder& graph,
                  EdgeSink sink) {
  const bool is_matrix = file.head().starts_with("%%MatrixMarket");
  data::TableReader table(file, input.reading, HintsForEdges(input), input.earlier.columns);
  if (table.columns().empty()) return;
  EdgeFileFacts facts{.has_columns = true};
  facts.is_oblong_matrix =
      is_matrix && table.titles().at(0).size() > 1 && table.titles()[0][0] != table.titles()[0][1];
  const EdgeColumns columns = ChooseEdgeColumns(table, input, facts);
  std::optional<EdgeFeatures> features;
  if (sink.prepare && features.emplace(table, columns, input, graph).size() == 0) features.reset();
  if (features) {
    std::string& note = facts.notes.back();
    note = note.substr(0, note.rfind("; ignoring")) + "; its other columns are features";
  }
  ChooseNodeTypes(table, columns, input, facts);
  for (const std::string& note : facts.notes) graph.Note(note);
  sink.begin(facts);

  for (const size_t column :
       {columns.source, columns.target, columns.weight.value_or(columns.source)})
    table.KeepTyped(column);
  const auto make_stage = [&]() -> std::unique_ptr<data::RowStage> {
    return std::make_unique<EdgeStage>(table, columns, facts, features ? &*features : nullptr,
                                       graph, sink);
  };
  data::SuggestingAdjacency(table, "a node and its neighbours", [&] {
    data::ForEachRowInStages(table, graph.pool(), make_stage, [&] { graph.CountSkippedLine(); });
  });
}

void ReadAdjacencyList(data::SourceFile& file, const GraphInput& input, GraphBuilder& graph,
                       EdgeSink sink) {
  data::TableReader table(file, input.reading, {.is_ragged = true});
  if (table.columns().empty()) return;
  EdgeFileFacts facts{.notes = table.notes(), .has_columns = true};
  facts.notes.push_back(table.name() + ": a node and its neighbours on each line");
  if (table.columns().size() > 1) ChooseNodeTypes(table, {}, input, facts);
  for (const std::string& note : facts.notes) graph.Note(note);
  sink.begin(facts);

  std::string source;
  std::string target;
  const auto read = [&](data::TableReader::Cells cells) {
    EdgeText edge{.source = IdIn(facts.source_type, cells[0], source), .is_lone_node = true};
    data::ForEachNeighbour(cells, [&](std::string_view neighbour) {
      edge.target = IdIn(facts.target_type, neighbour, target);
      edge.is_lone_node = false;
      sink.add(edge);
    });
    if (edge.is_lone_node) sink.add(edge);
  };
  table.ForEachRow(read, [&] { graph.CountSkippedLine(); });
}

// Takes an IRI, without its brackets, or a blank node or a literal as it is written.
std::string_view TakeTerm(std::string_view& rest) {
  rest = Trim(rest);
  size_t end = 0;
  if (rest.starts_with('<')) {
    end = rest.find('>');
    if (end == rest.npos || end == 1) throw data::BadValue("'{}' is not an IRI", Printable(rest));
    const std::string_view iri = rest.substr(1, end - 1);
    rest.remove_prefix(end + 1);
    return iri;
  }
  if (rest.starts_with('"')) {
    for (end = 1; end < rest.size() && rest[end] != '"'; ++end) end += rest[end] == '\\' ? 1 : 0;
    if (end >= rest.size()) throw data::BadValue("a literal's quote is never closed");
  } else if (!rest.starts_with("_:")) {
    throw data::BadValue("expected <IRI>, _:name or \"text\", and found '{}'", Printable(rest));
  }
  end = std::min(rest.find_first_of(" \t", end), rest.size());
  if (end == rest.size() && rest.ends_with('.')) --end;
  const std::string_view term = rest.substr(0, end);
  rest.remove_prefix(end);
  return term;
}

EdgeText ParseTriple(std::string_view line) {
  const std::string_view subject = TakeTerm(line);
  const std::string_view predicate = TakeTerm(line);
  const std::string_view object = TakeTerm(line);
  if (!Trim(line).starts_with('.')) throw data::BadValue("a triple must end with a full stop");
  return {.source = table::IdOf(subject), .target = table::IdOf(object), .type = predicate};
}

// Edge number, paper:ID, a bar, paper:ID.
EdgeText ParseCitation(std::string_view line) {
  const std::vector<std::string_view> cells = Split(line, '\t');
  if (cells.size() != 4) throw data::BadValue("found {} columns, expected 4", cells.size());
  const auto id = [](std::string_view cell) { return NodeId(cell.substr(cell.find(':') + 1)); };
  return {id(cells[1]), id(cells[3])};
}

bool IsNTriples(const data::SourceFile& file) {
  const data::Dialect dialect{
      .framing = data::Dialect::kLines, .separator = " ", .line_end = file.start().line_end()};
  const std::vector<std::string_view> first = file.start().FirstRecords(dialect, 1).texts;
  const std::string_view record = first.empty() ? "" : first[0];
  return (record.starts_with('<') || record.starts_with("_:")) &&
         record.find('<', 1) != record.npos &&
         (record.ends_with('.') || record.find(" . #") != record.npos);
}

}  // namespace

void ThrowUntypedIds(const std::string& file, const std::vector<std::string>& types) {
  throw InputError(
      "{}: its ids have no types, but must be of the types {}. Give it the header of the edges "
      "that are trained on, or say --source COL:TYPE and --target COL:TYPE",
      file, Printable(Join(types, ", "), 300));
}

void ReadEdgeFile(data::SourceFile& file, const GraphInput& input, GraphBuilder& graph,
                  EdgeSink sink) {
  if (data::IsAdjacencyList(file, input.reading))
    return ReadAdjacencyList(file, input, graph, sink);
  const bool triples = IsNTriples(file);
  if (!triples && !file.head().starts_with("DIRECTED\t") &&
      !file.head().starts_with("UNDIRECTED\t"))
    return ReadEdgeList(file, input, graph, sink);
  graph.Note(file.name() + (triples ? ": N-Triples" : ": LINQS citations"));
  sink.begin({.triples = triples});
  ForEachGraphLine(file, input.reading, graph, [&](const data::Record& line) {
    if (triples || line.line > 2)
      sink.add(triples ? ParseTriple(line.text) : ParseCitation(line.text));
  });
}

void ForEachGraphLine(data::SourceFile& file, const data::ReadOptions& options, GraphBuilder& graph,
                      FunctionRef<void(const data::Record&)> visit) {
  file.text().ForEachLine(data::Dialect::kLines, [&](const data::Record& line) {
    try {
      visit(line);
    } catch (const data::BadValue& fault) {
      if (!options.skip_bad_lines) throw data::BadRecord(line, fault.what());
      graph.CountSkippedLine();
    }
    return true;
  });
}

}  // namespace rowmill::graph
