#include "serve/recommend_api.h"

#include <nlohmann/json.hpp>

#include <algorithm>

#include "serve/json_bodies.h"

namespace rowmill::serve {
namespace {

class ListRequest {
 public:
  ListRequest(const eval::StoredRecommender& model, std::string text)
      : model_(model), body_(std::move(text)) {
    body_.ForEachMember([&](std::string_view name, json::value& value) { Read(name, value); });
    if (!has_askers_) throw InputError("users: the field is missing. {}", kForm);
    RequireShortLists(askers.size(), options.top);
  }

  std::vector<eval::Asker> askers;
  eval::ListOptions options;
  bool is_exact = false;

 private:
  static constexpr std::string_view kForm = R"(Send {"users": [...]} or {"histories": [[...]]})";

  void Read(std::string_view name, json::value& value) {
    if (name == "users") {
      ForEachAsker(value, [&](json::value& id, eval::Asker& asker) {
        const eval::Asker named = model_.AskerFor(body_.Scalar(id));
        asker.user = named.user;
        asker.unknown_users = named.unknown_users;
      });
    } else if (name == "histories") {
      ForEachAsker(value,
                   [&](json::value& items, eval::Asker& asker) { ReadHistory(items, asker); });
    } else if (name == "features") {
      ForEachAsker(value, [&](json::value& row, eval::Asker& asker) { ReadFeatures(row, asker); });
    } else if (name == "top") {
      options.top = body_.ListLength(value);
    } else if (name == "repeats" || name == "exact") {
      if (body_.TypeOf(value) != Type::boolean) body_.Refuse("it must be true or false");
      (name == "exact" ? is_exact : options.repeats) = body_.Scalar(value) == "true";
    } else {
      body_.Refuse(fmt::format("there is no such field. {}", kForm));
    }
  }

  // The arrays of a request are parallel.
  void ForEachAsker(json::value& array, FunctionRef<void(json::value&, eval::Asker&)> visit) {
    const size_t before = askers.size();
    size_t count = 0;
    body_.ForEachElement(array, [&](json::value& element) {
      askers.resize(std::max(askers.size(), count + 1));
      visit(element, askers[count++]);
    });
    if (std::exchange(has_askers_, true) && count != before)
      body_.Refuse(fmt::format("there are {}, but the array before has {}", count, before));
  }

  void ReadHistory(json::value& items, eval::Asker& asker) {
    body_.ForEachInner(items, [&](json::value& item) {
      if (++history_items_ > kMaxListedItems)
        body_.Refuse(fmt::format("the limit is {} items in all", FormatCount(kMaxListedItems)));
      model_.AddToHistory(body_.Scalar(item), asker);
    });
  }

  void ReadFeatures(json::value& row, eval::Asker& asker) {
    body_.ForEachField(row, [&](std::string_view column, json::value& value) {
      const auto add = [&](json::value& one) {
        model_.AddFeature(column, body_.Scalar(one), asker);
      };
      body_.TypeOf(value) == Type::array ? body_.ForEachInner(value, add) : add(value);
    });
  }

  const eval::StoredRecommender& model_;
  Request body_;
  bool has_askers_ = false;
  size_t history_items_ = 0;
};

}  // namespace

std::string AnswerRecommend(const ServedRecommender& model, std::string request) {
  const ListRequest asked(model.stored(), std::move(request));
  const eval::StoredRecommender& stored = model.stored();
  std::string items;
  std::string scores;
  for (const eval::TopList& list : model.Recommend(asked.askers, asked.options, asked.is_exact)) {
    std::vector<std::string> ids;
    std::vector<float> values;
    for (const auto [item, score] : list) {
      const std::string id = stored.catalogue().items.TextOf(item);
      ids.push_back(stored.has_numbered_items() ? id : Dump(id));
      values.push_back(score);
    }
    items += fmt::format("{}[{}]", items.empty() ? "" : ",", Join(ids, ","));
    if (!scores.empty()) scores += ',';
    AppendArray(values, scores);
  }
  uint64_t unknown_users = 0;
  uint64_t unknown_items = 0;
  for (const eval::Asker& asker : asked.askers) {
    unknown_users += asker.unknown_users;
    unknown_items += asker.unknown_items;
  }
  std::string out =
      fmt::format(R"({{"items":[{}],"scores":[{}],"unknown_users":{},"unknown_items":{})", items,
                  scores, unknown_users, unknown_items);
  AppendCheckpoint(stored.manifest().snapshot, out);
  return out;
}

}  // namespace rowmill::serve
