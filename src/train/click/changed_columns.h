// Fits the model of --init-from to an input that has gained columns, lost some, or grown.
// docs/daily.md has the rules.
#pragma once

#include <cstdint>
#include <optional>

#include "base/thread_pool.h"
#include "data/source/data_options.h"
#include "train/click/click_plan.h"

namespace rowmill::train {

// Takes the flags that may name a new column out of the options, since the model's own must be
// adopted first.
data::ColumnOptions TakeColumnKinds(data::ColumnOptions& options);

// Changes the plan's schema and architecture, which are the model's so far, and plans the reshaping
// of its weights if that is needed. `given` is from TakeColumnKinds. With `has_grown`, the counted
// sets are chosen again too.
void FollowColumns(ClickPlan& plan, const data::ColumnOptions& given, bool has_grown,
                   ThreadPool& pool);

}  // namespace rowmill::train
