#include "cluster/tables/table_service.h"

#include <algorithm>
#include <optional>

#include "cluster/rpc/protocol.h"
#include "cluster/tables/table_messages.h"

namespace rowmill::cluster {
namespace {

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

}  // namespace

Message TableService::Execute(Reader& request) {
  Writer reply;
  switch (request.Get<TableOp>()) {
    case TableOp::kOpen: {
      const bool leads = request.Get<bool>();
      for (table::TableSpec& spec : Decode<std::vector<table::TableSpec>>(request)) {
        spec.name = ScopedName(job_, spec.name);
        store_.Open(spec, leads);
      }
      break;
    }
    case TableOp::kLoad:
      Load(request);
      break;
    case TableOp::kReset:
      Reset(request);
      break;
    case TableOp::kRewind:
      Rewind(request);
      break;
    case TableOp::kDrop:
      store_.Drop(GetTable(request));
      break;
    case TableOp::kDescribe: {
      const auto [spec, rows, step] = store_.Describe(GetTable(request));
      Encode(std::vector{spec}, reply.Put(rows).Put(step));
      break;
    }
    case TableOp::kAges:
      Encode(store_.Ages(GetTables(request)), reply);
      break;
    case TableOp::kEvict: {
      const auto cutoff = request.Get<table::Age>();
      store_.Evict(GetTables(request), cutoff);
      break;
    }
    case TableOp::kWrite:
      steps_.ForgetDenseRows();
      Write(request);
      break;
    case TableOp::kRead:
      Read(request, reply);
      break;
    case TableOp::kSave: {
      const std::vector<store::TableStore::Naming> tables = GetNamings(request);
      const auto save = Decode<checkpoint::SaveRequest>(request);
      if (checkpoint::GenerationOf(save.file) == 0)
        throw BadMessage("that is not the name of a shard");
      Encode(store_.SaveShard(tables, save), reply);
      break;
    }
    case TableOp::kAwaitSave:
      store_.AwaitSave();
      break;
    default:
      throw BadMessage("no such operation");
  }
  return reply.Finish();
}

void TableService::DropPrivateTables() {
  for (const std::string& name : store_.Names()) {
    if (name.starts_with(ScopedName(job_, "#"))) store_.Drop(name);
  }
}

std::string TableService::GetTable(Reader& in) const { return ScopedName(job_, in.GetString()); }

std::vector<std::string> TableService::GetTables(Reader& in) const {
  auto tables = Decode<std::vector<std::string>>(in);
  for (std::string& table : tables) table = ScopedName(job_, table);
  return tables;
}

std::vector<store::TableStore::Naming> TableService::GetNamings(Reader& in) const {
  auto namings = Decode<std::vector<store::TableStore::Naming>>(in);
  for (store::TableStore::Naming& naming : namings) naming.table = ScopedName(job_, naming.table);
  return namings;
}

void TableService::Load(Reader& in) {
  const std::vector<store::TableStore::Naming> tables = GetNamings(in);
  const checkpoint::TableIndex index{
      .saved = GetSavedTables(in).value_or(checkpoint::SavedTables()),
      .steps = Decode<std::vector<uint64_t>>(in)};
  if (index.steps.size() != index.saved.specs.size())
    throw BadMessage("the steps do not match the saved tables");
  store_.Load(tables, index);
}

void TableService::Reset(Reader& in) {
  if (job_ != 0)
    throw InputError("other jobs may have tables here, so they cannot all be replaced");
  const auto specs = Decode<std::vector<table::TableSpec>>(in);
  const std::optional<checkpoint::SavedTables> from = GetSavedTables(in);
  if (from && !std::ranges::equal(specs, from->specs, {}, &table::TableSpec::width,
                                  &table::TableSpec::width))
    throw BadMessage("the saved tables do not match the new ones");
  store_.Reset(specs, from);
  steps_.StartAt(from ? from->snapshot.step : 0);
}

void TableService::Rewind(Reader& in) {
  if (job_ != 0) throw InputError("the model's tables here are not this job's to replace");
  const auto tables = Decode<std::vector<size_t>>(in);
  if (std::ranges::adjacent_find(tables, std::greater_equal()) != tables.end())
    throw BadMessage("the tables are not in order");
  store_.Rewind(tables, GetSavedTables(in));
}

void TableService::Write(Reader& in) {
  const std::string table = GetTable(in);
  store::TableStore::Edit edit{.initializer = Decode<std::optional<table::Initializer>>(in),
                               .optimizer = GetOptimizer(in),
                               .step = Decode<std::optional<uint64_t>>(in)};
  if (!in.Get<bool>()) return store_.Write(table, edit);
  edit.drops_other_rows = in.Get<bool>();
  table::KeyList list;
  std::string names;
  MatrixBuffer weights;
  MatrixBuffer state;
  GetKeys(in, list.keys);
  GetDetails(in, list, names);
  GetRows(in, weights);
  GetRows(in, state);
  edit.list = &list;
  edit.weights = weights.view();
  edit.state = state.view();
  store_.Write(table, edit);
}

void TableService::Read(Reader& in, Writer& out) {
  const std::string table = GetTable(in);
  const bool state = in.Get<bool>();
  const store::TableStore::Contents contents = store_.Read(table, state);
  const Buffer<table::Key>& keys = contents.ids.list().keys;
  std::ranges::copy(keys, out.Put<uint64_t>(keys.size()).Extend<table::Key>(keys.size()).begin());
  out.PutString(contents.ids.PackNames());
  const ConstMatrix rows = (state ? contents.state : contents.weights).view();
  std::copy_n(rows.data, rows.rows * rows.cols, out.Extend<float>(rows.rows * rows.cols).data());
}

}  // namespace rowmill::cluster
