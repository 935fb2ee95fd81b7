#include "train/click/changed_columns.h"

#include <algorithm>
#include <array>
#include <iterator>
#include <set>

#include "base/text.h"
#include "data/cells/cells.h"
#include "data/detect/column_checks.h"
#include "data/detect/counted_sets.h"
#include "data/detect/detect.h"
#include "data/schema/column_changes.h"
#include "data/source/file_layout.h"

namespace rowmill::train {
namespace {

using Names = std::vector<std::string>;

struct KindFlag {
  std::string_view name;
  Names data::ColumnOptions::*columns;
};
constexpr std::array<KindFlag, 4> kKindFlags = {{{"numeric", &data::ColumnOptions::numeric},
                                                 {"categorical", &data::ColumnOptions::categorical},
                                                 {"list", &data::ColumnOptions::list},
                                                 {"ignore", &data::ColumnOptions::ignore}}};

// What the sampled files have and lack, beside the model's columns.
struct Differences {
  data::ColumnNames added;
  std::set<size_t> absent;
};

Differences Compare(const data::Schema& schema, std::span<const data::Record> sample) {
  std::vector<const data::FileLayout*> files;
  for (const data::Record& record : sample) {
    if (files.empty() || files.back() != record.file) files.push_back(record.file);
  }
  // Without a header, a column has only its place. In sparse text, every id may be a column.
  const auto has_names = [](const data::FileLayout* file) {
    return file->is_table() ? file->columns.from_header : !data::IsSparseText(file->format);
  };
  if (!schema.from_header || files.empty() || !std::ranges::all_of(files, has_names)) return {};

  Differences found;
  const data::ColumnNames known = schema.Names();
  for (size_t i = 0; i < known.names.size(); ++i) {
    const auto lacks_it = [&](const data::FileLayout* file) {
      return i < file->places.size() && file->places[i] == data::FileLayout::kAbsent;
    };
    if (std::ranges::all_of(files, lacks_it)) found.absent.insert(i);
  }
  // A key of a record may be behind several columns, such as user.age or pixels[3].
  std::set<std::string> names;
  for (const std::string& name : known.names) {
    names.insert(data::LooseName(name));
    names.insert(data::LooseName(name.substr(0, name.find_first_of(".[:"))));
  }
  for (const data::FileLayout* file : files) {
    for (size_t i = 0; i < file->columns.names.size(); ++i) {
      const std::string& name = file->columns.names[i];
      if (!names.insert(data::LooseName(name)).second) continue;
      data::ColumnShape shape = file->columns.shapes[i];
      shape.is_optional = std::ranges::any_of(
          files, [&](const data::FileLayout* other) { return !other->columns.Find(name); });
      found.added.Add(name, shape);
    }
  }
  return found;
}

// Adds the given flags to the model's own. Returns those that are about the new columns, and adds
// the old ones that are to be ignored from now on to `unread`.
data::ColumnOptions MergeKinds(ClickPlan& plan, const data::ColumnOptions& given,
                               const data::ColumnNames& added, std::set<size_t>& unread) {
  const data::Schema& schema = plan.manifest.schema;
  data::ColumnOptions for_new;
  for (const auto [flag, columns] : kKindFlags) {
    Names& own = plan.options.columns.*columns;
    for (const std::string& name : given.*columns) {
      if (std::ranges::count(own, name) != 0) continue;
      own.push_back(name);
      const std::optional<size_t> old = schema.Names().Find(name);
      if (!old && added.Find(name)) {
        (for_new.*columns).push_back(name);
      } else if (old && flag == "ignore" && data::CanDrop(schema, *old)) {
        unread.insert(*old);
      } else if (!old || flag != "ignore" ||
                 schema.columns[*old].kind != data::ColumnKind::kIgnored) {
        throw InputError(
            "{}: --{} names '{}', which is no new column. --init-from keeps the kinds of a model's "
            "columns, so leave it out",
            plan.options.init_from, flag, Printable(name));
      }
    }
  }
  return for_new;
}

// If most are absent, it is more likely the wrong file, whose first missing column is then
// reported.
std::set<size_t> Droppable(const data::Schema& schema, std::set<size_t> absent) {
  std::erase_if(absent, [&](size_t column) {
    return !data::CanDrop(schema, column) || schema.columns[column].is_optional;
  });
  size_t inputs = 0;
  for (size_t i = 0; i < schema.columns.size(); ++i) inputs += data::CanDrop(schema, i) ? 1 : 0;
  return 2 * absent.size() > inputs ? std::set<size_t>() : absent;
}

// The update is compared with the model after that has forgotten the columns, so what they were
// worth would go unnoticed. If the validation set lacks them too, there is no more to compare.
void RequireComparable(const ClickPlan& plan, const std::set<size_t>& dropped) {
  const TrainOptions& options = plan.options;
  if (dropped.empty() || plan.valid.empty() || !options.is_in_place() || options.accept_worse)
    return;
  const data::Schema& schema = plan.manifest.schema;
  data::RecordReader reader(plan.valid, schema.ReadingWith(options.reading));
  const std::set<size_t> absent = Compare(schema, reader.Peek(1).records).absent;
  for (const size_t column : dropped) {
    if (absent.contains(column)) continue;
    throw InputError(
        "{}: the column '{}' is missing, though the model and --valid have it. If the model is to "
        "do without it from now on, add it to --ignore",
        plan.input->files().front().name(), Printable(schema.columns[column].name));
  }
}

// An export that has lost a column's values keeps its header, and so passes for a whole one.
void WarnOfBlankColumns(ClickPlan& plan) {
  constexpr size_t kSampled = 4096;
  constexpr size_t kFewestToJudge = 100;
  data::Detection day{.schema = plan.manifest.schema};
  data::Sampler& sampler = plan.input->OpenSampler(1);
  sampler.SetColumns(day.schema.Names());
  day.sample = sampler.Draw(kSampled);
  if (day.sample.records.size() < kFewestToJudge) return;
  data::Cells cells;
  data::TextArena arena;
  data::SplitGoodRecords(day.sample.records, data::ColumnMap(day.schema.Names()), cells, arena);
  const std::vector<data::ColumnSummary> summaries = data::SummariseColumns(day);
  for (size_t i = 0; i < summaries.size(); ++i) {
    const data::Column& column = day.schema.columns[i];
    if (summaries[i].missing < 1 || column.is_optional || !data::CanDrop(day.schema, i)) continue;
    plan.warnings.push_back(fmt::format(
        "column '{}' is empty in all {} rows that were sampled, though the model learns from it",
        Printable(column.name), FormatCount(day.sample.records.size())));
  }
}

void AddColumns(ClickPlan& plan, const data::ColumnNames& added, data::ColumnOptions options) {
  data::Schema& schema = plan.manifest.schema;
  data::Sampler& sampler = plan.input->OpenSampler(1);
  data::ColumnNames all = schema.Names();
  for (size_t i = 0; i < added.names.size(); ++i) all.Add(added.names[i], added.shapes[i]);
  sampler.SetColumns(std::move(all));
  const data::Detection detection =
      data::DetectNewColumns(sampler, schema, std::move(options), plan.options.reading.missing);
  std::ranges::move(data::ColumnWarnings(detection), std::back_inserter(plan.warnings));
  const data::ColumnNames before = schema.Names();
  schema = data::WithColumnsOf(schema, detection.schema);
  for (size_t i = before.names.size(); i < schema.Names().names.size(); ++i) {
    if (schema.columns[i].kind == data::ColumnKind::kIgnored) continue;
    plan.warnings.push_back(fmt::format(
        "column '{}' is new, and the model needs it from now on. If it should not, add it to "
        "--ignore",
        Printable(schema.columns[i].name)));
  }
}

// Adds the sets that have a column which is new, or with `has_grown` any that the model lacks.
void AddCountedSets(ClickPlan& plan, const data::Schema& earlier, bool has_grown,
                    ThreadPool& pool) {
  data::Schema& schema = plan.manifest.schema;
  data::Sampler& sampler = plan.input->OpenSampler(1);
  sampler.SetColumns(schema.Names());
  const auto is_new = [&](size_t column) {
    return !models::TableOfColumn(earlier, schema.columns[column].name);
  };
  for (data::CountedSet& set : data::ChooseCountedSets(schema, sampler, pool)) {
    if (std::ranges::count(schema.counted, set.columns, &data::CountedSet::columns) != 0 ||
        !(has_grown || std::ranges::any_of(set.columns, is_new)) ||
        (set.columns.size() > 1 && schema.counted.size() >= data::kMostCountedSets)) {
      continue;
    }
    // A dropped set leaves its rows behind, so its number must not come again.
    set.number = Mix(plan.manifest.snapshot.step) / 2 + set.number;
    schema.counted.push_back(std::move(set));
  }
}

}  // namespace

data::ColumnOptions TakeColumnKinds(data::ColumnOptions& options) {
  data::ColumnOptions taken;
  for (const KindFlag& flag : kKindFlags) std::swap(taken.*flag.columns, options.*flag.columns);
  return taken;
}

void FollowColumns(ClickPlan& plan, const data::ColumnOptions& given, bool has_grown,
                   ThreadPool& pool) {
  data::Schema& schema = plan.manifest.schema;
  const data::Schema earlier = schema;
  const Differences found = Compare(schema, plan.input->OpenSampler(1).Draw(256).records);
  std::set<size_t> unread;
  const data::ColumnOptions for_new = MergeKinds(plan, given, found.added, unread);
  const std::set<size_t> dropped = Droppable(schema, found.absent);
  std::set<size_t> unasked = dropped;
  std::erase_if(unasked, [&](size_t column) { return unread.contains(column); });
  RequireComparable(plan, unasked);
  for (const size_t column : dropped) {
    plan.warnings.push_back(
        fmt::format("column '{}' is gone, so the model forgets it, and does without it from now on",
                    Printable(schema.columns[column].name)));
  }
  schema = data::WithoutColumns(schema, dropped, unread);
  if (!found.added.names.empty()) AddColumns(plan, found.added, for_new);
  if (schema.Fields().empty()) throw InputError("--ignore leaves no column to learn from");
  WarnOfBlankColumns(plan);

  const bool has_changed =
      !dropped.empty() || !unread.empty() || schema.Fields().size() != earlier.Fields().size();
  if (!has_changed && !has_grown) return;
  if (!earlier.counted.empty()) AddCountedSets(plan, earlier, has_grown, pool);
  const nn::Architecture before = plan.manifest.architecture;
  plan.manifest.architecture = models::DescribeAgain(plan.options.model, schema,
                                                     {.schema = earlier, .architecture = before});
  plan.reshaping = {.from = plan.saved.value(),
                    .sources = models::TableSources(
                        {.schema = schema, .architecture = plan.manifest.architecture},
                        {.schema = earlier, .architecture = before})};
}

}  // namespace rowmill::train
