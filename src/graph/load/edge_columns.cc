#include "graph/load/edge_columns.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <set>
#include <utility>

#include "base/text.h"
#include "graph/load/node_cells.h"

namespace rowmill::graph {
namespace {

// COL and TYPE of COL:TYPE. In user_id:token, all of it is the column's name.
std::pair<std::string, std::string> SplitEnd(const std::string& flag) {
  std::string_view name = flag;
  const size_t colon = flag.rfind(':');
  if (colon == flag.npos || data::TakeDeclaredType(name) != data::DeclaredType::kNone)
    return {flag, ""};
  return {flag.substr(0, colon), flag.substr(colon + 1)};
}

bool HasColumnFlags(const GraphInput& input) {
  return !input.source.empty() || !input.target.empty() || !input.weight.empty() ||
         !input.edge_type.empty();
}

// A column of the sample.
struct SampledColumn {
  SampledColumn(const data::TableReader& table, size_t column) {
    for (const data::TableReader::Row& row : table.sample()) {
      values.insert(row[column]);
      const double number = table.ParseIn(column, row[column]).value_or(NAN);
      are_integers &= number == std::floor(number);
      are_halves &= 2 * number == std::floor(2 * number);
      least = std::min(least, number);
      most = std::max(most, number);
    }
  }

  // Whether its integers could be drawn from the same entities as another column's.
  bool HasIdsOf(const SampledColumn& other) const {
    const auto shared =
        std::ranges::count_if(values, [&](auto id) { return other.values.contains(id); });
    const bool is_alike = most <= 2 * other.most && other.most <= 2 * most;
    return are_integers && other.are_integers &&
           (is_alike || (shared * 3 >= std::ssize(values) && most >= other.most));
  }

  std::set<std::string_view> values;
  bool are_integers = true;
  bool are_halves = true;
  double least = HUGE_VAL;
  double most = -HUGE_VAL;
};

// Times and signed votes are numbers too.
bool HoldsWeights(const data::TableReader& table, size_t column) {
  constexpr double kEarliestTime = 1e8;
  const double least = SampledColumn(table, column).least;
  return table.HoldsNumbers(column) && least >= 0 && least < kEarliestTime;
}

// Of three columns that no name explains, the one that holds relations. It is text among numbers,
// or has far fewer values than the entities have.
std::optional<size_t> FindRelations(const data::TableReader& table, const GraphInput& input) {
  if (table.columns().size() != 3 || !input.target.empty() || !input.weight.empty() ||
      !input.edge_type.empty())
    return std::nullopt;
  // A trained model's files are read as they were then.
  if (input.triples && input.earlier.exist()) return 1;
  const SampledColumn first(table, 0);
  const SampledColumn middle(table, 1);
  const SampledColumn last(table, 2);
  // OpenKE's files start with their count of triples, and put the relation last.
  const bool is_counted = !table.has_header() && table.titles().size() == 1 &&
                          table.titles()[0].size() == 1 &&
                          data::ParseNumber(table.titles()[0][0]) && last.are_integers;
  const bool ends_in_few = last.values.size() * 2 <= middle.values.size() &&
                           (middle.are_integers ? middle.HasIdsOf(first) : last.are_integers);
  if (ends_in_few && (is_counted || input.triples)) return 2;
  if (is_counted && middle.HasIdsOf(first) && !input.earlier.exist()) return 2;
  if (input.triples) return 1;
  if (table.has_header()) return std::nullopt;
  if (table.HoldsNumbers(1)) {
    constexpr size_t kFewestEntities = 10;
    const bool is_few = middle.are_integers && middle.values.size() * 2 <= last.values.size() &&
                        last.values.size() >= kFewestEntities && !middle.HasIdsOf(first);
    return is_few && last.HasIdsOf(first) && !input.earlier.exist() ? std::optional(1)
                                                                    : std::nullopt;
  }
  const bool is_between =
      table.HoldsNumbers(2) ? table.HoldsNumbers(0) : middle.values.size() <= last.values.size();
  return is_between ? std::optional(1) : std::nullopt;
}

// As in id,follower,followee.
bool NumbersTheEdges(const data::TableReader& table, size_t column) {
  if (table.columns().size() < 3) return false;
  if (IsUnnamedIndex(table, column)) return true;
  constexpr std::array<std::string_view, 7> kNames = {"id",   "index",  "row",   "rowid",
                                                      "edge", "edgeid", "linkid"};
  return std::ranges::count(kNames, data::Squeezed(table.columns()[column])) != 0 &&
         SampledColumn(table, column).values.size() == table.sample().size();
}

// Users and items are counted apart, so as one graph they would merge. A graph with such weights
// looks the same, unless it lists each edge from its lower end or from both.
void RefuseIfRatings(const data::TableReader& table, const GraphInput& input) {
  constexpr size_t kFewestRows = 100;
  if (table.has_header() || table.columns().size() < 3 || table.columns().size() > 4 ||
      HasColumnFlags(input) || input.directed || input.earlier.exist() ||
      table.sample().size() < kFewestRows) {
    return;
  }
  const SampledColumn stars(table, 2);
  if (!stars.are_halves || stars.least < 0.5 || stars.most != 5 || stars.values.size() < 3 ||
      !SampledColumn(table, 0).are_integers || !SampledColumn(table, 1).are_integers) {
    return;
  }
  std::set<std::pair<double, double>> pairs;
  for (const data::TableReader::Row& row : table.sample())
    pairs.emplace(data::ParseNumber(row[0]).value_or(0), data::ParseNumber(row[1]).value_or(0));
  const auto is_as_in_graph = [&](const auto& pair) {
    return pair.first <= pair.second || pairs.contains({pair.second, pair.first});
  };
  if (std::ranges::all_of(pairs, is_as_in_graph) &&
      SampledColumn(table, 0).HasIdsOf(SampledColumn(table, 1)))
    return;
  throw InputError(
      "{}: this looks like users, items and ratings. If the first two columns count their ids "
      "apart, give --source 1:user --target 2:item. If they are nodes of one kind, give --source 1 "
      "--target 2",
      table.name());
}

std::string StemOfColumn(const data::TableReader& table, size_t column) {
  std::string name = data::Squeezed(table.columns()[column]);
  if (name.ends_with("id")) name.resize(name.size() - 2);
  return name;
}

bool IsUser(const std::string& stem) { return stem == "user" || stem == "customer"; }

bool IsThing(const std::string& stem) {
  constexpr std::array<std::string_view, 12> kThings = {"item",    "product", "movie",    "book",
                                                        "song",    "track",   "artist",   "video",
                                                        "article", "ad",      "business", "game"};
  return std::ranges::count(kThings, stem) != 0;
}

// As friend_id and other_user_id do beside user_id.
bool NamesRoleOf(const std::string& stem, const std::string& other) {
  constexpr std::array<std::string_view, 9> kRoles = {
      "friend", "follow", "trust", "neighbo", "parent", "child", "other", "similar", "related"};
  return stem.find(other) != stem.npos ||
         std::ranges::any_of(kRoles, [&](std::string_view role) { return stem.starts_with(role); });
}

// Empty unless both ends are named like user_id, and say what they are ids of.
std::string RelationOf(const data::TableReader& table, const EdgeColumns& columns) {
  constexpr std::array<std::string_view, 12> kEnds = {"",         "source", "target", "src",
                                                      "dst",      "from",   "to",     "node",
                                                      "fromnode", "tonode", "head",   "tail"};
  for (const size_t column : {columns.source, columns.target}) {
    const std::string stem = StemOfColumn(table, column);
    const bool is_id =
        data::Squeezed(table.columns()[column]).ends_with("id") || IsUser(stem) || IsThing(stem);
    if (!table.has_header() || !is_id || std::ranges::count(kEnds, stem) != 0) return "";
  }
  return StemOfColumn(table, columns.source) + '-' + StemOfColumn(table, columns.target);
}

}  // namespace

data::TableHints HintsForEdges(const GraphInput& input) {
  data::TableHints hints{.names = input.earlier.columns};
  hints.names.insert(hints.names.end(), {SplitEnd(input.source).first, SplitEnd(input.target).first,
                                         input.weight, input.edge_type, input.time});
  return hints;
}

EdgeColumns ChooseEdgeColumns(const data::TableReader& table, const GraphInput& input,
                              EdgeFileFacts& facts) {
  const size_t count = table.columns().size();
  if (count < 2) {
    throw InputError("{}: an edge needs two columns, and this file has one: '{}'. See --separator",
                     table.name(),
                     Printable(table.sample().empty() ? table.columns()[0] : table.sample()[0][0]));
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
  EdgeColumns columns{.weight = choose(input.weight, "--weight", {"weight"}),
                      .type = choose(input.edge_type, "--edge-type",
                                     {"type", "edgetype", "etype", "relation", "rel", "predicate"}),
                      .time = input.may_lack_times && !input.time.empty()
                                  ? table.Find(input.time)
                                  : choose(input.time, "--time", {})};
  // The initials of subject, predicate and object, or of head, relation and tail.
  const bool has_initials = count == 3 && table.FindAny({"s", "h"}) && table.FindAny({"o", "t"});
  if (has_initials && !columns.type && !columns.weight) columns.type = table.FindAny({"p", "r"});
  const bool is_unnamed = !columns.type && !columns.weight && !columns.time && !target;
  if (is_unnamed) columns.type = FindRelations(table, input);
  if (columns.type == source) columns.type.reset();
  const bool has_found_relations = is_unnamed && columns.type;
  if (!columns.type) RefuseIfRatings(table, input);
  // In item_id,brand_id, the items are where the edges start.
  if (!source && input.target.empty() && target == 0U && count == 2 &&
      input.earlier.relations_by_columns)
    source = std::exchange(target, std::nullopt);

  // The ends are otherwise the first columns with no other use.
  const auto is_free = [&](size_t i) {
    return i != source && i != target && i != columns.weight && i != columns.type &&
           i != columns.time;
  };
  const size_t used = (columns.weight ? 1 : 0) + (columns.type ? 1 : 0) + (columns.time ? 1 : 0);
  for (std::optional<size_t>* end : {&source, &target}) {
    for (size_t i = 0; i < count && !*end; ++i) {
      if (is_free(i) && !(i == 0 && count - used > 2 && NumbersTheEdges(table, i))) *end = i;
    }
  }
  if (!source || !target || source == target) {
    throw InputError(
        "{}: the two ends of an edge need two columns. Name them with --source and --target",
        table.name());
  }
  columns.source = *source;
  columns.target = *target;
  const bool borrows_triples = table.borrows_header() && input.triples;
  facts.triples =
      columns.type && (has_found_relations || borrows_triples ||
                       (columns.source < columns.type && columns.type < columns.target));
  if (!table.has_header() && count == 3 && is_free(2) && !columns.weight && !columns.type) {
    if (HoldsWeights(table, 2)) columns.weight = 2;
    if (!table.HoldsNumbers(2)) columns.type = 2;
  }
  // Later files of this graph, however short, are then read in the same way.
  if (table.has_header()) facts.header = table.columns();
  if (has_found_relations && !table.has_header())
    facts.header = columns.type == 1U ? data::TextRow{"head", "relation", "tail"}
                                      : data::TextRow{"head", "tail", "relation"};

  facts.notes = table.notes();
  facts.notes.push_back(table.DescribeRoles({{"edges from ", columns.source},
                                             {" to ", columns.target},
                                             {", of the type in ", columns.type},
                                             {", with the weight in ", columns.weight},
                                             {", at the time in ", columns.time}}));
  return columns;
}

// A user beside something else is a table of interactions, whose two columns count their own ids.
// So are the rows and columns of a matrix that is not square.
void ChooseNodeTypes(const data::TableReader& table, const EdgeColumns& columns,
                     const GraphInput& input, EdgeFileFacts& facts) {
  facts.source_type = SplitEnd(input.source).second;
  facts.target_type = SplitEnd(input.target).second;
  std::string source = table.has_header() ? StemOfColumn(table, columns.source) : "source";
  std::string target = table.has_header() ? StemOfColumn(table, columns.target) : "target";
  const auto is_spelt_out = [&](size_t column) {
    return std::ranges::any_of(input.earlier.id_types, [&](const std::string& type) {
      return !table.sample().empty() && column < table.sample()[0].size() &&
             table.sample()[0][column].starts_with(type + ':');
    });
  };
  if (facts.source_type.empty() && facts.target_type.empty()) {
    facts.spells_out_types = is_spelt_out(columns.source) && is_spelt_out(columns.target);
    bool has_types = (IsUser(source) && IsThing(target)) || (IsThing(source) && IsUser(target));
    if (input.earlier.relations_by_columns &&
        !(facts.relation = RelationOf(table, columns)).empty()) {
      has_types = true;
      if (NamesRoleOf(target, source)) target = source;
      if (NamesRoleOf(source, target)) source = target;
    }
    if (facts.is_oblong_matrix) {
      has_types = true;
      source = "row";
      target = "column";
    }
    if (!has_types || input.earlier.has_plain_ids ||
        (facts.spells_out_types && table.borrows_header()))
      return;
  }
  if (facts.source_type.empty()) facts.source_type = source;
  if (facts.target_type.empty()) facts.target_type = target;
  facts.notes.back() += fmt::format("; ids become {}:ID and {}:ID", Printable(facts.source_type),
                                    Printable(facts.target_type));
  if (!facts.relation.empty() && !columns.type)
    facts.notes.back() += ", in the relation " + Printable(facts.relation);
}

std::optional<std::string> RelationOfColumns(data::SourceFile& file, const GraphInput& input) {
  const data::TableReader table(file, input.reading, HintsForEdges(input));
  if (table.columns().empty()) return std::nullopt;
  if (!table.has_header() || table.columns().size() < 2 || HasColumnFlags(input)) return "";
  EdgeFileFacts facts;
  return RelationOf(table, ChooseEdgeColumns(table, input, facts));
}

}  // namespace rowmill::graph
