#include "train/retrieval/recommender_plan.h"

#include <algorithm>
#include <bit>
#include <functional>
#include <tuple>
#include <utility>

#include "base/text.h"
#include "checkpoint/catalogue_file.h"
#include "data/interactions/catalogue_builder.h"

namespace rowmill::train {
namespace {

// A row of a table replaces all the features that its user or item had.
void WarnOfLostFeatures(data::Side side, const std::vector<data::FeatureColumn>& known,
                        const std::vector<data::FeatureColumn>& given, RecommenderPlan& plan) {
  for (const data::FeatureColumn& column : known) {
    if (given.empty() || data::FindColumn(given, column.name) != nullptr) continue;
    plan.warnings.push_back(fmt::format(
        "--{0}s lacks the model's column '{1}', so the {0}s that it lists lose that feature",
        NameOf(side), Printable(column.name)));
  }
}

// Reads the input on top of the `earlier` catalogue, if there is one. Returns its fingerprint.
uint64_t ReadInteractions(const data::Catalogue* earlier, models::TwoTowers& model,
                          RecommenderPlan& plan) {
  const RecommenderOptions& options = plan.options;
  std::vector<data::InputFile> files = data::FindInputFiles(options.data);
  const std::vector<data::InputFile> valid = data::FindInputFiles(options.valid);
  const std::vector<data::InputFile> test = data::FindInputFiles(options.test);
  plan.LeaveOutOfData(valid, "valid", files);
  plan.LeaveOutOfData(test, "test", files);

  data::CatalogueBuilder builder(model.has_times);
  double first_position = 0;
  if (earlier != nullptr) {
    builder.StartFrom(*earlier);
    if (!earlier->histories.times.empty())
      first_position = std::ranges::max(earlier->histories.times) + 1;
  }
  data::EventReader reader(options.columns, options.reading, first_position);
  reader.Read(files, [&](const data::EventText& event) { builder.Add(event); });
  if (builder.added_events() == 0)
    throw InputError("{}: there are no events to train on", files.front().name());
  std::ranges::copy(reader.notes(), std::back_inserter(plan.description));

  uint64_t skipped = 0;
  for (const data::Side side : {data::Side::kUsers, data::Side::kItems}) {
    const bool of_users = side == data::Side::kUsers;
    const data::FeatureReader features{
        .side = side,
        .options = options.reading,
        .id_column = of_users ? reader.user_column() : reader.item_column(),
        .columns = of_users ? model.user_columns : model.item_columns,
        .notes = plan.description,
        .skipped_lines = skipped};
    const auto add = [&](table::Id id, std::span<const table::Key> keys) {
      builder.AddFeatures(side, id, keys);
    };
    std::vector<data::FeatureColumn> given;
    for (const data::InputFile& file :
         data::FindInputFiles(of_users ? options.users : options.items)) {
      std::ranges::move(features.Read(file, add), std::back_inserter(given));
    }
    if (earlier != nullptr) WarnOfLostFeatures(side, features.columns, given, plan);
  }
  plan.valid = reader.ReadLaterItems(valid);
  plan.test = reader.ReadLaterItems(test);
  plan.state.skipped = skipped + reader.skipped_lines();
  const uint64_t fingerprint = builder.fingerprint();
  plan.catalogue = std::move(builder).Finish();
  return fingerprint;
}

// Ids that are written in two ways are the usual cause.
[[noreturn]] void RefuseIds(const std::string& file, std::string_view what) {
  throw InputError("{}: none of its {} is in the training log. Check its columns and its ids", file,
                   what);
}

void RequireMatchingIds(const RecommenderPlan& plan) {
  const data::Catalogue& catalogue = plan.catalogue;
  const RecommenderOptions& options = plan.options;
  if (!options.valid.empty()) RequireKnownIds(plan.valid, catalogue, options.valid.front());
  if (!options.test.empty()) RequireKnownIds(plan.test, catalogue, options.test.front());
  bool has_user = false;
  bool has_item = false;
  for (uint32_t user = 0; user < catalogue.users.size(); ++user) {
    for (const uint32_t item : catalogue.histories.items[user]) {
      has_user |= !catalogue.users.features[user].empty();
      has_item |= !catalogue.items.features[item].empty();
    }
  }
  if (!has_user && !catalogue.users.features.values.empty() && !options.users.empty())
    RefuseIds(options.users.front(), "users");
  if (!has_item && !catalogue.items.features.values.empty() && !options.items.empty())
    RefuseIds(options.items.front(), "items");
}

// What suggests that a day's input is written in another way than the model's was.
std::vector<std::string> DifferencesOf(const data::Catalogue& day, const data::Catalogue& before) {
  std::vector<std::string> warnings;
  for (const auto& [side, own, earlier] :
       {std::tuple(data::Side::kUsers, &day.users, &before.users),
        {data::Side::kItems, &day.items, &before.items}}) {
    const data::Entities& known = *earlier;
    if (std::ranges::none_of(own->keys,
                             [&](table::Key key) { return known.Find(key).has_value(); })) {
      warnings.push_back(fmt::format(
          "the model knows none of the {}s in --data. Check that their ids are written as before",
          NameOf(side)));
    }
  }
  return warnings;
}

// Times in another unit would put the new events at the start of every history.
void RequireLaterTimes(const data::Histories& day, const data::Histories& before,
                       const std::string& file) {
  if (day.times.empty() || before.times.empty() ||
      std::ranges::max(day.times) >= std::ranges::min(before.times))
    return;
  throw InputError(
      "{}: all its times are before the earliest that the model has. Write them in the same unit. "
      "To add older events, train a new model",
      file);
}

// docs/recommending.md lists these.
void ChooseRecommenderDefaults(uint64_t examples, RunOptions& options) {
  const auto fill = [](auto& option, auto value) {
    if (!option) option = value;
  };
  fill(options.steps.batch,
       static_cast<int64_t>(std::clamp<uint64_t>(std::bit_floor(examples / 64), 16, 4096)));
  OptimizerOptions& optimizers = options.optimizers;
  if (optimizers.optimizer.empty()) optimizers.optimizer = "rowwise-adagrad";
  if (optimizers.optimizer.ends_with("adagrad")) fill(optimizers.lr, 0.05);
  if (optimizers.dense_optimizer.empty()) optimizers.dense_optimizer = "adam";
  if (optimizers.dense_optimizer == "adam") fill(optimizers.dense_lr, 0.03);
  fill(optimizers.epsilon, 1e-8);
  optimizers.vector_lr = optimizers.lr;
}

void PlanEpochs(uint64_t examples, RecommenderPlan& plan) {
  // Fewer users than this would judge an epoch by chance.
  constexpr size_t kFewestJudged = 100;
  plan.epochs = plan.options.steps.FixedEpochs();
  if (plan.epochs || !plan.options.valid.empty()) return;
  const auto seed = static_cast<uint64_t>(plan.options.steps.seed.value());
  if (plan.held_out.emplace(plan.catalogue, seed).items.users.size() >= kFewestJudged) return;
  plan.held_out.reset();
  plan.epochs = std::clamp<uint64_t>(2'000'000 / examples, 1, 20);
}

std::string DescribeCatalogue(const data::Catalogue& catalogue) {
  const data::Histories& histories = catalogue.histories;
  const auto fresh = static_cast<uint64_t>(std::ranges::count(histories.is_new, 1));
  return fmt::format(
      "{} events{} of {} users and {} items, {}", FormatCount(histories.events()),
      fresh == histories.events() ? "" : fmt::format(" ({} new)", FormatCount(fresh)),
      FormatCount(catalogue.users.size()), FormatCount(catalogue.items.size()),
      histories.times.empty() ? "in no order" : "in the order of their times");
}

}  // namespace

void RequireKnownIds(const data::LaterItems& later, const data::Catalogue& catalogue,
                     const std::string& file) {
  const auto is_item = [&](table::Key key) { return catalogue.items.Find(key).has_value(); };
  if (std::ranges::none_of(later.items.values, is_item)) RefuseIds(file, "items");
  const auto is_user = [&](table::Key key) { return catalogue.users.Find(key).has_value(); };
  if (std::ranges::none_of(later.users, is_user)) RefuseIds(file, "users");
}

void RecommenderOptions::DescribeFormat(OptionList& list) {
  std::ranges::find(list, "format", &Option::name)->choices = {"adjacency"};
  Reword(list, "format", "adjacency: each line has a user and their items. Default: detected");
}

OptionList RecommenderOptions::List() {
  OptionList list;
  Append(list, "Files",
         {Option::Files("data", &data, "A log with a user and an item on each line"),
          Option::Files("users", &users, "Tables of users: an id, and then features"),
          Option::Files("items", &items, "The same for items, which may be new"),
          {"out", &out, "DIR", "Where the model, its checkpoints and its report go"},
          Option::Files("valid", &valid, "Judge each epoch on these events, not on held-out ones"),
          Option::Files("test", &test, "Score the finished model on these events"),
          {"top", &top, "K", "The length of the lists that are scored. Default: 10", 1, 10000}});
  Append(list, "Files", reading.List());
  Append(list, "", Recorded());
  Append(list, "Checkpoints", CheckpointList());
  std::erase_if(list, [](const Option& o) { return o.name == "scratch" || o.name == "stream"; });
  DescribeFormat(list);
  Reword(list, "epochs", "Passes over the events. Default: auto, which stops by held-out ones");
  Reword(list, "optimizer", "For the tables. Default: rowwise-adagrad");
  Reword(list, "lr", "The tables' learning rate. Default for both kinds of adagrad: 0.05");
  Reword(list, "epsilon", "The tables' epsilon, or FTRL's beta. Default: 1e-8");
  Reword(list, "dense-optimizer", "For the attention, which needs --time. Default: adam");
  Reword(list, "dense-lr", "Its learning rate. Default for adam: 0.03");
  Reword(list, "warmup-steps", "Raise the rates from zero over N steps. Default: 0");
  return list;
}

OptionList RecommenderOptions::Recorded() {
  OptionList list;
  Append(list, "Columns", columns.List());
  Append(list, "Model", Structural());
  Append(list, "", LearningList(/*unused=*/{"shard", "precision", "vector-lr"}));
  return list;
}

void RecommenderOptions::Check() {
  Validate(List());
  if (data.empty()) throw InputError("--data is required: the log of users and items");
  CheckRun();
}

RecommenderPlan PlanRecommender(RecommenderOptions options, const checkpoint::ModelDirectory& out) {
  options.Check();
  RequireRoom(options, out);
  RecommenderPlan plan;
  plan.options = options;
  RecommenderOptions& own = plan.options;

  // The files are read as the model that the run goes on from has read its own.
  models::TwoTowers model;
  if (const std::optional<checkpoint::Manifest> earlier = FindEarlierModel(options, out)) {
    FillUnset(own.columns.List(), earlier->options);
    model = earlier->recommender.value();
    if (!model.has_times && !own.columns.time.empty())
      throw InputError("the model was trained without --time, and cannot gain it. Train a new one");
  }
  model.has_times = !own.columns.time.empty();
  const uint64_t fingerprint = ReadInteractions(nullptr, model, plan);

  plan.ResumeOrStartFrom(out, own, fingerprint);
  if (plan.resumed) {
    plan.catalogue = checkpoint::LoadCatalogue(plan.manifest.catalogue.value(), out);
  } else if (!options.init_from.empty()) {
    const checkpoint::ModelDirectory source(out.files(), options.init_from);
    const data::Catalogue before =
        checkpoint::LoadCatalogue(plan.manifest.catalogue.value(), source);
    plan.description.clear();
    plan.warnings = DifferencesOf(plan.catalogue, before);
    if (own.columns.time != "position")
      RequireLaterTimes(plan.catalogue.histories, before.histories, own.data.front());
    ReadInteractions(&before, model, plan);
  }
  RequireMatchingIds(plan);
  const uint64_t examples = models::ExamplesIn(plan.catalogue, plan.catalogue.histories,
                                               static_cast<uint64_t>(own.steps.seed.value_or(0)))
                                .size();
  if (plan.catalogue.items.size() < 2)
    throw InputError("{}: there is only one item, so there is nothing to choose", own.data.front());
  if (examples == 0) {
    throw InputError("{}: there is nothing to learn: {}", own.data.front(),
                     model.has_times
                         ? "with --time, that takes a user with two events, and a weight above 0"
                         : "all the weights are 0");
  }

  if (!plan.resumed) {
    plan.state.records = examples;
    plan.Outgrow(own, ToJson(options.Recorded()));
    own.model.Complete();
    model.options = own.model;
    const bool sizes_batch = !own.steps.batch;
    ChooseRecommenderDefaults(examples, own);
    plan.Begin(own, fingerprint, std::bind_front(&models::TwoTowers::TablesFor, &model));
    if (sizes_batch) plan.state.sized_options = {"batch"};
    plan.manifest.recommender = model;
  }
  plan.manifest.options = ToJson(own.Recorded());
  plan.description.push_back(DescribeCatalogue(plan.catalogue));
  PlanEpochs(examples, plan);
  return plan;
}

}  // namespace rowmill::train
