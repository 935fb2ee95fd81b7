#include "export/onnx_cells.h"

#include <algorithm>
#include <cctype>
#include <cmath>
#include <set>

#include "base/text.h"
#include "data/batch/batch.h"
#include "data/cells/values.h"

namespace rowmill::exports {
namespace {

using Name = OnnxGraph::Name;

void AddInEachCase(std::string word, std::set<std::string>& spellings) {
  const auto raise = [](char& c) { c = static_cast<char>(std::toupper(c)); };
  spellings.insert(word);
  spellings.insert(word = Lower(word));
  raise(word[0]);
  spellings.insert(word);
  std::ranges::for_each(word, raise);
  spellings.insert(word);
}

// Integer arithmetic with constants.
class Integers {
 public:
  explicit Integers(OnnxGraph& graph) : graph_(graph) {}

  Name Apply(std::string_view type, const Name& a, int64_t b) {
    return graph_.Node(type, {a, graph_.Integer(b)});
  }
  Name FloorDivide(const Name& a, int64_t b) {
    return Apply("Div", graph_.Node("Sub", {a, Apply("Mod", a, b)}), b);
  }
  Name Add(const Name& a, const Name& b) { return graph_.Node("Add", {a, b}); }

  // Years that start in March have their leap day last.
  Name DaysSince1970(const Name& year, const Name& month, const Name& day) {
    const Name months = Add(Apply("Mul", year, 12), Apply("Sub", month, 3));
    const Name years = Apply("Div", months, 12);
    Name days = Add(Apply("Mul", years, 365), Apply("Sub", day, 719'469));
    for (const int64_t period : {4, -100, 400}) days = Add(days, Apply("Div", years, period));
    const Name in_year = Apply("Add", Apply("Mul", Apply("Mod", months, 12), 153), 2);
    return Add(days, Apply("Div", in_year, 5));
  }

 private:
  OnnxGraph& graph_;
};

Name Matches(const Name& texts, std::string_view pattern, OnnxGraph& graph) {
  return graph.Node("RegexFullMatch", {texts}, OnnxGraph::TextAttribute("pattern", pattern));
}

// Piece `index` of each text, which has that many.
Name Piece(const Name& texts, std::string_view delimiter, int64_t index, OnnxGraph& graph) {
  const Name pieces = graph.Node("StringSplit", {texts},
                                 OnnxGraph::TextAttribute("delimiter", delimiter), /*outputs=*/2);
  return graph.Node("Gather", {pieces, graph.Integer(index)}, OnnxGraph::Attribute("axis", 1));
}

// To the hour, which is all that a model reads.
Name SecondsOfDates(const Name& dates, OnnxGraph& graph) {
  const auto joined = [&](const Name& a, const Name& b) {
    return graph.Node("StringConcat", {a, b});
  };
  // Each gets an hour, and a space before its first.
  const Name padded = joined(dates, graph.Text("T00"));
  const Name spaced =
      joined(joined(Piece(padded, "T", 0, graph), graph.Text(" ")), Piece(padded, "T", 1, graph));
  const auto number = [&](int64_t half, std::string_view delimiter, int64_t index) {
    const Name digits = Piece(Piece(spaced, " ", half, graph), delimiter, index, graph);
    return graph.Cast(graph.Cast(digits, OnnxGraph::kDouble), OnnxGraph::kInt64);
  };
  Integers math(graph);
  const Name days = math.DaysSince1970(number(0, "-", 0), number(0, "-", 1), number(0, "-", 2));
  return math.Apply("Mul", math.Add(math.Apply("Mul", days, 24), number(1, ":", 0)), 3600);
}

// As data::ParseTime: seconds or a smaller unit, unless it is a date such as 20240131.
Name SecondsOfCounts(Name counts, OnnxGraph& graph) {
  Integers math(graph);
  const Name digits = graph.Cast(counts, OnnxGraph::kInt64);
  for (int unit = 0; unit < 3; ++unit) {
    const Name is_finer =
        graph.Node("GreaterOrEqual", {graph.Node("Abs", {counts}), graph.Double(1e11)});
    counts =
        graph.Node("Where", {is_finer, graph.Node("Div", {counts, graph.Double(1000)}), counts});
  }
  const Name is_date = graph.Node("And", {math.Apply("GreaterOrEqual", digits, 1900'01'01),
                                          math.Apply("Less", digits, 2200'01'01)});
  const Name days = math.DaysSince1970(math.Apply("Div", digits, 10'000),
                                       math.Apply("Mod", math.Apply("Div", digits, 100), 100),
                                       math.Apply("Mod", digits, 100));
  return graph.Node("Where", {is_date, math.Apply("Mul", days, data::kSecondsInDay),
                              graph.Cast(counts, OnnxGraph::kInt64)});
}

Name MissingKey(OnnxGraph& graph) {
  return graph.Integer(static_cast<int64_t>(table::kMissingKey));
}

}  // namespace

std::vector<std::string> SpellingsOf(const data::Column& column, table::Id id) {
  const std::string text = table::TextOf(id);
  std::set<std::string> spellings = {text};
  if (id.key == table::kMissingKey) {
    for (const std::string& word : column.rules.missing.words()) AddInEachCase(word, spellings);
  } else if (text == "true" || text == "false") {
    AddInEachCase(text, spellings);
    spellings.insert(text == "true" ? "1" : "0");
  } else if (text.find_first_not_of("-0123456789") == text.npos) {
    const std::string bare = text.substr(std::min(text.find_first_not_of('0'), text.size() - 1));
    spellings.insert({bare, bare + ".0"});
  }
  data::TextArena arena;
  std::erase_if(spellings, [&](const std::string& each) {
    return column.rules.IdOf(arena.Copy(each), arena).key != id.key;
  });
  return {spellings.begin(), spellings.end()};
}

Name CleanNumbers(const data::Column& column, const Name& numbers, OnnxGraph& graph) {
  // Adding 0 makes minus zero zero.
  Name clean = graph.Node("Add", {numbers, graph.Double(0)});
  for (const std::string& word : column.rules.missing.words()) {
    const double missing = data::ParseNumber(word).value_or(NAN);
    if (std::isnan(missing)) continue;
    clean = graph.Node(
        "Where", {graph.Node("Equal", {clean, graph.Double(missing)}), graph.Double(NAN), clean});
  }
  if (!column.rules.single_precision) return clean;
  // A runtime would take one cast straight after another for none.
  const Name narrow = graph.Node("Neg", {graph.Cast(clean, OnnxGraph::kFloat)});
  return graph.Node("Sub", {graph.Double(0), graph.Cast(narrow, OnnxGraph::kDouble)});
}

Name ScaledNumbers(const data::Scaling& scaling, const Name& numbers, OnnxGraph& graph) {
  Name x = numbers;
  if (scaling.logarithmic) {
    const Name size = graph.Node("Add", {graph.Node("Abs", {x}), graph.Double(1)});
    x = graph.Node("Mul", {graph.Node("Log", {size}), graph.Node("Sign", {x})});
  }
  x = graph.Node("Sub", {x, graph.Double(scaling.center)});
  x = graph.Node("Mul", {x, graph.Double(scaling.scale)});
  x = graph.Node("Clip",
                 {x, graph.Double(-data::Scaling::kLimit), graph.Double(data::Scaling::kLimit)});
  x = graph.Node("Where", {graph.Node("IsNaN", {numbers}), graph.Double(0), x});
  return graph.Cast(x, OnnxGraph::kFloat);
}

Name KeysOfRanges(const data::Column& column, const Name& numbers, OnnxGraph& graph) {
  std::vector<double> edges = column.edges;
  edges.push_back(NAN);  // No number reaches it, and the list is never empty.
  const Name reached =
      graph.Node("GreaterOrEqual", {graph.Unsqueeze(numbers, 1), graph.Doubles(edges)});
  const Name range = graph.Reduce("ReduceSum", graph.Cast(reached, OnnxGraph::kInt64), 1);
  return graph.Node("Where", {graph.Node("IsNaN", {numbers}), MissingKey(graph), range});
}

Name SecondsOf(const data::Column& time, const Name& texts, OnnxGraph& graph) {
  constexpr std::string_view kDate =
      R"(\d{4}-\d\d-\d\d([ T]\d\d:\d\d(:\d\d(\.\d+)?)?(Z|\+00:?00)?)?)";
  const std::vector<std::string> words = SpellingsOf(time, {.key = table::kMissingKey});
  const Name is_missing = graph.Node(
      "Equal",
      {graph.LookUp(texts, words, std::vector<int64_t>(words.size(), 1), 0), graph.Integer(1)});
  const Name is_date = Matches(texts, kDate, graph);
  // A cast reads as much of a text as is a number, so other text is made to fail it.
  Name counts = graph.Node("Where", {Matches(texts, R"(\d+(\.\d*)?([eE]\+?\d+)?)", graph), texts,
                                     graph.Text("not a time")});
  counts = graph.Node("Where", {graph.Node("Or", {is_date, is_missing}), graph.Text("0"), counts});
  const Name dates = graph.Node("Where", {is_date, texts, graph.Text("1970-01-01")});
  const Name seconds =
      graph.Node("Where", {is_date, SecondsOfDates(dates, graph),
                           SecondsOfCounts(graph.Cast(counts, OnnxGraph::kDouble), graph)});
  return graph.Node("Where", {is_missing, graph.Integer(data::kNoTime), seconds});
}

Name KeysOfTimePart(data::TimePart part, const Name& seconds, OnnxGraph& graph) {
  Integers math(graph);
  const Name is_missing = math.Apply("Equal", seconds, data::kNoTime);
  const Name known = graph.Node("Where", {is_missing, graph.Integer(0), seconds});
  Name key = math.FloorDivide(known, part == data::TimePart::kHour ? 3600 : data::kSecondsInDay);
  if (part == data::TimePart::kHour) key = math.Apply("Mod", key, 24);
  if (part == data::TimePart::kWeekday) key = math.Apply("Mod", math.Apply("Add", key, 3), 7);
  return graph.Node("Where", {is_missing, MissingKey(graph), key});
}

Name Mixed(const Name& keys, OnnxGraph& graph) {
  const auto folded = [&](const Name& x, uint64_t shift) {
    const Name high =
        graph.Node("BitShift", {graph.Cast(x, OnnxGraph::kUint64), graph.Unsigned(shift)},
                   OnnxGraph::TextAttribute("direction", "RIGHT"));
    return graph.Node("BitwiseXor", {x, graph.Cast(high, OnnxGraph::kInt64)});
  };
  Integers math(graph);
  const Name once = math.Apply("Mul", folded(keys, 30), static_cast<int64_t>(0xbf58476d1ce4e5b9));
  return folded(math.Apply("Mul", folded(once, 27), static_cast<int64_t>(0x94d049bb133111eb)), 31);
}

}  // namespace rowmill::exports
