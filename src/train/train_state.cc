#include "train/train_state.h"

#include <nlohmann/json.hpp>

#include <array>
#include <string_view>

#include "base/error.h"
#include "base/json_fields.h"
#include "base/text.h"
#include "checkpoint/snapshot.h"
#include "data/schema/task.h"

namespace rowmill::eval {
ROWMILL_JSON_FIELDS(Metrics::Figure, key, name, value)
}  // namespace rowmill::eval

namespace rowmill::store {
ROWMILL_JSON_FIELDS(LabelStats, lowest, highest, chance_loss)
}  // namespace rowmill::store

namespace rowmill::train {
namespace {

constexpr std::array<std::string_view, 3> kPhaseNames = {"search", "refit", "held_out"};

// Calls visit(name, member) for the members that are plain values.
template <class State, class Visit>
void ForEachPlainMember(State& s, const Visit& visit) {
  visit("finished", s.finished);
  visit("isa", s.isa);
  visit("records_read", s.furthest.records);
  visit("epoch", s.epoch);
  visit("batch", s.batch);
  visit("best_epoch", s.best_epoch);
  visit("records_before_pause", s.records_before_pause);
  visit("concluded", s.concluded);
  visit("first_loss", s.first_loss);
  visit("steps", s.steps);
  visit("examples", s.examples);
  visit("skipped", s.skipped);
  visit("pass_loss", s.pass_loss);
  visit("pass_skipped", s.pass_skipped);
  visit("curve_span", s.curve.span_examples);
  visit("seconds_starting", s.time.starting);
  visit("seconds_reading", s.time.reading);
  visit("seconds_computing", s.time.computing);
  visit("seconds_tables", s.time.tables);
  visit("seconds_evaluating", s.time.evaluating);
  visit("seconds_saving", s.time.saving);
}

template <class M, class Visit>
void ForEachPlainMetric(M& metrics, const Visit& visit) {
  visit("task", metrics.task);
  visit("examples", metrics.examples);
  visit("loss", metrics.loss);
  visit("bias_loss", metrics.bias_loss);
  visit("positives", metrics.positives);
  visit("rmse", metrics.rmse);
  visit("accuracy", metrics.accuracy);
}

// A checkpoint of format 1 lacks most of these.
template <class M, class Visit>
void ForEachOptionalMetric(M& metrics, const Visit& visit) {
  visit("mean_label", metrics.mean_label);
  visit("auc", metrics.auc);
  visit("pr_auc", metrics.pr_auc);
  visit("mae", metrics.mae);
  visit("r2", metrics.r2);
  visit("constant_loss", metrics.constant_loss);
  visit("predicted_over_actual", metrics.predicted_over_actual);
}

// All but the loss of each example. Validation sets have no groups.
Json SaveMetrics(const eval::Metrics& metrics) {
  Json json;
  ForEachOptionalMetric(metrics,
                        [&](const char* name, const auto& member) { json[name] = member; });
  ForEachPlainMetric(metrics, [&](const char* name, const auto& member) { json[name] = member; });
  json["figures"] = metrics.own_figures;
  json["calibration"] = json["roc"] = Json::array();
  for (const auto& [x, y] : metrics.calibration) json["calibration"].push_back({x, y});
  for (const auto& [x, y] : metrics.roc) json["roc"].push_back({x, y});
  for (const eval::Metrics& label : metrics.labels) {
    json["labels"].push_back(SaveMetrics(label));
    json["labels"].back()["name"] = label.name;
  }
  return json;
}

eval::Metrics LoadMetrics(const Json& json) {
  eval::Metrics metrics;
  ForEachOptionalMetric(metrics, [&](const char* name, auto& member) {
    if (json.contains(name)) json[name].get_to(member);
  });
  ForEachPlainMetric(metrics,
                     [&](const char* name, auto& member) { json.at(name).get_to(member); });
  for (const Json& at : json.at("calibration")) metrics.calibration.push_back({at.at(0), at.at(1)});
  for (const Json& at : json.at("roc")) metrics.roc.push_back({at.at(0), at.at(1)});
  json.at("figures").get_to(metrics.own_figures);
  for (const Json& label : json.value("labels", Json::array())) {
    metrics.labels.push_back(LoadMetrics(label));
    metrics.labels.back().name = label.at("name");
  }
  return metrics;
}

}  // namespace

void LossCurve::Add(uint64_t examples, double loss) {
  constexpr size_t kMaxSpans = 200;
  if (spans.size() == kMaxSpans && spans.back().examples >= span_examples) {
    for (size_t i = 0; i < kMaxSpans / 2; ++i) {
      spans[i] = {spans[2 * i].examples + spans[2 * i + 1].examples,
                  spans[2 * i].loss + spans[2 * i + 1].loss};
    }
    spans.resize(kMaxSpans / 2);
    span_examples = spans.back().examples;
  }
  if (spans.empty() || spans.back().examples >= span_examples) spans.emplace_back();
  spans.back().examples += examples;
  spans.back().loss += loss;
}

std::vector<eval::Point> LossCurve::Points() const {
  std::vector<eval::Point> points;
  double seen = 0;
  for (const auto& [examples, loss] : spans) {
    seen += static_cast<double>(examples);
    // A last span that has hardly begun is mostly noise.
    if (examples != 0 && (points.empty() || examples * 2 >= span_examples)) {
      points.push_back({seen, loss / static_cast<double>(examples)});
    }
  }
  return points;
}

void TrainState::CountStep(const store::StepStats& stats) {
  ++steps;
  ++batch;
  Count(stats);
}

void TrainState::Count(const store::StepStats& stats) {
  if (stats.examples + stats.skipped == 0) return;
  if (examples == 0 && stats.examples != 0)
    first_loss = stats.loss / static_cast<double>(stats.examples);
  examples += stats.examples;
  labels += stats.labels;
  pass_loss += stats.loss;
  pass_skipped += stats.skipped;
  curve.Add(stats.examples, stats.loss);
}

Json TrainState::ToJson() const {
  Json json;
  ForEachPlainMember(*this, [&](const char* name, const auto& member) { json[name] = member; });
  json["phase"] = kPhaseNames[static_cast<size_t>(phase)];
  if (labels.lowest <= labels.highest) json["labels"] = labels;
  json["job"] = ToHex(job);
  if (command != 0) json["command"] = ToHex(command);
  json["fingerprint"] = ToHex(fingerprint);
  json["records_hash"] = ToHex(furthest.hash);
  if (records) json["records"] = *records;
  if (sized_for != 0) json["sized"] = {{"options", sized_options}, {"records", sized_for}};
  if (!origin.empty()) json["origin"] = origin;
  if (recounts) json["recounts"] = true;
  if (must_rewind) json["must_rewind"] = true;
  if (is_of_format_1) json["of_format_1"] = true;
  if (hold_out) json["hold_out"] = hold_out->ToJson();
  for (const uint64_t hash : files) json["files"].push_back(ToHex(hash));
  for (const uint64_t hash : earlier_files) json["earlier_files"].push_back(ToHex(hash));
  if (best_validation && !finished) json["best_validation"] = SaveMetrics(*best_validation);
  json["history"] = json["curve"] = Json::array();
  for (const EpochRecord& record : history) {
    Json entry = {{"examples", record.examples},
                  {"loss", record.loss},
                  {"judged_bias_loss", record.validation_bias_loss}};
    if (record.validation_loss) entry["judged_loss"] = *record.validation_loss;
    json["history"].push_back(std::move(entry));
  }
  for (const auto& span : curve.spans) json["curve"].push_back({span.examples, span.loss});
  return json;
}

TrainState TrainState::FromJson(const Json& json) try {
  TrainState state;
  ForEachPlainMember(state, [&](const char* name, auto& member) { json.at(name).get_to(member); });
  state.phase = data::Named<Phase>(kPhaseNames, json.at("phase").get<std::string>(), "phase");
  state.labels = json.value("labels", store::LabelStats());
  state.job = FromHex(json.at("job"));
  if (json.contains("command")) state.command = FromHex(json["command"]);
  state.fingerprint = FromHex(json.at("fingerprint"));
  state.furthest.hash = FromHex(json.at("records_hash"));
  if (json.contains("records")) state.records = json["records"].get<uint64_t>();
  if (json.contains("sized")) {
    json["sized"].at("options").get_to(state.sized_options);
    state.sized_for = json["sized"].at("records");
  }
  state.origin = json.value("origin", "");
  state.recounts = json.value("recounts", false);
  state.must_rewind = json.value("must_rewind", false);
  state.is_of_format_1 = json.value("of_format_1", false);
  if (json.contains("hold_out")) state.hold_out = data::HoldOutRule::FromJson(json["hold_out"]);
  for (const Json& hash : json.value("files", Json::array())) state.files.push_back(FromHex(hash));
  for (const Json& hash : json.value("earlier_files", Json::array()))
    state.earlier_files.push_back(FromHex(hash));
  if (json.contains("best_validation"))
    state.best_validation = LoadMetrics(json["best_validation"]);
  for (const Json& entry : json.at("history")) {
    state.history.push_back({.examples = entry.at("examples"),
                             .loss = entry.at("loss"),
                             .validation_bias_loss = entry.at("judged_bias_loss")});
    if (entry.contains("judged_loss"))
      state.history.back().validation_loss = entry["judged_loss"].get<double>();
  }
  for (const Json& span : json.at("curve")) state.curve.spans.push_back({span.at(0), span.at(1)});
  return state;
} catch (const Json::exception& error) {
  throw InputError("the model's record of its training is damaged: {}", error.what());
}

}  // namespace rowmill::train
