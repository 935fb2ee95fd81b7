// Files with an edge on each line.

#include <algorithm>
#include <cmath>
#include <optional>
#include <set>

#include "base/text.h"
#include "graph/readers.h"
#include "graph/text_table.h"

namespace rowmill {
namespace {

using BadValue = GraphBuilder::BadValue;

struct EdgeColumns {
  size_t source = 0;
  size_t target = 1;
  std::optional<size_t> weight;
  std::optional<size_t> type;
};

// COL and TYPE of COL:TYPE.
std::pair<std::string, std::string> SplitEnd(const std::string& flag) {
  const size_t colon = flag.rfind(':');
  if (colon == flag.npos) return {flag, ""};
  return {flag.substr(0, colon), flag.substr(colon + 1)};
}

size_t Distinct(const TextTable& table, size_t column) {
  std::set<std::string_view> values;
  for (const TextTable::Row& row : table.leading()) values.insert(row[column]);
  return values.size();
}

// Times and signed votes are numbers too.
bool HoldsWeights(const TextTable& table, size_t column) {
  constexpr double kEarliestTime = 1e8;
  double least = HUGE_VAL;
  for (const TextTable::Row& row : table.leading())
    least = std::min(least, table.ParseIn(column, row[column]).value_or(1));
  return table.HoldsNumbers(column) && least >= 0 && least < kEarliestTime;
}

// Without names, the middle of three columns is a relation if it is text among numbers, or has
// fewer values than the last.
bool HoldsTriples(const TextTable& table, const GraphInput& input) {
  if (table.columns().size() != 3 || !input.target.empty() || !input.weight.empty() ||
      !input.edge_type.empty())
    return false;
  if (input.triples) return true;
  if (table.HoldsNumbers(1)) return false;
  return table.HoldsNumbers(2) ? table.HoldsNumbers(0) : Distinct(table, 1) <= Distinct(table, 2);
}

EdgeColumns ChooseColumns(const TextTable& table, const GraphInput& input, EdgeFileFacts& facts) {
  const size_t count = table.columns().size();
  if (count < 2) {
    throw InputError(
        "{}: an edge needs two columns, and this file has one: '{}'", table.name(),
        Printable(table.leading().empty() ? table.columns()[0] : table.leading()[0][0]));
  }
  const auto choose = [&](const std::string& given, const char* flag,
                          std::initializer_list<std::string_view> names) {
    return given.empty() ? table.FindAny(names) : table.Require(given, flag);
  };
  auto source = choose(SplitEnd(input.source).first, "--source",
                       {"source", "sourceid", "src", "srcid", "from", "fromid", "fromnodeid",
                        "head", "subject", "user", "userid", "customerid"});
  auto target = choose(SplitEnd(input.target).first, "--target",
                       {"target", "targetid", "dst", "dstid", "dest", "destination", "to", "toid",
                        "tonodeid", "tail", "object", "item", "itemid", "movieid", "productid"});
  EdgeColumns columns{
      .weight = choose(input.weight, "--weight", {"weight"}),
      .type = choose(input.edge_type, "--edge-type",
                     {"type", "edgetype", "etype", "relation", "rel", "predicate"})};
  if (!table.has_header() && HoldsTriples(table, input)) columns.type = 1;
  // The ends are otherwise the first columns with no other use. pandas leaves its index unnamed.
  const auto is_free = [&](size_t i) {
    return i != source && i != target && i != columns.weight && i != columns.type &&
           !(table.columns()[i].empty() && count > 2);
  };
  for (std::optional<size_t>* end : {&source, &target}) {
    for (size_t i = 0; i < count && !*end; ++i) *end = is_free(i) ? std::optional(i) : std::nullopt;
  }
  if (!source || !target || source == target)
    throw InputError(
        "{}: the two ends of an edge need two columns. Name them with --source and --target",
        table.name());
  columns.source = *source;
  columns.target = *target;

  facts.triples = columns.type && columns.source < columns.type && columns.type < columns.target;
  if (!table.has_header() && count == 3 && is_free(2) && !columns.weight && !columns.type) {
    if (HoldsWeights(table, 2)) columns.weight = 2;
    if (!table.HoldsNumbers(2)) columns.type = 2;
  }
  const auto name = [&](size_t i) {
    return table.has_header() ? Printable(table.columns()[i]) : "column " + table.columns()[i];
  };
  std::string note = fmt::format("{}: edges from {} to {}", table.name(), name(columns.source),
                                 name(columns.target));
  if (columns.type) note += ", of the type in " + name(*columns.type);
  if (columns.weight) note += ", with the weight in " + name(*columns.weight);
  const size_t unused = count - 2 - (columns.type ? 1 : 0) - (columns.weight ? 1 : 0);
  if (unused != 0)
    note += fmt::format("; ignoring {} other column{}", unused, unused == 1 ? "" : "s");
  facts.notes = table.notes();
  facts.notes.push_back(note);
  return columns;
}

// A user beside something else is a table of interactions, whose two columns count their own ids.
void ChooseNodeTypes(const TextTable& table, const EdgeColumns& columns, const GraphInput& input,
                     EdgeFileFacts& facts) {
  const auto stem = [&](size_t column) {
    std::string name = Squeezed(table.columns()[column]);
    if (name.ends_with("id")) name.resize(name.size() - 2);
    return name;
  };
  const auto is_user = [](const std::string& name) { return name == "user" || name == "customer"; };
  const auto is_thing = [](const std::string& name) {
    constexpr std::array<std::string_view, 12> kThings = {"item",    "product", "movie",    "book",
                                                          "song",    "track",   "artist",   "video",
                                                          "article", "ad",      "business", "game"};
    return std::ranges::count(kThings, name) != 0;
  };
  facts.source_type = SplitEnd(input.source).second;
  facts.target_type = SplitEnd(input.target).second;
  const std::string source = stem(columns.source);
  const std::string target = stem(columns.target);
  const auto is_spelt_out = [&](size_t column) {
    return std::ranges::any_of(input.earlier.id_types, [&](const std::string& type) {
      return !table.leading().empty() && table.leading()[0][column].starts_with(type + ':');
    });
  };
  if (facts.source_type.empty() && facts.target_type.empty()) {
    facts.spells_out_types = is_spelt_out(columns.source) && is_spelt_out(columns.target);
    const bool interactions =
        (is_user(source) && is_thing(target)) || (is_thing(source) && is_user(target));
    if (!interactions || input.earlier.has_plain_ids ||
        (facts.spells_out_types && table.borrows_header()))
      return;
  }
  if (facts.source_type.empty()) facts.source_type = table.has_header() ? source : "source";
  if (facts.target_type.empty()) facts.target_type = table.has_header() ? target : "target";
  facts.notes.back() += fmt::format("; ids become {}:ID and {}:ID", Printable(facts.source_type),
                                    Printable(facts.target_type));
}

// The id behind a cell, in its type's own space if it has a type.
Id IdIn(const std::string& type, std::string_view cell, std::string& scratch) {
  const Id plain = NodeId(cell);
  if (type.empty()) return plain;
  scratch = type + ':' + TextOf(plain);
  return IdOf(scratch);
}

void ReadEdgeList(LineReader& file, const GraphInput& input,
                  FunctionRef<void(const EdgeFileFacts&)> begin,
                  FunctionRef<void(const EdgeText&)> visit, FunctionRef<void()> skipped) {
  TextTable::Hints hints{.names = input.earlier.columns, .header = input.earlier.columns};
  hints.names.insert(hints.names.end(), {SplitEnd(input.source).first, SplitEnd(input.target).first,
                                         input.weight, input.edge_type});
  TextTable table(file, input.reading, hints);
  if (table.columns().empty()) return;
  EdgeFileFacts facts{.has_columns = true};
  if (table.has_header()) facts.header = table.columns();
  const EdgeColumns columns = ChooseColumns(table, input, facts);
  ChooseNodeTypes(table, columns, input, facts);
  begin(facts);
  std::string source;
  std::string target;
  const auto read = [&](TextTable::Cells cells) {
    EdgeText edge{IdIn(facts.source_type, cells[columns.source], source),
                  IdIn(facts.target_type, cells[columns.target], target)};
    if (columns.type) edge.type = cells[*columns.type];
    if (columns.type && edge.type.empty()) throw BadValue("the edge's type is empty");
    if (columns.weight && !IsMissing(cells[*columns.weight])) {
      const std::optional<double> weight = table.ParseIn(*columns.weight, cells[*columns.weight]);
      if (!weight)
        throw BadValue("the weight '{}' is not a number", Printable(cells[*columns.weight]));
      edge.weight = *weight;
    }
    visit(edge);
  };
  table.ForEachRow(read, skipped);
}

// Takes an IRI, without its brackets, or a blank node or a literal as it is written.
std::string_view TakeTerm(std::string_view& rest) {
  rest = Trim(rest);
  size_t end = 0;
  if (rest.starts_with('<')) {
    end = rest.find('>');
    if (end == rest.npos || end == 1) throw BadValue("'{}' is not an IRI", Printable(rest));
    const std::string_view iri = rest.substr(1, end - 1);
    rest.remove_prefix(end + 1);
    return iri;
  }
  if (rest.starts_with('"')) {
    for (end = 1; end < rest.size() && rest[end] != '"'; ++end) end += rest[end] == '\\' ? 1 : 0;
    if (end >= rest.size()) throw BadValue("a literal's quote is never closed");
  } else if (!rest.starts_with("_:")) {
    throw BadValue("expected <IRI>, _:name or \"text\", and found '{}'", Printable(rest));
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
  if (!Trim(line).starts_with('.')) throw BadValue("a triple must end with a full stop");
  return {IdOf(subject), IdOf(object), predicate};
}

// Edge number, paper:ID, a bar, paper:ID.
EdgeText ParseCitation(std::string_view line) {
  const std::vector<std::string_view> cells = Split(line, '\t');
  if (cells.size() != 4) throw BadValue("found {} columns, expected 4", cells.size());
  const auto id = [](std::string_view cell) { return NodeId(cell.substr(cell.find(':') + 1)); };
  return {id(cells[1]), id(cells[3])};
}

bool IsNTriples(const LineReader& file) {
  RecordSplitter splitter(file.head(), {' ', file.line_end(), Dialect::kLines}, 1,
                          file.head_is_all());
  std::string_view record;
  uint64_t line = 0;
  return splitter.Next(record, line) && (record.starts_with('<') || record.starts_with("_:")) &&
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

void ReadEdgeFile(LineReader& file, const GraphInput& input,
                  FunctionRef<void(const EdgeFileFacts&)> begin,
                  FunctionRef<void(const EdgeText&)> visit, FunctionRef<void()> skipped) {
  const bool triples = IsNTriples(file);
  if (!triples && !file.head().starts_with("DIRECTED\t") &&
      !file.head().starts_with("UNDIRECTED\t"))
    return ReadEdgeList(file, input, begin, visit, skipped);
  begin({.triples = triples,
         .notes = {file.name() + (triples ? ": N-Triples" : ": LINQS citations")}});
  file.Start({' ', '\n', Dialect::kLines});
  for (std::string_view line; file.Next(line);) {
    try {
      if (triples || file.line() > 2) visit(triples ? ParseTriple(line) : ParseCitation(line));
    } catch (const BadValue& fault) {
      if (!input.reading.skip_bad_lines)
        throw InputError("{}:{}: {}", file.name(), file.line(), fault.what());
      skipped();
    }
  }
}

}  // namespace rowmill
