#include "data/schema/column_changes.h"

#include <algorithm>
#include <optional>
#include <vector>

namespace rowmill::data {
namespace {

// Where each column goes, if anywhere.
using Moves = std::vector<std::optional<size_t>>;

Column Moved(Column column, const Moves& moves) {
  for (std::optional<size_t>* other : {&column.values, &column.query, &column.shares}) {
    if (*other) *other = moves[**other];
  }
  for (size_t& part : column.parts) part = moves[part].value();
  return column;
}

// The new schema has `size` columns, of which the caller fills in any that nothing moves to.
Schema Rearranged(const Schema& schema, const Moves& moves, size_t size) {
  Schema result = schema;
  result.columns.assign(size, {});
  for (size_t i = 0; i < moves.size(); ++i) {
    if (const std::optional<size_t> to = moves[i])
      result.columns[*to] = Moved(schema.columns[i], moves);
  }
  for (Target& target : result.targets) target.column = moves[target.column].value();
  if (result.time) result.time = moves[*result.time];
  for (CountedSet& set : result.counted) {
    for (size_t& column : set.columns) column = moves[column].value();
  }
  return result;
}

// The next column that shares its table takes it over.
void HandOverTable(size_t owner, std::vector<Column>& columns) {
  std::optional<size_t> heir;
  for (size_t i = 0; i < columns.size(); ++i) {
    if (columns[i].shares != owner) continue;
    columns[i].shares = heir;
    heir = heir.value_or(i);
  }
}

}  // namespace

bool CanDrop(const Schema& schema, size_t column) {
  const Column& own = schema.columns[column];
  const bool is_input = own.has_ids() || own.has_number() || own.kind == ColumnKind::kTime;
  return is_input && !own.query && schema.time != column && own.name != schema.group &&
         own.name.find('[') == own.name.npos &&
         std::ranges::count(schema.columns, column, &Column::query) == 0;
}

Schema WithoutColumns(const Schema& schema, std::set<size_t> dropped,
                      const std::set<size_t>& unread) {
  Schema rest = schema;
  dropped.insert(unread.begin(), unread.end());
  const auto is_dropped = [&](size_t column) { return dropped.contains(column); };
  Moves moves(rest.columns.size());
  size_t size = 0;
  for (size_t i = 0; i < rest.columns.size(); ++i) {
    Column& column = rest.columns[i];
    if (std::ranges::any_of(column.parts, is_dropped)) dropped.insert(i);
    if (!is_dropped(i) || unread.contains(i)) moves[i] = size++;
    if (!is_dropped(i)) continue;
    if (!moves[i] && !column.is_derived() &&
        std::ranges::count(rest.dropped_columns, column.name) == 0)
      rest.dropped_columns.push_back(column.name);
    HandOverTable(i, rest.columns);
    if (const std::optional<size_t> values = column.values)
      rest.columns[*values].kind = ColumnKind::kIgnored;
    column = {.name = column.name};
  }
  std::erase_if(rest.counted, [&](const CountedSet& set) {
    return std::ranges::any_of(set.columns, is_dropped);
  });
  return Rearranged(rest, moves, size);
}

Schema WithColumnsOf(const Schema& schema, const Schema& more) {
  std::set<std::string> known;
  for (const Column& column : schema.columns) known.insert(LooseName(column.name));
  Moves own(schema.columns.size());
  Moves added(more.columns.size());
  size_t size = 0;
  for (const bool derived : {false, true}) {
    for (size_t i = 0; i < own.size(); ++i) {
      if (schema.columns[i].is_derived() == derived) own[i] = size++;
    }
    for (size_t i = 0; i < added.size(); ++i) {
      const Column& column = more.columns[i];
      if (column.is_derived() == derived && !known.contains(LooseName(column.name)))
        added[i] = size++;
    }
  }
  Schema result = Rearranged(schema, own, size);
  for (size_t i = 0; i < added.size(); ++i) {
    if (const std::optional<size_t> to = added[i])
      result.columns[*to] = Moved(more.columns[i], added);
  }
  if (size != own.size()) result.list_items += more.list_items;
  return result;
}

}  // namespace rowmill::data
