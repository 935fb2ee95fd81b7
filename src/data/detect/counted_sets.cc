// A small boosted model is fitted to the sample: first a weight for each id, and then, set by set,
// one for each combination. The next set is the one within whose combinations the errors still
// agree most.

#include "data/detect/counted_sets.h"

#include <algorithm>
#include <cmath>
#include <functional>
#include <numeric>
#include <set>

#include "base/knob.h"
#include "base/math.h"
#include "base/os/interrupt.h"
#include "base/random.h"
#include "data/batch/encoder.h"
#include "table/keys/deduplicator.h"

namespace rowmill::data {
namespace {

constexpr size_t kMostOutputs = 16;
constexpr size_t kMostJudgedExamples = 1 << 16;
constexpr size_t kMostSingles = 48;
// The penalty on a weight, in units of the loss's curvature.
const float kPenalty = Knob("PEN", 2);

// Numbers the examples alike that have the same ids in some fields.
struct Partition {
  Buffer<uint32_t> of;
  size_t count = 0;

  Partition With(const Partition& other) const {
    thread_local Buffer<table::Key> keys;
    thread_local Buffer<table::Key> distinct;
    thread_local table::Deduplicator deduplicator;
    keys.resize(of.size());
    for (size_t i = 0; i < of.size(); ++i) keys[i] = of[i] * other.count + other.of[i];
    Partition both{.of = Buffer<uint32_t>(of.size())};
    deduplicator.Run(keys, both.of.data(), distinct);
    both.count = distinct.size();
    return both;
  }
};

struct Merit {
  // About how much the loss of new examples would fall with a weight for each group.
  double gain = 0;
  double standard_error = 0;
  // The share of examples that are alone in their group, and so how often one needs a new row.
  double novelty = 0;
};

class BoostedModel {
 public:
  BoostedModel(std::vector<float> labels, bool is_binary)
      : labels_(std::move(labels)), is_binary_(is_binary), errors_(labels_.size()) {
    const double mean = (std::accumulate(labels_.begin(), labels_.end(), 0.0) + 0.5) /
                        static_cast<double>(labels_.size() + 1);
    outputs_.assign(labels_.size(), static_cast<float>(is_binary ? Log(mean / (1 - mean)) : mean));
    FindErrors();
  }

  // One Newton step on the groups' weights, which start as zeros.
  void Fit(const Partition& groups, std::vector<float>& weights) {
    weights.resize(groups.count);
    std::vector<Error> sums(groups.count);
    for (size_t i = 0; i < errors_.size(); ++i) {
      sums[groups.of[i]].residual += errors_[i].residual;
      sums[groups.of[i]].curvature += errors_[i].curvature;
    }
    std::vector<float> steps(groups.count);
    for (size_t g = 0; g < steps.size(); ++g) {
      const float step =
          (sums[g].residual - kPenalty * weights[g]) / (sums[g].curvature + kPenalty);
      weights[g] += steps[g] = std::clamp(step, -1.0F, 1.0F);
    }
    for (size_t i = 0; i < outputs_.size(); ++i) outputs_[i] += steps[groups.of[i]];
    FindErrors();
  }

  // Only products of two different examples' errors count, so noise gains nothing on average.
  Merit Judge(const Partition& groups) const {
    struct Sums {
      float residuals = 0;
      float curvature = 0;
      float squares = 0;
      float fourth_powers = 0;
      uint32_t examples = 0;
    };
    thread_local std::vector<Sums> all;
    all.assign(groups.count, {});
    for (size_t i = 0; i < errors_.size(); ++i) {
      Sums& sums = all[groups.of[i]];
      const auto [residual, curvature] = errors_[i];
      sums.residuals += residual;
      sums.curvature += curvature;
      sums.squares += residual * residual;
      sums.fourth_powers += residual * residual * (residual * residual);
      ++sums.examples;
    }
    Merit merit;
    double variance = 0;
    for (const Sums& sums : all) {
      const float scale = 1 / (sums.curvature + kPenalty);
      merit.gain += (sums.residuals * sums.residuals - sums.squares) * scale;
      variance += 2 * (sums.squares * sums.squares - sums.fourth_powers) * scale * scale;
      merit.novelty += sums.examples == 1 ? 1 : 0;
    }
    merit.standard_error = std::sqrt(std::max(variance, 0.0));
    merit.novelty /= static_cast<double>(errors_.size());
    return merit;
  }

 private:
  struct Error {
    float residual = 0;
    float curvature = 0;
  };

  void FindErrors() {
    for (size_t i = 0; i < errors_.size(); ++i) {
      const float predicted = is_binary_ ? static_cast<float>(Sigmoid(outputs_[i])) : outputs_[i];
      errors_[i] = {.residual = std::clamp(labels_[i] - predicted, -5.0F, 5.0F),
                    .curvature = is_binary_ ? predicted * (1 - predicted) : 1};
    }
  }

  std::vector<float> labels_;
  bool is_binary_;
  std::vector<float> outputs_;
  std::vector<Error> errors_;
};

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
    const size_t kMostCombinations = Knob("COMB", 32);
    std::vector<Members> starts;
    for (size_t i = 0; i < singles_.size(); ++i) starts.push_back({i});
    Extend(starts);
    const std::vector<Candidate> pairs = candidates_;
    while (chosen_.size() < kMostCombinations && !candidates_.empty()) {
      ThrowIfInterrupted();
      std::erase_if(candidates_, [&](const Candidate& each) { return !IsWorthIt(each.merit); });
      std::ranges::stable_sort(candidates_, {}, [](const Candidate& c) { return c.merit.gain; });
      if (candidates_.empty()) break;
      Candidate& best = candidates_.back();
      const Partition groups = PartitionOf(best.members);
      if (std::exchange(best.judged_at, chosen_.size()) != chosen_.size()) {
        best.merit = model_.Judge(groups);
        continue;
      }
      Choose(best);
      candidates_.pop_back();
      std::vector<float> weights;
      if (Knob("FIT", 1)) model_.Fit(groups, weights);
      if (chosen_.back().size() < Knob("ORDER", 4)) Extend({chosen_.back()});
    }
    if (getenv("SHOW")) fprintf(stderr, "significant %zu\n", chosen_.size());
    std::vector<Candidate> rest = pairs;
    std::ranges::stable_sort(rest, std::greater(), [](const Candidate& c) { return c.merit.gain / (c.merit.standard_error + 1e-9); });
    for (const Candidate& pair : rest) {
      if (chosen_.size() >= Knob("FILL", 0) || pairs.size() > Knob("NARROW", 1000)) break;
      if (std::ranges::count(chosen_, pair.members) == 0 && pair.merit.novelty <= spare_novelty_ && pair.merit.novelty < 0.97) Choose(pair);
    }
    return chosen_;
  }

 private:
  bool IsWorthIt(const Merit& merit) const {
    return merit.gain > Knob("Z", 3) * merit.standard_error && merit.standard_error > 0 &&
           merit.novelty <= spare_novelty_;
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

  // Adds the candidates that have one member more than one of `sets`.
  void Extend(const std::vector<Members>& sets) {
    for (const Members& set : sets) {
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

std::vector<CountedSet> ChooseCountedSets(const Schema& schema, std::span<const Record> sample,
                                          uint64_t records, ThreadPool& pool) {
  if (schema.outputs() > kMostOutputs) return {};
  std::vector<Record> some(sample.begin(), sample.end());
  Random(0, Purpose::kSample).Shuffle(std::span(some));
  some.resize(std::min(some.size(), kMostJudgedExamples));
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
