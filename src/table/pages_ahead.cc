#include "table/pages_ahead.h"

#include <algorithm>
#include <utility>
#include <vector>

namespace rowmill::table {

void PagesAhead::Look(std::span<Table* const> tables, ThreadPool& pool) {
  if (job_) job_.Wait();
  std::vector<std::span<char>> pages;
  for (Table* table : tables) {
    for (const std::span<char> room : table->MakeRoomAhead()) {
      for (size_t at = 0; at < room.size(); at += kHugePage)
        pages.push_back(room.subspan(at, std::min(kHugePage, room.size() - at)));
    }
  }
  job_ = pool.Start("touch pages", [&pool, pages = std::move(pages)] {
    pool.ForEach("touch page", pages.size(), [&](size_t i) { Populate(pages[i]); });
  });
}

}  // namespace rowmill::table
