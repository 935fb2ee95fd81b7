#include "train/device/step_layout.h"

#include <nlohmann/json.hpp>

#include <algorithm>
#include <utility>

namespace rowmill::train {
namespace {

// For each group: the rate before its rule's split, the rate after it, and the averaging.
constexpr size_t kRatesWidth = 3;

std::vector<WeightGroup> GroupsOf(std::span<const table::TableSpec> tables) {
  std::vector<WeightGroup> groups;
  for (size_t table = 0; table < tables.size(); ++table) {
    const table::TableSpec& spec = tables[table];
    if (spec.optimizer.rule == kernels::Rule::kCount) continue;
    const auto alike = std::ranges::find_if(groups, [&](const WeightGroup& group) {
      return !spec.is_dense() && group.spec->width == spec.width &&
             group.spec->optimizer == spec.optimizer;
    });
    (alike != groups.end() ? *alike : groups.emplace_back(WeightGroup{.spec = &spec}))
        .tables.push_back(table);
  }
  return groups;
}

// Each table gets the same number of rows, which those of one group then share.
void ShareCache(uint64_t bytes, std::vector<WeightGroup>& groups) {
  uint64_t bytes_of_a_row_each = 0;
  for (const WeightGroup& group : groups) {
    if (!group.spec->is_dense())
      bytes_of_a_row_each += group.tables.size() * group.kept_width() * sizeof(float);
  }
  for (WeightGroup& group : groups) {
    if (group.spec->is_dense() || bytes_of_a_row_each == 0) continue;
    const uint64_t rows = bytes * group.tables.size() / bytes_of_a_row_each;
    group.kept_rows = rows < 2 ? 0 : std::min<uint64_t>(rows, INT32_MAX);
  }
}

nn::StepProgram ProgramOf(const nn::Architecture& model, size_t tables,
                          const std::vector<WeightGroup>& groups) {
  std::vector<size_t> group_of_table(tables);
  std::vector<size_t> widths(groups.size());
  for (size_t group = 0; group < groups.size(); ++group) {
    widths[group] = groups[group].spec->width;
    for (const size_t table : groups[group].tables) group_of_table[table] = group;
  }
  return {model, std::move(group_of_table), widths};
}

Json RuleToJson(const table::TableSpec& spec) {
  const kernels::Update update =
      spec.optimizer.At(spec.optimizer.schedule.earlier_steps + 1, spec.width);
  return {{"name", spec.optimizer.name()},
          {"clip", update.clip},
          {"weight_decay", update.weight_decay},
          {"epsilon", update.epsilon},
          {"beta1", update.beta1},
          {"beta2", update.beta2},
          {"l1", update.l1},
          {"l2", update.l2},
          {"split", update.split}};
}

Json GroupToJson(const WeightGroup& group) {
  Json entering = Json::array();
  for (size_t timing = 0; timing < kTimings.size() && group.has_cache(); ++timing)
    entering.push_back(Json::array({group.entering_slots[timing], group.entering[timing]}));
  return {{"width", group.spec->width},
          {"is_dense", group.spec->is_dense()},
          {"streamed", group.streamed},
          {"kept_rows", group.kept_rows},
          {"kept_width", group.kept_width()},
          {"slots", group.has_cache() ? Json(group.slots) : Json()},
          {"entering", entering},
          {"rule", RuleToJson(*group.spec)}};
}

}  // namespace

StepLayout::StepLayout(const nn::Architecture& model, std::span<const table::TableSpec> tables,
                       Settings settings)
    : settings_(settings),
      groups_(GroupsOf(tables)),
      program_(ProgramOf(model, tables.size(), groups_)) {
  for (const nn::Feed& feed : program_.feeds()) {
    Add({.type = feed.type,
         .dimension = feed.dimension,
         .width = feed.width,
         .timing = feed.reads_counts ? kLate : kEarly});
  }
  ShareCache(settings.cache_bytes, groups_);
  for (nn::Dimension next = program_.dimensions().size(); WeightGroup & group : groups_) {
    group.dimension = next++;
    PlaceGroup(group);
  }
  rates_ = Add({.role = Array::kRates, .dimension = dimensions() - 1, .width = kRatesWidth});
}

size_t StepLayout::Add(Array array) {
  arrays_.push_back(array);
  return arrays_.size() - 1;
}

void StepLayout::PlaceGroup(WeightGroup& group) {
  const auto add = [&](nn::Feed::Type type, size_t width, Timing timing) {
    return Add({.role = group.spec->is_dense() ? Array::kDense : Array::kRows,
                .type = type,
                .dimension = group.dimension,
                .width = width,
                .timing = timing});
  };
  if (group.spec->is_dense() && settings_.keeps_dense) {
    group.kept_rows = group.spec->dense_rows;
    return;
  }
  for (const Timing timing : kTimings) {
    if (timing == kLate || !group.spec->is_dense())
      group.streamed.push_back(add(nn::Feed::kFloats, group.spec->width, timing));
    if (!group.has_cache()) continue;
    group.entering[timing] = add(nn::Feed::kFloats, group.kept_width(), timing);
    group.entering_slots[timing] = add(nn::Feed::kIndexes, 1, timing);
  }
  if (group.has_cache()) group.slots = add(nn::Feed::kIndexes, 1, kEarly);
}

std::string StepLayout::Describe() const {
  constexpr std::array kRoles = {"feed", "rows", "dense", "rates"};
  constexpr std::array kTypes = {"floats", "indexes", "owners"};
  Json json = {{"program", program_.ToJson()},
               {"losses", program_.losses()},
               {"logits", program_.model().is_for_clicks() ? Json(program_.outputs()) : Json()},
               {"scale", settings_.scale},
               {"bf16", settings_.precision == kernels::Precision::kBf16}};
  for (const WeightGroup& group : groups_) json["groups"].push_back(GroupToJson(group));
  for (const Array& array : arrays_) {
    json["arrays"].push_back({{"role", kRoles[array.role]},
                              {"type", kTypes[array.type]},
                              {"dimension", array.dimension},
                              {"width", array.width},
                              {"is_late", array.timing == kLate}});
  }
  return Dump(json);
}

void StepLayout::Measure(const std::vector<size_t>& of_feeds, std::vector<size_t>& sizes,
                         std::vector<size_t>& rows) const {
  sizes = of_feeds;
  for (const WeightGroup& group : groups_) sizes.push_back(group.spec->dense_rows);
  sizes.push_back(groups_.size());
  rows.resize(arrays_.size());
  for (size_t i = 0; i < rows.size(); ++i) rows[i] = sizes[arrays_[i].dimension];
}

void StepLayout::SetRates(uint64_t step, std::span<void* const> arrays) const {
  auto* out = static_cast<float*>(arrays[rates_]);
  for (const WeightGroup& group : groups_) {
    const kernels::Update update = group.spec->optimizer.At(step, group.spec->width);
    *out++ = update.rates.front();
    *out++ = update.rates.back();
    *out++ = update.averaging;
  }
}

}  // namespace rowmill::train
