#include "cluster/tables/table_service.h"

#include <algorithm>
#include <optional>

#include "base/wire/wire.h"
#include "cluster/tables/table_messages.h"

namespace rowmill::cluster {
namespace {

std::vector<store::TableStore::Naming> GetNamings(Reader& in, uint64_t job) {
  auto namings = Decode<std::vector<store::TableStore::Naming>>(in);
  for (store::TableStore::Naming& naming : namings) naming.table = ScopedName(job, naming.table);
  return namings;
}

// A file's name must not lead out of the folder.
std::optional<checkpoint::SavedTables> GetSavedTables(Reader& in) {
  auto saved = Decode<std::optional<checkpoint::SavedTables>>(in);
  if (!saved) return saved;
  for (const checkpoint::ShardInfo& shard : saved->snapshot.shards) {
    if (shard.rows.size() != saved->specs.size() || checkpoint::GenerationOf(shard.file) == 0)
      throw BadMessage("the shards do not match the saved tables");
  }
  return saved;
}

void WriteTable(const std::string& table, Reader& in, store::LocalTableStore& store) {
  store::TableStore::Edit edit{.initializer = Decode<std::optional<table::Initializer>>(in),
                               .optimizer = GetOptimizer(in),
                               .step = Decode<std::optional<uint64_t>>(in)};
  if (const bool has_rows = in.Get<bool>(); !has_rows) return store.Write(table, edit);
  edit.drops_other_rows = in.Get<bool>();
  table::KeyList list{.keys = Decode<Buffer<table::Key>>(in)};
  std::string names;
  MatrixBuffer weights;
  MatrixBuffer state;
  GetNamesAndCounts(in, list, names);
  GetRows(in, weights);
  GetRows(in, state);
  edit.list = &list;
  edit.weights = weights.view();
  edit.state = state.view();
  store.Write(table, edit);
}

Message ReadTable(const std::string& table, bool state, store::LocalTableStore& store) {
  const store::TableStore::Contents contents = store.Read(table, state);
  Writer out;
  Encode(contents.ids.list().keys, out);
  out.PutString(contents.ids.PackNames());
  const ConstMatrix rows = (state ? contents.state : contents.weights).view();
  std::copy_n(rows.data, rows.rows * rows.cols, out.Extend<float>(rows.rows * rows.cols).data());
  return out.Finish();
}

}  // namespace

Message ExecuteTableOp(Reader& request, uint64_t job, store::LocalTableStore& store,
                       StepService& steps) {
  const auto get_table = [&] { return ScopedName(job, request.GetString()); };
  const auto get_tables = [&] {
    auto tables = Decode<std::vector<std::string>>(request);
    for (std::string& table : tables) table = ScopedName(job, table);
    return tables;
  };
  switch (request.Get<TableOp>()) {
    case TableOp::kOpen: {
      auto spec = Decode<table::TableSpec>(request);
      spec.name = ScopedName(job, spec.name);
      store.Open(spec, /*leads=*/request.Get<bool>());
      return {};
    }
    case TableOp::kLoad: {
      const std::vector<store::TableStore::Naming> tables = GetNamings(request, job);
      const checkpoint::TableIndex index{
          .saved = GetSavedTables(request).value_or(checkpoint::SavedTables()),
          .steps = Decode<std::vector<uint64_t>>(request)};
      if (index.steps.size() != index.saved.specs.size())
        throw BadMessage("the steps do not match the saved tables");
      store.Load(tables, index);
      return {};
    }
    case TableOp::kReset: {
      if (job != kBuiltInTraining)
        throw InputError("other jobs may have tables here, so they cannot all be replaced");
      const auto specs = Decode<std::vector<table::TableSpec>>(request);
      const std::optional<checkpoint::SavedTables> from = GetSavedTables(request);
      if (from && !std::ranges::equal(specs, from->specs, {}, &table::TableSpec::width,
                                      &table::TableSpec::width))
        throw BadMessage("the saved tables do not match the new ones");
      store.Reset(specs, from);
      steps.StartAt(from ? from->snapshot.step : 0);
      return {};
    }
    case TableOp::kRewind: {
      if (job != kBuiltInTraining)
        throw InputError("the model's tables here are not this job's to replace");
      const auto tables = Decode<std::vector<size_t>>(request);
      if (std::ranges::adjacent_find(tables, std::greater_equal()) != tables.end())
        throw BadMessage("the tables are not in order");
      store.Rewind(tables, GetSavedTables(request));
      return {};
    }
    case TableOp::kDrop:
      store.Drop(get_table());
      return {};
    case TableOp::kDescribe:
      return ToMessage(store.Describe(get_table()));
    case TableOp::kAges:
      return ToMessage(store.Ages(get_tables()));
    case TableOp::kEvict: {
      const auto cutoff = request.Get<table::Age>();
      store.Evict(get_tables(), cutoff);
      return {};
    }
    case TableOp::kWrite:
      steps.ForgetDenseRows();
      WriteTable(get_table(), request, store);
      return {};
    case TableOp::kRead: {
      const bool state = request.Get<bool>();
      return ReadTable(get_table(), state, store);
    }
    case TableOp::kSave: {
      const std::vector<store::TableStore::Naming> tables = GetNamings(request, job);
      const auto save = Decode<checkpoint::SaveRequest>(request);
      if (checkpoint::GenerationOf(save.file) == 0)
        throw BadMessage("that is not the name of a shard");
      return ToMessage(store.SaveShard(tables, save));
    }
    case TableOp::kAwaitSave:
      store.AwaitSave();
      return {};
  }
  throw BadMessage("no such operation");
}

}  // namespace rowmill::cluster
