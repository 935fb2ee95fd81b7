#include "store/model_tables.h"

#include <nlohmann/json.hpp>

#include <algorithm>
#include <numeric>
#include <utility>

#include "base/bytes.h"
#include "base/hash.h"
#include "base/text.h"
#include "kernels/elementwise.h"
#include "store/from_chief.h"
#include "store/worker.h"

namespace rowmill::store {

void ModelTables::Adopt(std::vector<table::TableSpec> specs, const TableStatus& status) {
  specs_ = std::move(specs);
  names_.resize(specs_.size());
  for (size_t i = 0; i < specs_.size(); ++i) names_[i] = NameOfTableAt(i);
  sparse_names_ = std::span(names_).first(
      static_cast<size_t>(std::ranges::count(specs_, false, &table::TableSpec::is_dense)));
  status_ = status;
  generations_.resize(specs_.size());
  for (uint64_t& generation : generations_) ++generation;
}

void ModelTables::Open(std::vector<table::TableSpec> specs,
                       const std::optional<checkpoint::SavedTables>& from, uint32_t lanes) {
  Adopt(specs, {});
  has_lanes_ = worker_.rank() < lanes;
  const bool is_first = !std::exchange(has_opened_, true);
  if (is_first && worker_.joins_late()) return;

  RequireSamePlan(from, lanes);
  // In async mode every worker's push is a step of its own. Adam's steps do not shrink with the
  // gradient, so the dense weights, which are in all of them, would move that many times as far.
  for (table::TableSpec& spec : specs) {
    if (worker_.is_async() && spec.is_dense() && spec.optimizer.normalises())
      spec.optimizer.rate /= std::min(worker_.size(), lanes);
  }
  const std::optional<checkpoint::Snapshot> held = std::exchange(held_, std::nullopt);
  const bool is_held = held && from && held->ToJson() == from->snapshot.ToJson();
  if (worker_.is_chief() && !is_held) {
    if (Handover* handover = worker_.handover()) handover->Post("");
    store_.Reset(specs, from);
  }
  // After a later Open, the tables are not as the last checkpoint has them.
  worker_.AwaitOthers(/*can_catch_up=*/is_first);
}

void ModelTables::Rewind(const std::vector<size_t>& tables,
                         const std::optional<checkpoint::SavedTables>& from) {
  for (const size_t table : tables) ++generations_[table];
  if (worker_.is_chief()) store_.Rewind(tables, from);
  worker_.AwaitOthers(/*can_catch_up=*/false);
}

void ModelTables::RequireSamePlan(const std::optional<checkpoint::SavedTables>& from,
                                  uint32_t lanes) {
  if (worker_.size() == 1) return;
  Json plan = {table::ToJson(specs_), lanes};
  if (from) plan.insert(plan.end(), {table::ToJson(from->specs), from->snapshot.ToJson()});
  const std::vector<std::string> plans = worker_.AllGather(ToHex(HashText(Dump(plan))));
  for (uint32_t other = 1; other < plans.size(); ++other) {
    if (plans[other] == plans[0]) continue;
    throw PlansDiffer(
        "worker {} would start from another model than worker 0. All tasks need the same files, "
        "and the same --resume and --init-from",
        other);
  }
}

StepReport ModelTables::Exchange(const Push* push, const Pull* pull) {
  fetches_.clear();
  if (pull != nullptr) ListFetches(*pull, table::Absent::kInitial);
  TableStore::Step step;
  if (push != nullptr) {
    ListUpdates(*push);
    if (!push->was_pulled) last_pull_.assign(updates_.size(), {});
    step = {.updates = updates_,
            .number = push->step,
            .report = push->report,
            .forgets_counts = push->forgets_counts};
  }
  const TableStore::Reply reply =
      store_.Exchange(push != nullptr ? &step : nullptr, fetches_, &last_pull_);
  status_ = reply.status;
  if (push == nullptr) return {};
  unflushed_ += push->report.stats;
  if (on_push) on_push(*push);
  return reply.report;
}

void ModelTables::Read(std::span<const table::KeyList> keys, std::vector<MatrixBuffer>& weights,
                       bool dense) {
  fetches_.clear();
  ListFetches({.keys = keys, .dense = dense, .weights = &weights}, table::Absent::kZero);
  store_.Pull(fetches_);
}

// An idle worker's zeros would be no harm to a sum, but would change the shape of the lane tree. In
// async mode they would be a step of their own.
void ModelTables::ListUpdates(const Push& push) {
  updates_.clear();
  if (!has_lanes_ || (worker_.is_async() && push.report.stats.examples == 0)) return;
  for (size_t i = 0; i < (push.dense ? specs_.size() : sparse_names_.size()); ++i) {
    updates_.push_back(
        {.table = names_[i], .list = KeysOf(i, push.keys), .gradients = push.gradients[i].view()});
  }
}

void ModelTables::ListFetches(const Pull& pull, table::Absent absent) {
  pull.weights->resize(specs_.size());
  for (size_t i = 0; i < specs_.size(); ++i) {
    if (specs_[i].is_dense() ? !pull.dense : pull.keys.empty()) continue;
    const table::KeyList* list = KeysOf(i, pull.keys);
    MatrixBuffer& weights = (*pull.weights)[i];
    weights.Resize(list != nullptr ? list->keys.size() : specs_[i].dense_rows, specs_[i].width);
    fetches_.push_back({.table = names_[i], .list = list, .absent = absent, .out = weights.view()});
  }
}

void ModelTables::StepDense(size_t table, size_t first_row, ConstMatrix gradient, uint64_t step,
                            Matrix weights) {
  table::DenseTable& dense = own_->FindDense(names_[table], weights);
  dense.Push(first_row, gradient, step);
  kernels::Copy(dense.weights().Rows(first_row, gradient.rows),
                weights.Rows(first_row, gradient.rows));
}

void ModelTables::Use(size_t sparse_table, FunctionRef<void(table::Table&)> use) {
  own_->Use(names_[sparse_table], use);
}

bool ModelTables::can_spill() const { return own_->can_spill(); }

MatrixBuffer ModelTables::ReadDense(size_t table) {
  const table::TableSpec& spec = specs_[table];
  MatrixBuffer rows;
  rows.Resize(spec.dense_rows, spec.width + spec.state_width());
  for (const bool state : {false, true}) {
    const TableStore::Contents contents = store_.Read(names_[table], state);
    const ConstMatrix part = (state ? contents.state : contents.weights).view();
    for (size_t i = 0; i < part.rows; ++i) {
      const table::Key number = contents.ids[i].key;
      ROWMILL_CHECK(number < spec.dense_rows);
      std::copy_n(part[i], part.cols, rows.view()[number] + (state ? spec.width : 0));
    }
  }
  return rows;
}

void ModelTables::WriteDense(size_t table, ConstMatrix rows) {
  const size_t width = specs_[table].width;
  table::KeyList numbers;
  numbers.keys.resize(rows.rows);
  std::iota(numbers.keys.begin(), numbers.keys.end(), 0);
  const auto without_gaps = [](ConstMatrix part) {
    MatrixBuffer copy;
    copy.Resize(part.rows, part.cols);
    kernels::Copy(part, copy.view());
    return copy;
  };
  const MatrixBuffer weights = without_gaps(rows.Cols(0, width));
  const MatrixBuffer state = without_gaps(rows.Cols(width, rows.cols - width));
  store_.Write(names_[table], {.list = &numbers, .weights = weights.view(), .state = state.view()});
}

void ModelTables::Prefetch(std::span<const table::KeyList> keys) {
  fetches_.clear();
  for (size_t i = 0; i < keys.size(); ++i)
    fetches_.push_back({.table = names_[i], .list = &keys[i]});
  store_.Prefetch(fetches_);
}

StepStats ModelTables::Flush() {
  if (!worker_.is_async()) return {};
  std::string mine;
  AppendValue(std::exchange(unflushed_, {}), mine);
  const std::vector<std::string> parts = worker_.AllGather(std::move(mine));
  StepStats others;
  for (uint32_t rank = 0; rank < parts.size(); ++rank) {
    if (rank != worker_.rank()) others += ByteReader(parts[rank]).Value<StepStats>();
  }
  return others;
}

void ModelTables::Evict(const table::Eviction& eviction) {
  const auto sweep = [&](std::span<const std::string> tables, uint64_t rows) {
    if (tables.empty() || !worker_.is_chief()) return;
    // In async mode the status may be behind, so only the ages can tell.
    store_.Evict(tables, eviction.Cutoff(worker_.is_async() ? UINT64_MAX : rows,
                                         [&] { return store_.Ages(tables); }));
  };
  const auto counts = static_cast<size_t>(std::ranges::count(
      specs_, kernels::Rule::kCount, [](const auto& spec) { return spec.optimizer.rule; }));
  sweep(sparse_names_.first(sparse_names_.size() - counts), status_.evictable_rows);
  sweep(sparse_names_.last(counts), status_.evictable_counts);
  worker_.AwaitOthers(/*can_catch_up=*/false);
}

checkpoint::Snapshot ModelTables::Save(const checkpoint::Snapshot& last, uint64_t step,
                                       checkpoint::SaveRequest request, uint64_t generation) {
  std::vector<TableStore::Naming> tables;
  tables.reserve(specs_.size());
  for (size_t i = 0; i < specs_.size(); ++i)
    tables.push_back({.table = names_[i], .saved_as = specs_[i].name});
  request.syncs_in_background = true;
  return FromChief(worker_, [&] {
    const std::vector<checkpoint::ShardInfo> shards = store_.Save(tables, request, generation);
    status_.unsynced_saves = 1;
    return last.FollowedBy(step, shards);
  });
}

}  // namespace rowmill::store
