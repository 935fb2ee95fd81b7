// Tables with a node on each line: its id, its features, and perhaps its label and split.

#include <algorithm>
#include <cmath>
#include <memory>
#include <set>

#include "base/log.h"
#include "base/random.h"
#include "base/text.h"
#include "data/detect/column_checks.h"
#include "data/source/staged_rows.h"
#include "graph/load/node_cells.h"
#include "graph/load/readers.h"

namespace rowmill::graph {
namespace {

// Numeric columns that are this many, and this seldom other than 0, are a bag of words.
constexpr size_t kManyColumns = 32;
constexpr double kSparseShare = 0.1;
// Fewer rows cannot show that a column is unique to each.
constexpr size_t kEnoughRows = 20;

class NodeTableReader {
 public:
  NodeTableReader(data::SourceFile& file, const GraphInput& input, GraphBuilder& graph)
      : input_(input),
        graph_(graph),
        table_(file, input.reading, {.names = HintedNames(input, graph)}),
        is_free_(table_.columns().size(), true) {}

  void Read() {
    NodeColumn node(table_, graph_);
    for (size_t i = 0; i < is_free_.size(); ++i) is_free_[i] = node.IsOther(i);
    for (const std::string& note : table_.notes()) graph_.Note(note);
    FindRoles();
    for (const FeatureSpec& known : std::vector(graph_.schema().node_features)) Adopt(known);
    if (graph_.is_for_trained_model()) {
      NoteNewColumns();
    } else {
      Detect();
    }
    const auto make_stage = [&]() -> std::unique_ptr<data::RowStage> {
      return std::make_unique<Stage>(*this, node);
    };
    data::ForEachRowInStages(table_, graph_.pool(), make_stage, [&] { graph_.CountSkippedLine(); });
  }

 private:
  struct Source {
    uint32_t feature = 0;
    FeatureSpec::Kind kind = FeatureSpec::kDense;
    bool numbers = false;
    std::vector<size_t> columns;
    std::vector<table::Key> column_keys;
    std::vector<size_t> widths;  // As in FeatureSpec.
  };

  // A row's numbers and lists, which take the longest to parse.
  struct ParsedRow {
    struct Feature {
      std::vector<table::Key> ids;
      std::vector<float> values;
    };

    std::vector<std::string_view> cells;
    std::vector<Feature> features;  // For each source.
    std::vector<std::string_view> labels;
    Part part = Part::kNone;
    float weight = NAN;
    std::optional<double> time;
  };

  class Stage final : public data::RowStage {
   public:
    Stage(NodeTableReader& reader, NodeColumn& node) : reader_(reader), node_(node) {}

    void Clear() override { keys_.clear(); }
    void Parse(data::TableReader::Cells cells) override {
      const size_t row = keys_.size();
      reader_.ParseRow(cells, row < rows_.size() ? rows_[row] : rows_.emplace_back());
      keys_.push_back(data::IdOfCell(cells[node_.index()]).key);
    }
    void Use(size_t row) override {
      constexpr size_t kTogether = 64;
      if (row % kTogether == 0) {
        const std::span rest = std::span(keys_).subspan(row);
        reader_.graph_.PrefetchNodes(rest.first(std::min(rest.size(), kTogether)));
      }
      reader_.StoreRow(node_.Read(rows_[row].cells), rows_[row]);
    }

   private:
    NodeTableReader& reader_;
    NodeColumn& node_;
    std::vector<ParsedRow> rows_;   // Those beyond the keys are kept for their memory.
    std::vector<table::Key> keys_;  // For prefetching, so one that lacks its type does no harm.
  };

  static std::vector<std::string> HintedNames(const GraphInput& input, const GraphBuilder& graph) {
    std::vector<std::string> names = {input.label};
    for (const FeatureSpec& feature : graph.schema().node_features) {
      if (!feature.columns.empty()) names.push_back(feature.columns.front());
    }
    return names;
  }

  // LINQS: an id, word counts and a class, without a header.
  bool IsLinqs() const {
    constexpr size_t kFewestWords = 8;
    const size_t count = table_.columns().size();
    if (table_.has_header() || count < 3 || table_.HoldsNumbers(count - 1)) return false;
    for (size_t i = 1; i + 1 < count; ++i) {
      if (!table_.HoldsNumbers(i)) return false;
    }
    return count - 2 >= kFewestWords || table_.name().find(".content") != std::string::npos;
  }

  void FindRoles() {
    const std::optional<size_t> named =
        input_.label.empty() ? std::nullopt : table_.Find(input_.label);
    if (named) graph_.SetLabelFound();
    label_ = input_.label.empty() ? table_.FindAny({"label", "labels"}) : named;
    if (input_.label.empty() && IsLinqs()) label_ = table_.columns().size() - 1;
    // A trained model's label may be gone, and a feature have taken its position.
    if (graph_.ignores_labels()) label_.reset();
    split_ = FindSplitColumn(table_);
    weight_ = table_.FindAny({"nodeweight"});
    type_ = graph_.schema().typed_ids ? std::nullopt : table_.FindAny({"nodetype"});
    // A position in --time is among the edges' columns.
    if (!std::ranges::all_of(input_.time, IsDigit)) time_ = table_.Find(input_.time);
    for (std::optional<size_t>* role : {&label_, &split_, &weight_, &type_, &time_}) {
      if (!*role) continue;
      is_free_[**role] = false;
      if (*role != named && IsNamedIn(input_.ignore, **role)) role->reset();
    }
    for (const auto* names : {&input_.numeric, &input_.categorical, &input_.ignore}) {
      for (const std::string& name : *names) {
        if (table_.Find(name)) graph_.SetColumnFound(name);
      }
    }
    for (const std::string& name : input_.ignore) {
      if (const std::optional<size_t> column = table_.Find(name)) is_free_[*column] = false;
    }
    if (label_)
      graph_.Note(fmt::format("{}: the label is column {}", table_.name(),
                              Printable(table_.columns()[*label_])));
    // A label file overrides the column of labels, which is still not used as a feature.
    if (!input_.label_file.empty()) label_.reset();
    if (!input_.split.empty()) split_.reset();
  }

  // Columns keep the meaning that an earlier file, an earlier pass or a trained model gave them.
  void Adopt(const FeatureSpec& spec) {
    std::vector<std::string> free_names(is_free_.size());
    for (size_t i = 0; i < is_free_.size(); ++i) {
      if (is_free_[i]) free_names[i] = table_.columns()[i];
    }
    std::vector<size_t> columns = data::PlacesByName(free_names, spec.columns);
    const auto is_absent = [&](size_t place) {
      return place == data::FileLayout::kAbsent || !is_free_[place];
    };
    if (std::ranges::all_of(columns, is_absent)) return;
    if (const auto absent = std::ranges::find_if(columns, is_absent); absent != columns.end()) {
      throw InputError("{}: the column '{}' is missing", table_.name(),
                       Printable(spec.columns[absent - columns.begin()]));
    }
    for (const size_t column : columns) RequireKind(column, HoldsNumbers(spec));
    Add(spec, std::move(columns));
  }

  static bool HoldsNumbers(const FeatureSpec& spec) {
    return spec.kind == FeatureSpec::kDense || spec.columns.size() > 1;
  }

  void RequireKind(size_t column, bool numbers) const {
    if (!graph_.is_for_trained_model()) return;
    const bool numeric = IsNamedIn(input_.numeric, column);
    if (numbers == numeric || (!numeric && !IsNamedIn(input_.categorical, column))) return;
    throw InputError(
        "{}: the column '{}' is in --{}, but the model was trained with it as {}. Leave the flag "
        "out, or train a new model",
        table_.name(), Printable(table_.columns()[column]), numeric ? "numeric" : "categorical",
        numbers ? "numbers" : "words");
  }

  void NoteNewColumns() {
    std::vector<std::string> names;
    for (size_t column = 0; column < is_free_.size(); ++column) {
      if (is_free_[column]) names.push_back(table_.columns()[column]);
    }
    if (names.empty()) return;
    graph_.Note(fmt::format("{}: ignoring the columns that the model lacks: {}", table_.name(),
                            Printable(Join(names, ", "), 300)));
  }

  void Add(const FeatureSpec& spec, std::vector<size_t> columns) {
    Source source{.feature = graph_.NodeFeature(spec),
                  .kind = spec.kind,
                  .numbers = HoldsNumbers(spec),
                  .columns = std::move(columns),
                  .widths = spec.column_widths};
    for (const size_t column : source.columns) {
      is_free_[column] = false;
      if (source.numbers) table_.KeepTyped(column);
    }
    for (const std::string& name : spec.columns)
      source.column_keys.push_back(table::IdOf(data::FoldName(name)).key);
    sources_.push_back(std::move(source));
  }

  bool IsNamedIn(const std::vector<std::string>& names, size_t column) const {
    return std::ranges::any_of(
        names, [&](const std::string& name) { return table_.Find(name) == column; });
  }

  // Names, and ids from elsewhere, would only let a model learn its training nodes by heart.
  bool IsUniqueToEachRow(size_t column) const {
    std::set<std::string_view> values;
    for (const data::TableReader::Row& row : table_.sample()) {
      if (data::IsBracketed(row[column])) return false;
      values.insert(row[column]);
    }
    return table_.sample().size() >= kEnoughRows &&
           values.size() * 10 >= table_.sample().size() * 9;
  }

  // How many numbers a column's cells hold, if they are all vectors such as [0.5, 2]. Lists of
  // integers are ids.
  std::optional<size_t> VectorWidth(size_t column) const {
    std::optional<size_t> width;
    bool has_fractions = IsNamedIn(input_.numeric, column);
    for (const data::TableReader::Row& row : table_.sample()) {
      if (table_.IsMissingNumber(row[column])) continue;
      if (!data::IsBracketed(row[column])) return std::nullopt;
      const std::vector<std::string_view> items = data::ItemsOfVector(row[column]);
      if (items.empty() || items.size() != width.value_or(items.size())) return std::nullopt;
      width = items.size();
      for (const std::string_view item : items) {
        if (!table_.IsMissingNumber(item) && !data::ParseNumber(item)) return std::nullopt;
        has_fractions |= item.find_first_of(".e") != item.npos;
      }
    }
    return has_fractions ? width : std::nullopt;
  }

  void WarnOfLeaks() const {
    if (!label_) return;
    std::vector<const data::TableReader::Row*> rows;
    for (const data::TableReader::Row& row : table_.sample()) {
      if (!table_.missing_ids().Has(row[*label_])) rows.push_back(&row);
    }
    Random(0, Purpose::kShuffle).Shuffle(std::span(rows));
    data::TextMap<float> places;
    std::vector<float> classes;
    classes.reserve(rows.size());
    for (const auto* row : rows)
      classes.push_back(places.emplace((*row)[*label_], places.size()).first->second);
    // Among so many columns, which are a bag of words, none could be picked out.
    constexpr size_t kMostChecked = 256;
    for (size_t column = 0; column < std::min(is_free_.size(), kMostChecked) && !rows.empty();
         ++column) {
      if (!is_free_[column]) continue;
      const bool is_numeric = table_.HoldsNumbers(column);
      std::vector<table::Key> values;
      std::vector<float> numbers;
      for (const auto* row : rows) {
        values.push_back(table::IdOf((*row)[column]).key);
        const double number = table_.ParseIn(column, (*row)[column]).value_or(0);
        if (is_numeric) numbers.push_back(std::isnan(number) ? 0 : static_cast<float>(number));
      }
      if (data::GivesClassAway(values, numbers, classes))
        log::Warning("{}: column '{}' {}", table_.name(), Printable(table_.columns()[column]),
                     data::kLeakWarning);
    }
  }

  void Detect() {
    if (std::ranges::count(is_free_, true) == 0) return;
    table_.SampleWholeFile();
    WarnOfLeaks();
    FeatureSpec numbers;
    std::vector<size_t> numeric;
    size_t non_zeros = 0;
    for (size_t column = 0; column < is_free_.size(); ++column) {
      if (!is_free_[column]) continue;
      const std::string& name = table_.columns()[column];
      const bool forced = IsNamedIn(input_.categorical, column);
      const std::optional<size_t> width = forced ? std::nullopt : VectorWidth(column);
      const bool is_id = Lower(name).ends_with("_id") || name.ends_with("Id") ||
                         name.ends_with("ID") || Lower(name) == "id" ||
                         table_.declared(column) == data::DeclaredType::kId ||
                         table_.declared(column) == data::DeclaredType::kIds;
      if (!width && !IsNamedIn(input_.numeric, column) &&
          (forced || is_id || !table_.HoldsNumbers(column))) {
        Add({.name = name,
             .kind =
                 !forced && IsUniqueToEachRow(column) ? FeatureSpec::kBinary : FeatureSpec::kSparse,
             .columns = {name}},
            {column});
        continue;
      }
      numeric.push_back(column);
      numbers.columns.push_back(name);
      numbers.column_widths.push_back(width.value_or(0));
      for (const data::TableReader::Row& row : table_.sample())
        non_zeros += table_.ParseIn(column, row[column]).value_or(0) != 0 ? 1 : 0;
    }
    if (numeric.empty()) return;
    const auto has_name = [&](const FeatureSpec& other) { return other.name == numbers.name; };
    numbers.name = "numbers";
    for (int copy = 2; std::ranges::any_of(graph_.schema().node_features, has_name); ++copy)
      numbers.name = fmt::format("numbers{}", copy);
    const bool has_vectors = std::ranges::max(numbers.column_widths) != 0;
    if (!has_vectors) numbers.column_widths.clear();
    const bool sparse =
        !has_vectors && numeric.size() >= kManyColumns &&
        static_cast<double>(non_zeros) <
            kSparseShare * static_cast<double>(numeric.size() * table_.sample().size());
    numbers.kind = sparse ? FeatureSpec::kSparse : FeatureSpec::kDense;
    numbers.width = sparse ? 0 : numeric.size();
    Add(numbers, std::move(numeric));
  }

  float NumberIn(size_t column, std::string_view cell) const {
    if (table_.IsMissingNumber(cell)) return NAN;
    if (data::IsSmallInteger(cell)) return static_cast<float>(data::ShortCell(cell).integer());
    if (table_.HasPlainNumbers(column)) {
      // Without a branch on the sign, which could not be predicted.
      const auto minus = static_cast<size_t>(cell[0] == '-');
      if (const std::optional<double> size = data::ShortCell(cell.substr(minus)).decimal())
        return static_cast<float>(*size * (1 - 2 * static_cast<double>(minus)) + 0.0);
    }
    if (const std::optional<double> number = table_.ParseIn(column, cell))
      return static_cast<float>(*number);
    throw data::BadValue(
        "column '{}': '{}' is not a number. If the column holds categories, name it in "
        "--categorical",
        Printable(table_.columns()[column]), Printable(cell));
  }

  void ParseVector(size_t column, std::string_view cell, size_t width,
                   std::vector<float>& out) const {
    if (table_.IsMissingNumber(cell)) return out.resize(out.size() + width, NAN);
    const auto items =
        data::IsBracketed(cell) ? data::ItemsOfVector(cell) : std::vector<std::string_view>();
    if (items.size() != width) {
      throw data::BadValue("column '{}': '{}' is not a list of {} numbers",
                           Printable(table_.columns()[column]), Printable(data::TextOfCell(cell)),
                           width);
    }
    for (const std::string_view item : items) out.push_back(NumberIn(column, item));
  }

  void Parse(data::TableReader::Cells cells, const Source& source, ParsedRow::Feature& out) const {
    out.ids.clear();
    out.values.clear();
    for (size_t i = 0; i < source.columns.size() && source.numbers; ++i) {
      if (i < source.widths.size() && source.widths[i] != 0) {
        ParseVector(source.columns[i], cells[source.columns[i]], source.widths[i], out.values);
        continue;
      }
      const float number = NumberIn(source.columns[i], cells[source.columns[i]]);
      if (source.kind == FeatureSpec::kSparse && (number == 0 || std::isnan(number))) continue;
      if (source.kind == FeatureSpec::kSparse) out.ids.push_back(source.column_keys[i]);
      out.values.push_back(number);
    }
    if (source.numbers || source.kind != FeatureSpec::kSparse) return;
    const std::string_view cell = cells[source.columns[0]];
    const bool is_spaced = table_.declared(source.columns[0]) == data::DeclaredType::kIds;
    for (const std::string_view item :
         is_spaced ? Split(cell, ' ') : data::SplitItems(cell, table_.missing_ids())) {
      if (item.empty()) continue;
      const bool is_boolean = EqualsIgnoringCase(item, "true") || EqualsIgnoringCase(item, "false");
      out.ids.push_back(is_boolean ? table::IdOf(Lower(item)).key : table::IdOf(item).key);
    }
  }

  void ParseRow(data::TableReader::Cells cells, ParsedRow& row) const {
    row.cells.assign(cells.begin(), cells.end());
    row.features.resize(sources_.size());
    for (size_t i = 0; i < sources_.size(); ++i) Parse(cells, sources_[i], row.features[i]);
    if (split_) row.part = ParsePart(cells[*split_]);
    if (weight_) row.weight = NumberIn(*weight_, cells[*weight_]);
    row.time.reset();
    if (time_ && !table_.IsMissingNumber(cells[*time_]))
      row.time = table_.TimeIn(*time_, cells[*time_]);
    if (label_) row.labels = data::SplitItems(cells[*label_], table_.missing_ids());
  }

  void StoreRow(GraphBuilder::Node node, const ParsedRow& parsed) {
    if (type_) node.type = graph_.NodeType(parsed.cells[*type_]);
    const GraphBuilder::Row row = graph_.AddNode(node);
    if (!std::isnan(parsed.weight)) graph_.SetWeight(row, parsed.weight);
    if (parsed.time) graph_.SetTime(row, *parsed.time);
    if (split_) graph_.SetPart(row, parsed.part);
    for (size_t i = 0; i < sources_.size(); ++i) {
      graph_.SetFeature(row, sources_[i].feature,
                        {.ids = parsed.features[i].ids,
                         .values = parsed.features[i].values,
                         .bytes = parsed.cells[sources_[i].columns[0]]});
    }
    for (const std::string_view label : parsed.labels) graph_.AddLabel(row, label);
  }

  const GraphInput& input_;
  GraphBuilder& graph_;
  data::TableReader table_;
  std::vector<bool> is_free_;
  std::optional<size_t> label_;
  std::optional<size_t> split_;
  std::optional<size_t> weight_;
  std::optional<size_t> type_;
  std::optional<size_t> time_;
  std::vector<Source> sources_;
};

// LINQS Pubmed: two lines of heading, then an id and name=value cells.
void ReadNamedValues(data::SourceFile& file, const GraphInput& input, GraphBuilder& graph) {
  const uint32_t feature = graph.NodeFeature({"words", FeatureSpec::kSparse});
  ForEachGraphLine(file, input.reading, graph, [&](const data::Record& line) {
    if (line.line <= 2) return;
    const std::vector<std::string_view> cells = Split(line.text, '\t');
    std::vector<std::string_view> labels;
    std::vector<table::Key> ids;
    std::vector<float> values;
    for (const std::string_view cell : std::span(cells).subspan(1)) {
      const std::string_view name = cell.substr(0, cell.find('='));
      const std::string_view value = cell.substr(std::min(name.size() + 1, cell.size()));
      if (name == "label") labels.push_back(value);
      if (name == "label" || name == "summary") continue;
      ids.push_back(table::IdOf(name).key);
      values.push_back(static_cast<float>(data::ParseNumber(value).value_or(NAN)));
      if (!std::isfinite(values.back()))
        throw data::BadValue("'{}' is not a finite number", Printable(value));
    }
    const GraphBuilder::Row row = graph.AddNode({NodeId(cells[0])});
    for (const std::string_view label : labels) graph.AddLabel(row, label);
    graph.SetFeature(row, feature, {ids, values});
  });
}

}  // namespace

void ReadNodeFile(data::SourceFile& file, const GraphInput& input, GraphBuilder& graph) {
  if (IsJson(file)) return ReadFeatureMap(file, graph);
  if (!file.head().starts_with("NODE\t")) return NodeTableReader(file, input, graph).Read();
  ReadNamedValues(file, input, graph);
  if (input.label == "label") graph.SetLabelFound();
}

}  // namespace rowmill::graph
