#include "table/pages_ahead.h"

#include <utility>
#include <vector>

namespace rowmill::table {

void PagesAhead::Look(std::span<Table* const> tables, ThreadPool& pool) {
  if (job_) job_.Wait();
  std::vector<std::span<char>> areas;
  for (Table* table : tables) {
    for (const std::span<char> room : table->MakeRoomAhead()) areas.push_back(room);
  }
  job_ = pool.Start("touch pages", [&pool, areas = std::move(areas)] { Populate(areas, pool); });
}

}  // namespace rowmill::table
