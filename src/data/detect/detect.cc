#include "data/detect/detect.h"

#include <algorithm>
#include <atomic>
#include <set>
#include <utility>

#include "base/text.h"
#include "data/cells/values.h"
#include "data/detect/column_judge.h"
#include "data/detect/copies.h"
#include "data/detect/survey.h"
#include "data/schema/column_choices.h"

namespace rowmill::data {
namespace {

// A pilot of this many records decides the size of the sample. No shuffle window is smaller.
constexpr size_t kPilotRecords = 256;

// Some well-formed records and their cells.
struct Sample {
  RecordList list;
  Cells cells{Cells::kAsText};
  TextArena arena;

  void Split(const ColumnNames& columns) {
    arena.Clear();
    SplitGoodRecords(list.records, ColumnMap(columns), cells, arena);
  }
};

class Detector {
 public:
  Detector(Sampler& sampler, const ColumnOptions& options, const Schema* model = nullptr)
      : sampler_(sampler), options_(options), model_(model) {}

  Detection Run(const std::vector<std::string>& missing, const std::vector<std::string>& ids) {
    sample_.list = sampler_.Draw(kPilotRecords);
    const std::string file = sample_.list.records.front().file->name;
    FindColumns();
    kinds_ = ChosenKinds(names_, options_, file);
    labels_ = LabelColumns(names_, options_.label, file);
    const ColumnNames known = model_ != nullptr ? model_->Names() : ColumnNames();
    for (size_t i = 0; i < kinds_.size(); ++i) {
      if (!kinds_[i] && known.Find(names_.names[i])) kinds_[i] = ColumnKind::kIgnored;
      const std::optional<ColumnKind> kind = kinds_[i];
      names_.shapes[i].is_list &=
          !kind || kind == ColumnKind::kList || kind == ColumnKind::kCategorical;
      names_.shapes[i].is_used = kind != ColumnKind::kIgnored && kind != ColumnKind::kList;
    }
    DrawSample();
    FindTargets();
    DescribeColumns();

    Detection detection;
    const size_t window = schema_.WindowRecords();
    detection.records = sampler_.CountIfBelow(window);
    const uint64_t records = sampler_.Count(window).value_or(sample_.cells.rows());
    LeaveOutRowNumbers(ids);
    const Originals originals(schema_, sample_.cells, records);
    for (const size_t row : originals.rows)
      detection.originals.push_back(sample_.list.records[row]);
    const ColumnJudge judge(sample_.cells, originals.rows,
                            records * originals.rows.size() / sample_.cells.rows(), schema_,
                            missing);
    FitColumns(judge, ids);
    for (const Target& target : schema_.targets)
      std::ranges::copy(judge.Priors(schema_, target), std::back_inserter(detection.priors));

    ApplyChoices(options_, schema_);
    if (schema_.Fields().empty() && model_ == nullptr)
      throw InputError("{}: no column is left to learn from", file);
    sampler_.SetColumns(schema_.Names());
    detection.schema = std::move(schema_);
    detection.sample = std::move(sample_.list);
    return detection;
  }

 private:
  void FindColumns() {
    const Record& first = sample_.list.records.front();
    if (!first.file->is_table()) {
      const RecordSize size = MeanSize(sample_.list.records);
      RecordList surveyed = sampler_.Draw(WindowRecords(size.values, size.long_bytes));
      MergeRecords(sampler_.FirstWithKeys(), surveyed);
      names_ = SurveyColumns(surveyed.records, options_.list);
      return;
    }
    names_ = sampler_.columns().value();
    if (names_.names.size() > 1) return;
    throw InputError(
        "{}:{}: found one column. If the file is a table, give its --separator; for another kind "
        "of file, give --format",
        first.file->name, first.line);
  }

  void DrawSample() {
    // The pilot's lists decide the sample's size. The sample then settles them for good.
    const ColumnNames given = names_;
    sample_.Split(names_);
    FindLists();
    const size_t most = WindowRecords(names_.names.size() + schema_.list_items, schema_.long_bytes);
    names_ = given;
    sample_.list = sampler_.Draw(most);
    if (sampler_.columns()) sampler_.LearnNumberStyles(sample_.list.records);
    is_whole_ = sampler_.CountIfBelow(most).has_value();
    sample_.Split(names_);
  }

  void FindLists() {
    std::atomic<bool> has_new = false;
    sampler_.pool().ForEach("seek lists", kinds_.size(), [&](size_t i) {
      ColumnShape& shape = names_.shapes[i];
      if (shape.is_list || (kinds_[i] && kinds_[i] != ColumnKind::kList)) return;
      shape.separator = ListSeparator(sample_.cells, i, kinds_[i].has_value()).value_or(0);
      shape.is_list = shape.separator != 0;
      if (shape.is_list) has_new = true;
    });
    if (has_new) sample_.Split(names_);

    // A table's unread cells are dropped as it is read, and a keyed record's are not.
    const bool is_keyed =
        !sample_.list.records.front().file->is_table() && names_.format != Format::kColumnar;
    const Cells& cells = sample_.cells;
    size_t items = 0;
    size_t long_bytes = 0;
    for (size_t i = 0; i < kinds_.size(); ++i) {
      if (kinds_[i] == ColumnKind::kIgnored && !is_keyed) continue;
      if (names_.shapes[i].is_list) {
        items += cells.lists(i).items.size();
        for (const Item& item : cells.lists(i).items) long_bytes += LongBytes(item.text());
      } else {
        for (size_t row = 0; row < cells.rows(); ++row) long_bytes += LongBytes(cells(row, i));
      }
    }
    schema_.list_items = items / cells.rows();
    schema_.long_bytes = long_bytes / cells.rows();
  }

  void DetectTargets() {
    if (model_ != nullptr) {
      schema_.targets = model_->targets;
      for (size_t i = 0; i < labels_.size(); ++i) schema_.targets[i].column = labels_[i];
      return;
    }
    schema_.targets.clear();
    ColumnOptions options = options_;
    for (const size_t column : labels_) {
      std::vector<std::string_view> labels(sample_.cells.rows());
      for (size_t row = 0; row < labels.size(); ++row) labels[row] = sample_.cells(row, column);
      const std::vector<Record>& records = sample_.list.records;
      schema_.targets.push_back(
          labels_.size() == 1 ? DetectTarget(labels, records, options)
                              : DetectOneOfSeveral(names_.names[column], labels, records, options));
      schema_.targets.back().column = column;
      options.positive.clear();  // It is for the first.
    }
  }

  // Returns whether there may be classes of the one label that the sample has not shown.
  bool MayLackClasses(std::set<std::string>& classes) {
    const Cells& cells = sample_.cells;
    for (size_t row = 0; row < cells.rows() && classes.size() < 2; ++row) {
      const std::string_view cell = cells(row, labels_[0]);
      if (!IsMissing(cell)) classes.insert(CanonicalLabel(cell));
    }
    if (classes.size() < 2) return true;
    DetectTargets();
    for (const std::string& name : schema_.target().classes) classes.insert(CanonicalLabel(name));
    return schema_.target().task == Task::kMulticlass;
  }

  // Where the sample cannot have shown all that matters, the whole input is searched.
  void FindTargets() {
    RareValues rare(names_);
    const Cells& cells = sample_.cells;
    for (size_t i = 0; i < kinds_.size() && !is_whole_; ++i) {
      if (names_.shapes[i].is_list || kinds_[i] == ColumnKind::kIgnored ||
          kinds_[i] == ColumnKind::kLabel)
        continue;
      size_t row = 0;
      while (row < cells.rows() && IsBlankCell(cells(row, i))) ++row;
      if (row == cells.rows()) rare.SeekValues(i);
    }

    std::set<std::string> classes;
    const bool may_lack_classes = labels_.size() == 1 && MayLackClasses(classes);
    if (may_lack_classes && !is_whole_) rare.SeekClasses(labels_[0], classes);

    const RecordList found = rare.seeks_any() ? sampler_.Search(rare) : RecordList();
    MergeRecords(found, sample_.list);
    if (!found.records.empty()) sample_.Split(names_);
    if (may_lack_classes || labels_.size() > 1) DetectTargets();
  }

  void DescribeColumns() {
    FindLists();
    for (const size_t column : SharingColumns(names_, options_))
      kinds_[column] = kinds_[column].value_or(ColumnKind::kCategorical);
    schema_.from_header = names_.from_header;
    schema_.format = names_.format;
    schema_.keep_names = !options_.no_names;
    for (size_t i = 0; i < kinds_.size(); ++i) {
      const ColumnShape& shape = names_.shapes[i];
      if (shape.is_list) kinds_[i] = ColumnKind::kList;
      schema_.columns.push_back({.name = names_.names[i],
                                 .kind = kinds_[i].value_or(ColumnKind::kCategorical),
                                 .separator = shape.separator,
                                 .is_optional = shape.is_optional});
    }
    PairLists();
    for (const Record& record : sample_.list.records) {
      const NumberStyle& numbers = record.file->numbers;
      if (!numbers.columns.empty() && schema_.decimal_mark != ',')
        schema_.decimal_mark = numbers.mark;
    }
  }

  // feat_values gives the values of the list feat_ids.
  void PairLists() {
    std::vector<Column>& columns = schema_.columns;
    for (size_t i = 0; i < columns.size(); ++i) {
      if (columns[i].kind != ColumnKind::kList || !StemOfValues(columns[i].name)) continue;
      const auto ids = std::ranges::find_if(columns, [&](const Column& other) {
        return other.kind == ColumnKind::kList && !other.values &&
               StemOfIds(other.name) == StemOfValues(columns[i].name);
      });
      if (ids == columns.end()) continue;
      ids->values = i;
      columns[i].kind = ColumnKind::kValues;
    }
  }

  // The columns that the user has a use for as they are.
  std::set<size_t> NamedColumns(const std::vector<std::string>& ids) const {
    const std::vector<size_t> crossed = CrossedColumns(names_, options_);
    std::set<size_t> named(crossed.begin(), crossed.end());
    for (const std::string& name : ids) {
      if (const std::optional<size_t> column = names_.Find(name)) named.insert(*column);
    }
    return named;
  }

  // In a file that is sorted by its label, row numbers would give the label away.
  void LeaveOutRowNumbers(const std::vector<std::string>& ids) {
    const std::set<size_t> named = NamedColumns(ids);
    for (size_t i = 0; i < kinds_.size(); ++i) {
      if (kinds_[i] || named.contains(i) ||
          !CountsRows(sample_.cells, sample_.list.records, i, names_.names[i])) {
        continue;
      }
      if (std::ranges::count_if(schema_.columns, &Column::is_feature) == 1) return;
      kinds_[i] = schema_.columns[i].kind = ColumnKind::kIgnored;
    }
  }

  void FitColumns(const ColumnJudge& judge, const std::vector<std::string>& ids) {
    const std::set<size_t> named = NamedColumns(ids);
    sampler_.pool().ForEach("judge column", kinds_.size(), [&](size_t i) {
      judge.Fit(schema_.columns[i], i, kinds_[i].has_value(), !named.contains(i));
    });
    const size_t label = labels_[0];
    const size_t neighbour = label + 1 < kinds_.size() ? label + 1 : label - 1;
    if (!names_.from_header && neighbour < kinds_.size() && !names_.shapes[neighbour].is_list)
      schema_.label_lookalikes = judge.ShareLikeLabels(schema_.target(), neighbour);

    for (size_t i = 0; i < kinds_.size(); ++i) {
      if (schema_.columns[i].kind != ColumnKind::kTime) continue;
      for (const TimePart part : judge.PartsOf(schema_.columns[i], i)) {
        std::string name =
            fmt::format("{}.{}", names_.names[i], kTimePartNames[static_cast<size_t>(part)]);
        while (std::ranges::count(names_.names, name) != 0) name += '_';
        schema_.columns.push_back(
            {.name = name, .kind = ColumnKind::kTimePart, .parts = {i}, .time_part = part});
      }
    }
  }

  Sampler& sampler_;
  const ColumnOptions& options_;
  const Schema* model_;
  ColumnNames names_;
  // Those that are settled without a look at the values.
  std::vector<std::optional<ColumnKind>> kinds_;
  std::vector<size_t> labels_;
  Sample sample_;
  bool is_whole_ = false;
  Schema schema_;
};

}  // namespace

Detection Detect(Sampler& sampler, const ColumnOptions& options,
                 const std::vector<std::string>& missing, const std::vector<std::string>& ids) {
  return Detector(sampler, options).Run(missing, ids);
}

Detection DetectNewColumns(Sampler& sampler, const Schema& model, ColumnOptions options,
                           const std::vector<std::string>& missing) {
  options.label = model.targets.size() == 1 ? model.columns[model.target().column].name
                                            : Join(model.OutputNames(), ",");
  return Detector(sampler, options, &model).Run(missing, {});
}

}  // namespace rowmill::data
