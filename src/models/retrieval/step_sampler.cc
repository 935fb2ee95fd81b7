#include "models/retrieval/step_sampler.h"

#include <algorithm>
#include <cmath>
#include <numeric>
#include <utility>

namespace rowmill::models {
namespace {

bool Happens(double chance, uint64_t draw) { return static_cast<double>(draw) * 0x1p-64 < chance; }

}  // namespace

StepSampler::StepSampler(const TwoTowers& model, const data::Catalogue& catalogue,
                         const data::Histories& histories, std::vector<Example> examples,
                         data::PassOptions pass)
    : model_(model),
      catalogue_(catalogue),
      histories_(histories),
      examples_(std::move(examples)),
      pass_(std::move(pass)),
      random_(pass_.seed, Purpose::kHistory, pass_.shuffle_epoch.value()) {
  Random(pass_.seed, Purpose::kShuffle, pass_.shuffle_epoch.value()).Shuffle(std::span(examples_));
  const std::vector<uint32_t> counts = histories.CountItems(catalogue.items.size());
  priors_ = PriorLogits(counts);
  double sum = 0;
  for (size_t item = 0; item < counts.size(); ++item)
    chances_.push_back(sum += counts[item] == 0 ? 0 : Exp(priors_[item]));
  if (histories.weights.empty()) return;
  const auto weighty = std::ranges::count_if(histories.weights, [](float w) { return w > 0; });
  weight_scale_ =
      static_cast<float>(static_cast<double>(weighty) /
                         std::accumulate(histories.weights.begin(), histories.weights.end(), 0.0));
}

// One draw falls in each of as many equal stretches of the chances. An item's chance is its prior,
// so the prior and the correction for drawing it cancel out. A small catalogue is taken whole.
void StepSampler::DrawNegatives(Random random, Negatives& negatives) const {
  const auto draws = static_cast<size_t>(model_.options.negatives.value());
  if (chances_.size() <= draws) {
    for (uint32_t item = 0; item < chances_.size(); ++item) {
      if (chances_[item] == (item == 0 ? 0 : chances_[item - 1])) continue;
      negatives.items.push_back(item);
      negatives.offsets.push_back(priors_[item]);
    }
    return;
  }
  const double stretch = chances_.back() / static_cast<double>(draws);
  double times = 0;
  auto found = chances_.begin();
  for (size_t i = 0; i < draws; ++i) {
    const double point = std::min(stretch * (static_cast<double>(i) + random.Uniform()),
                                  std::nextafter(chances_.back(), 0));
    found = std::upper_bound(found, chances_.end(), point);
    const auto item = static_cast<uint32_t>(found - chances_.begin());
    if (negatives.items.empty() || negatives.items.back() != item) {
      negatives.items.push_back(item);
      negatives.offsets.emplace_back();
      times = 0;
    }
    negatives.offsets.back() = static_cast<float>(Log(++times * stretch));
  }
}

// Parts of the input are left out now and then, so that the tower can do without them.
UserInput StepSampler::UserOf(Example example, Random random, std::span<table::Key> keys) const {
  constexpr double kFeaturesAlone = 0.1;
  constexpr double kHistoryAlone = 0.2;
  constexpr size_t kDrawnItems = 16;
  UserInput user{.features = catalogue_.users.features[example.user]};
  if (!user.features.empty() && Happens(kFeaturesAlone, random.Next())) return user;

  const std::span<const uint32_t> items = histories_.items[example.user];
  size_t count = 0;
  const auto add = [&](size_t place) { keys[count++] = catalogue_.items.keys[items[place]]; };
  if (model_.has_times) {
    for (size_t age = std::min<size_t>(example.place, keys.size()); age > 0; --age)
      add(example.place - age);
  } else {
    const size_t others = items.size() - 1;
    for (size_t i = 0; i < std::min(others, kDrawnItems); ++i) {
      const size_t other = others <= kDrawnItems ? i : random.Below(others);
      add(other + (other >= example.place ? 1 : 0));
    }
    if (count == 0 || !Happens(kHistoryAlone, random.Next()))
      user.id = catalogue_.users.keys[example.user];
  }
  user.history = keys.first(count);
  return user;
}

// True and false items lose their ids equally often, which teaches the features to stand for a new
// item.
ItemInput StepSampler::ItemOf(uint32_t item, uint64_t draw) const {
  constexpr double kFeaturesAlone = 0.1;
  ItemInput input{.features = catalogue_.items.features[item]};
  if (input.features.empty() || !Happens(kFeaturesAlone, draw))
    input.id = catalogue_.items.keys[item];
  return input;
}

void StepSampler::MakeStep(uint64_t step, TowerBatch& batch) const {
  constexpr size_t kRoom = TwoTowers::kRecentItems;
  const Random random = random_.For(step);
  const size_t first = step * pass_.batch;
  const size_t count = std::min(pass_.batch, examples_.size() - first);
  batch.Clear();
  batch.progress = static_cast<double>(first + count) / static_cast<double>(examples_.size());
  const Random of_items = random.For(1);
  const Random of_examples = random.For(2);

  std::vector<UserInput> users;
  std::vector<ItemInput> items;
  Buffer<table::Key> keys;
  for (uint32_t lane = pass_.own_lanes.begin; lane < pass_.own_lanes.end; ++lane) {
    const size_t begin = LaneStart(count, lane, pass_.lanes);
    const size_t end = LaneStart(count, lane + 1, pass_.lanes);
    users.clear();
    items.clear();
    keys.resize((end - begin) * kRoom);
    for (size_t i = begin; i < end; ++i) {
      const Example example = examples_[first + i];
      const uint64_t event = histories_.items.start(example.user) + example.place;
      const uint32_t item = histories_.items.values[event];
      batch.answers.push_back({.item = item, .offset = priors_[item]});
      users.push_back(UserOf(example, of_examples.For(i), {&keys[(i - begin) * kRoom], kRoom}));
      items.push_back(ItemOf(item, of_items.At(item)));
      if (!histories_.weights.empty())
        batch.weights.push_back(histories_.weights[event] * weight_scale_);
    }
    Negatives& negatives = batch.negatives.emplace_back();
    if (begin != end) DrawNegatives(random.For(0).For(lane), negatives);
    for (const uint32_t item : negatives.items) items.push_back(ItemOf(item, of_items.At(item)));
    batch.AddLane(users, items);
  }
  batch.Finish();
}

}  // namespace rowmill::models
