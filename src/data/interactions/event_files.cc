#include "data/interactions/event_files.h"

#include <algorithm>
#include <utility>

#include "base/sorting.h"
#include "base/text.h"
#include "data/cells/values.h"
#include "data/source/adjacency_lines.h"

namespace rowmill::data {
namespace {

// The value of --time that takes the events in the order of the files.
constexpr std::string_view kByPosition = "position";

struct EventPlaces {
  size_t user = 0;
  size_t item = 0;
  std::optional<size_t> time;
  std::optional<size_t> weight;
};

EventPlaces ChooseEventPlaces(const TableReader& table, const EventColumns& columns) {
  EventPlaces places;
  if (!columns.time.empty() && (columns.time != kByPosition || table.Find(kByPosition)))
    places.time = table.Require(columns.time, "--time");
  if (!columns.weight.empty()) places.weight = table.Require(columns.weight, "--weight");
  auto user = columns.user.empty() ? FindUserColumn(table) : table.Require(columns.user, "--user");
  auto item = columns.item.empty() ? FindItemColumn(table) : table.Require(columns.item, "--item");

  // Otherwise they are the first columns with no other use, unless a header suggests a choice.
  std::vector<size_t> unused;
  for (size_t i = IsUnnamedIndex(table, 0) ? 1 : 0; i < table.columns().size(); ++i) {
    if (i != user && i != item && i != places.time && i != places.weight) unused.push_back(i);
  }
  const size_t wanted = (user ? 0 : 1) + (item ? 0 : 1);
  const bool is_guess = table.has_header() && wanted != 0 && unused.size() > wanted;
  if (is_guess || unused.size() < wanted || (user && user == item)) {
    throw InputError("{}: name the users' column in --user, and the items' in --item. {}: {}{}",
                     table.name(), table.columns().size() == 1 ? "Its one column is" : "It has",
                     Printable(Join(table.columns(), ", "), 300),
                     table.has_header()
                         ? ""
                         : ". For a user and their items on each line, give --format adjacency");
  }
  places.user = user ? *user : unused[0];
  places.item = item ? *item : unused[wanted - 1];
  return places;
}

float WeightIn(const TableReader& table, size_t column, std::string_view cell) {
  if (table.IsMissingNumber(cell)) return 1;
  const double weight = table.ParseIn(column, cell).value_or(-1);
  if (!(weight >= 0 && weight <= 1e30))
    throw BadValue("the weight '{}' is not a number from 0 to 1e30", Printable(cell));
  return static_cast<float>(weight);
}

}  // namespace

OptionList EventColumns::List() {
  return {
      {"user", &user, "COL",
       "By name or position from 1. Default: the likes of user_id, or column 1"},
      {"item", &item, "COL", "Default: the likes of item_id or movie_id, or column 2"},
      {"time", &time, "COL",
       "Order counts, and the model predicts the next item. 'position' is the order of the files"},
      {"weight", &weight, "COL", "How much each event counts. Default: all alike"}};
}

std::optional<size_t> FindUserColumn(const TableReader& table) {
  return table.FindAny({"user", "userid", "uid", "customer", "customerid", "visitorid",
                        "reviewerid", "session", "sessionid"});
}

std::optional<size_t> FindItemColumn(const TableReader& table) {
  return table.FindAny({"item", "itemid", "iid", "movie", "movieid", "product", "productid", "sku",
                        "asin", "videoid", "bookid", "songid", "trackid", "artistid", "articleid"});
}

table::Id RequireId(const TableReader& table, std::string_view cell, std::string_view what) {
  if (cell.empty()) throw BadValue("the {} is empty", what);
  if (table.missing_ids().Has(cell))
    throw BadValue("the {} is '{}', which stands for a missing value. See --missing", what, cell);
  return IdOfCell(cell);
}

void EventReader::Read(const std::vector<InputFile>& files, Visit visit) {
  for (const InputFile& file : files) ReadFile(file, columns_, visit);
}

LaterItems EventReader::ReadLaterItems(const std::vector<InputFile>& files) {
  std::vector<std::pair<table::Key, table::Key>> pairs;
  for (const InputFile& file : files) {
    ReadFile(file, {.user = columns_.user, .item = columns_.item},
             [&](const EventText& event) { pairs.emplace_back(event.user.key, event.item.key); });
  }
  if (pairs.empty() && !files.empty()) throw InputError("{}: there are no events", files[0].name());
  SortDistinct(pairs);
  LaterItems later;
  for (size_t i = 0; i < pairs.size(); ++i) {
    later.items.values.push_back(pairs[i].second);
    if (i + 1 < pairs.size() && pairs[i + 1].first == pairs[i].first) continue;
    later.users.push_back(pairs[i].first);
    later.items.EndList();
  }
  return later;
}

void EventReader::ReadFile(const InputFile& input, const EventColumns& columns, Visit visit) {
  RequireRereadable(input);
  SourceFile file(input, options_.encoding);
  IsAdjacencyList(file, options_) ? ReadAdjacency(file, columns, visit)
                                  : ReadTable(file, columns, visit);
}

void EventReader::ReadTable(SourceFile& file, const EventColumns& columns, Visit visit) {
  // A file that is only scored on is laid out as those that are learnt, if it has their columns.
  TableReader table(file, options_,
                    {.names = {columns_.user, columns_.item, columns_.time, columns_.weight,
                               user_column_, item_column_}},
                    header_);
  if (table.columns().empty()) return;
  EventColumns wanted = columns;
  if (wanted.user.empty() && table.Find(user_column_)) wanted.user = user_column_;
  if (wanted.item.empty() && table.Find(item_column_)) wanted.item = item_column_;
  const EventPlaces places = ChooseEventPlaces(table, wanted);
  if (table.has_header()) header_ = table.columns();
  user_column_ = table.columns()[places.user];
  item_column_ = table.columns()[places.item];
  std::ranges::copy(table.notes(), std::back_inserter(notes_));
  notes_.push_back(table.DescribeRoles({{"users in ", places.user},
                                        {", items in ", places.item},
                                        {", times in ", places.time},
                                        {", weights in ", places.weight}}));

  const auto read = [&](TableReader::Cells cells) {
    EventText event{.user = RequireId(table, cells[places.user], "user"),
                    .item = RequireId(table, cells[places.item], "item"),
                    .time = position_++};
    if (places.time) event.time = table.TimeIn(*places.time, cells[*places.time]);
    if (places.weight) event.weight = WeightIn(table, *places.weight, cells[*places.weight]);
    visit(event);
  };
  SuggestingAdjacency(table, "a user and their items",
                      [&] { table.ForEachRow(read, [&] { ++skipped_lines_; }); });
}

void EventReader::ReadAdjacency(SourceFile& file, const EventColumns& columns, Visit visit) {
  if (!columns.weight.empty() || !(columns.time.empty() || columns.time == kByPosition)) {
    throw InputError(
        "{}: a line with a user and their items has no times or weights. If the items are oldest "
        "first, give --time position",
        file.name());
  }
  TableReader table(file, options_, {.is_ragged = true});
  notes_.push_back(table.name() + ": a user and their items on each line");
  const auto read = [&](TableReader::Cells cells) {
    const table::Id user = RequireId(table, cells[0], "user");
    ForEachNeighbour(cells, [&](std::string_view item) {
      visit({.user = user, .item = IdOfCell(item), .time = position_++});
    });
  };
  table.ForEachRow(read, [&] { ++skipped_lines_; });
}

}  // namespace rowmill::data
