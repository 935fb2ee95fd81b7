#include "table/table_spec.h"

#include <nlohmann/json.hpp>

#include "base/error.h"
#include "base/options.h"
#include "base/random.h"
#include "base/text.h"
#include "kernels/sparse/uniform.h"
#include "table/admission_counter.h"

namespace rowmill::table {

namespace {

Storage StorageFromJson(const Json& json) {
  return {Storage::TypeNamed(json.at("row_type").get<std::string>()),
          json.at("min_count"),
          {json.at("evict_after"), json.at("max_rows")}};
}

}  // namespace

const std::vector<std::string>& Storage::TypeNames() {
  static const std::vector<std::string> names = {"fp32", "fp16", "bf16", "int8"};
  return names;
}

kernels::RowType Storage::TypeNamed(std::string_view name) {
  return static_cast<kernels::RowType>(PlaceAmong(TypeNames(), name));
}

void Initializer::Fill(Key key, std::span<float> weights) const {
  constexpr uint32_t kFirst = 0;
  Fill(&key, {&kFirst, 1}, {weights.data(), 1, weights.size()});
}

void Initializer::Fill(const Key* keys, std::span<const uint32_t> places, Matrix weights) const {
  const Random of_table(seed, Purpose::kInitialRow);
  const Matrix drawn = weights.Cols(0, random_width);
  if (is_normal) {
    for (const uint32_t i : places) {
      Random random = of_table.For(keys[i]);
      for (float& weight : std::span(drawn[i], drawn.cols))
        weight = static_cast<float>(random.Normal()) * scale;
    }
  } else if (random_width != 0) {
    kernels::FillUniform(of_table, keys, places, scale, drawn);
  }
  for (size_t n = 0; n < places.size() && center != 0; ++n) {
    for (float& weight : std::span(drawn[places[n]], drawn.cols)) weight += center;
  }
  // Column by column, since there is seldom more than one.
  for (size_t col = random_width; col < weights.cols; ++col) {
    for (const uint32_t i : places) weights[i][col] = 0;
  }
}

std::vector<TableSpec> WithoutState(std::vector<TableSpec> specs) {
  for (TableSpec& spec : specs) {
    spec.optimizer = {kernels::Rule::kSgd};
    spec.storage = {spec.storage.type};
  }
  return specs;
}

Json ToJson(const std::vector<TableSpec>& specs) {
  Json json = Json::array();
  for (const TableSpec& spec : specs) {
    const Optimizer& o = spec.optimizer;
    json.push_back({{"name", spec.name},
                    {"width", spec.width},
                    {"dense_rows", spec.dense_rows},
                    {"initializer",
                     {{"seed", spec.initializer.seed},
                      {"scale", spec.initializer.scale},
                      {"random_width", spec.initializer.random_width}}},
                    {"optimizer",
                     {{"name", o.name()},
                      {"rate", o.rate},
                      {"vector_width", o.vector_width},
                      {"vector_rate", o.vector_rate},
                      {"schedule", Schedule::Names()[static_cast<size_t>(o.schedule.shape)]},
                      {"warmup_steps", o.schedule.warmup_steps},
                      {"decay_steps", o.schedule.decay_steps},
                      {"earlier_steps", o.schedule.earlier_steps},
                      {"clip", o.clip},
                      {"weight_decay", o.weight_decay},
                      {"epsilon", o.epsilon},
                      {"initial_accumulator", o.initial_accumulator},
                      {"beta1", o.beta1},
                      {"beta2", o.beta2},
                      {"l1", o.l1},
                      {"l2", o.l2}}}});
    Json& initializer = json.back()["initializer"];
    if (spec.initializer.is_normal) initializer["is_normal"] = true;
    if (spec.initializer.center != 0) initializer["center"] = spec.initializer.center;
    if (const Storage& s = spec.storage; s != Storage()) {
      json.back()["storage"] = {{"row_type", s.type_name()},
                                {"min_count", s.min_count},
                                {"evict_after", s.eviction.after},
                                {"max_rows", s.eviction.max_rows}};
    }
  }
  return json;
}

std::vector<TableSpec> TableSpecsFromJson(const Json& json) {
  std::vector<TableSpec> specs;
  for (const Json& entry : json) {
    const Json& i = entry.at("initializer");
    const Json& o = entry.at("optimizer");
    const Schedule schedule{Schedule::ShapeNamed(o.at("schedule").get<std::string>()),
                            o.at("warmup_steps"), o.at("decay_steps"), o.at("earlier_steps")};
    const TableSpec& spec = specs.emplace_back(TableSpec{
        entry.at("name"),
        entry.at("width"),
        entry.at("dense_rows"),
        {i.at("seed"), i.at("scale"), i.at("random_width"), i.value("is_normal", false),
         i.value("center", 0.0F)},
        {Optimizer::RuleNamed(o.at("name").get<std::string>()), o.at("rate"), o.at("vector_width"),
         o.at("vector_rate"), schedule, o.at("clip"), o.at("weight_decay"), o.at("epsilon"),
         o.at("initial_accumulator"), o.at("beta1"), o.at("beta2"), o.at("l1"), o.at("l2")},
        entry.contains("storage") ? StorageFromJson(entry["storage"]) : Storage()});
    if (spec.width == 0 || spec.width > TableSpec::kMaxWidth ||
        spec.dense_rows > TableSpec::kMaxDenseRows || spec.initializer.random_width > spec.width ||
        spec.storage.min_count > AdmissionCounter::kMaxCount ||
        (spec.is_dense() && spec.storage != Storage())) {
      throw InputError("table '{}' has an impossible shape", Printable(spec.name));
    }
  }
  return specs;
}

void Encode(const TableSpec& spec, Writer& out) { out.PutString(Dump(ToJson(std::vector{spec}))); }

void Decode(Reader& in, TableSpec& spec) try {
  const std::vector<TableSpec> specs = TableSpecsFromJson(ParseShallow(in.GetString()));
  if (specs.size() != 1) throw BadMessage("a table has no single description");
  spec = specs[0];
} catch (const Json::exception& error) {
  throw BadMessage(error.what());
}

}  // namespace rowmill::table
