// A small boosted model is fitted to the sample: first a weight for each id, and then, set by set,
// one for each combination. The next set is the one within whose combinations the errors still
// agree most.

#include "data/detect/counted_sets.h"

#include <algorithm>
#include <cmath>
#include <functional>
#include <optional>
#include <set>

#include "base/os/interrupt.h"
#include "data/batch/encoder.h"
#include "data/detect/boosted_model.h"
#include "data/detect/copies.h"

namespace rowmill::data {
namespace {

constexpr size_t kMostOutputs = 16;
constexpr size_t kMostJudgedExamples = 1 << 16;
constexpr uint64_t kUsualStream = 10'000'000;  // For one whose length is not known.
constexpr size_t kMostSingles = 48;

struct Single {
  size_t column = 0;
  Partition groups;
  Merit merit;
};

// Some of the singles, by their places in ascending order.
using Members = std::vector<size_t>;

struct Candidate {
  Members members;
  Merit merit;
  // How many sets had been chosen when it was judged. Its gain can only have fallen since.
  size_t judged_at = 0;
};

class Search {
 public:
  Search(std::vector<Single> singles, BoostedModel model, uint64_t records, ThreadPool& pool)
      : singles_(std::move(singles)), model_(std::move(model)), pool_(pool) {
    constexpr int kPasses = 3;
    std::vector<std::vector<float>> weights(singles_.size());
    for (int pass = 0; pass < kPasses; ++pass) {
      for (size_t i = 0; i < singles_.size(); ++i) model_.Fit(singles_[i].groups, weights[i]);
    }
    constexpr double kFreeRows = 8e6;
    for (const Single& single : singles_) spare_novelty_ += 2 * single.merit.novelty;
    spare_novelty_ = std::max({spare_novelty_, 1.0, kFreeRows / static_cast<double>(records)});
  }

  std::vector<Members> Run() {
    for (size_t i = 0; i < singles_.size(); ++i) Extend({i});
    std::vector<Candidate> pairs = candidates_;
    ChooseByGain();
    if (singles_.size() <= kNarrowInput) FillUp(std::move(pairs));
    return chosen_;
  }

 private:
  static constexpr size_t kNarrowInput = 16;

  void ChooseByGain() {
    constexpr size_t kMostChosen = 32;
    constexpr size_t kMostMembers = 4;
    constexpr double kStandardErrors = 2;
    // A short step leaves room for other views of a strong interaction.
    constexpr float kRate = 0.25;
    while (chosen_.size() < kMostChosen) {
      ThrowIfInterrupted();
      std::erase_if(candidates_, [&](const Candidate& each) {
        const auto [gain, standard_error, novelty] = each.merit;
        return !(standard_error > 0 && gain > kStandardErrors * standard_error) ||
               novelty > spare_novelty_;
      });
      if (candidates_.empty()) return;
      const auto best = std::ranges::max_element(candidates_, {},
                                                 [](const Candidate& c) { return c.merit.gain; });
      const Partition groups = PartitionOf(best->members);
      if (std::exchange(best->judged_at, chosen_.size()) != chosen_.size()) {
        best->merit = model_.Judge(groups);
        continue;
      }
      Choose(*best);
      candidates_.erase(best);
      std::vector<float> weights;
      model_.Fit(groups, weights, kRate);
      if (chosen_.back().size() < kMostMembers) Extend(chosen_.back());
    }
  }

  // How often a pair has been seen tells something too, which no gain shows. Where there are few
  // columns, those pairs that ever repeat are cheap enough to take on trust.
  void FillUp(std::vector<Candidate> pairs) {
    constexpr size_t kMostInAll = 48;
    constexpr double kMostNovelty = 0.97;
    std::ranges::stable_sort(pairs, std::greater(), [](const Candidate& pair) {
      return pair.merit.gain / (pair.merit.standard_error + 1e-9);
    });
    for (const Candidate& pair : pairs) {
      if (chosen_.size() < kMostInAll && std::ranges::count(chosen_, pair.members) == 0 &&
          pair.merit.novelty <= std::min(spare_novelty_, kMostNovelty)) {
        Choose(pair);
      }
    }
  }

  void Choose(const Candidate& candidate) {
    chosen_.push_back(candidate.members);
    spare_novelty_ -= candidate.merit.novelty;
  }

  Partition PartitionOf(std::span<const size_t> members) const {
    Partition groups = singles_[members[0]].groups;
    for (const size_t member : members.subspan(1)) groups = groups.With(singles_[member].groups);
    return groups;
  }

  // Adds the candidates that have one member more than `set`.
  void Extend(const Members& set) {
    const Partition base = PartitionOf(set);
    std::vector<std::optional<Candidate>> more(singles_.size());
    for (size_t i = 0; i < singles_.size(); ++i) {
      if (std::ranges::count(set, i) != 0) continue;
      Members members = set;
      members.insert(std::ranges::lower_bound(members, i), i);
      if (seen_.insert(members).second)
        more[i] = {.members = std::move(members), .judged_at = chosen_.size()};
    }
    pool_.ForEach("judge combination", more.size(), [&](size_t i) {
      if (!more[i]) return;
      const Partition groups = base.With(singles_[i].groups);
      // Where one part all but decides the other, their combination says nothing new.
      if (groups.count * 100 <= std::max(base.count, singles_[i].groups.count) * 101)
        return more[i].reset();
      more[i].value().merit = model_.Judge(groups);
    });
    for (std::optional<Candidate>& candidate : more) {
      if (candidate) candidates_.push_back(std::move(*candidate));
    }
  }

  const std::vector<Single> singles_;
  BoostedModel model_;
  ThreadPool& pool_;
  double spare_novelty_ = 0;  // The budget of new rows for each example.
  std::set<Members> seen_;
  std::vector<Candidate> candidates_;
  std::vector<Members> chosen_;
};

// The first label, for the examples that have one. Of several classes, the commonest against the
// rest.
std::vector<float> LabelsToJudgeBy(const Target& target, ConstMatrix labels,
                                   std::vector<uint32_t>& examples) {
  std::vector<float> values;
  for (uint32_t i = 0; i < labels.rows; ++i) {
    if (std::isnan(labels[i][0])) continue;
    examples.push_back(i);
    values.push_back(labels[i][0]);
  }
  if (target.task != Task::kMulticlass) return values;
  std::vector<size_t> sizes(target.outputs());
  for (const float value : values) ++sizes[static_cast<size_t>(value)];
  const auto commonest = static_cast<float>(std::ranges::max_element(sizes) - sizes.begin());
  for (float& value : values) value = value == commonest ? 1 : 0;
  return values;
}

}  // namespace

std::vector<CountedSet> ChooseCountedSets(const Schema& schema, Sampler& sampler,
                                          ThreadPool& pool) {
  if (schema.outputs() > kMostOutputs) return {};
  const size_t most = std::min(kMostJudgedExamples, schema.WindowRecords());
  const RecordList sample = sampler.DrawMany(most);
  const uint64_t records = sampler.Count(most).value_or(kUsualStream);
  // A copy agrees with its original in every combination.
  const std::vector<Record> some = WithoutCopies(schema, sample.records, records);
  Schema plain = schema.WithoutCounts();
  plain.keep_names = false;
  Batch batch;
  Encoder(plain, true).EncodeSkippingBad(some, batch);
  std::vector<uint32_t> examples;
  BoostedModel model(LabelsToJudgeBy(schema.target(), batch.labels.view(), examples),
                     schema.target().task != Task::kRegression);
  if (examples.empty()) return {};

  std::vector<Single> singles;
  const std::vector<Schema::Field> fields = schema.Fields();
  for (size_t field = 0; field < fields.size(); ++field) {
    if (schema.HasManyIds(fields[field].column)) continue;
    Single& single = singles.emplace_back(Single{.column = fields[field].column});
    single.groups.count = batch.tables[fields[field].table].keys.size();
    for (const uint32_t i : examples) single.groups.of.push_back(batch.fields[field].positions[i]);
    single.merit = model.Judge(single.groups);
  }
  std::ranges::stable_sort(singles, std::greater(), [](const Single& s) { return s.merit.gain; });
  singles.resize(std::min(singles.size(), kMostSingles));
  std::ranges::sort(singles, {}, &Single::column);

  std::vector<CountedSet> sets;
  sets.reserve(singles.size());
  for (const Single& single : singles)
    sets.push_back({.number = sets.size() + 1, .columns = {single.column}});
  for (const Members& members : Search(std::move(singles), std::move(model), records, pool).Run()) {
    CountedSet set{.number = sets.size() + 1};
    for (const size_t member : members) set.columns.push_back(sets[member].columns[0]);
    sets.push_back(std::move(set));
  }
  return sets;
}

}  // namespace rowmill::data
