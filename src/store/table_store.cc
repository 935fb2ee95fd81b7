#include "store/table_store.h"

#include <algorithm>

#include "base/error.h"
#include "base/text.h"
#include "kernels/elementwise.h"

namespace rowmill {
namespace {

void RequireRows(const std::string& table, const char* what, const KeyList* list,
                 ConstMatrix values) {
  if (values.cols == 0) return;
  ROWMILL_CHECK(values.stride == values.cols);
  const size_t ids = list == nullptr ? 0 : list->keys.size();
  if (values.rows != ids)
    throw InputError("table '{}': {} {}s for {} ids", Printable(table), values.rows, what, ids);
  if (!kernels::AllFinite({values.data, values.rows * values.cols}))
    throw InputError("table '{}': a {} is not finite. Nothing was changed", Printable(table), what);
}

}  // namespace

void Validate(const TableStore::Update& update) {
  RequireRows(update.table, "gradient", update.list, update.gradients);
}

void Validate(const std::string& table, const TableStore::Edit& edit) {
  RequireRows(table, "row", edit.list, edit.weights);
  RequireRows(table, "row's state", edit.list, edit.state);
}

void SaveTables(TableStore& store, std::span<const TableStore::Naming> tables, FileSystem& files,
                const std::string& folder, std::string_view attachment) {
  TableDirectory directory(files, folder);
  std::vector<TableSpec> specs;
  std::vector<uint64_t> steps;
  Snapshot snapshot;
  for (const auto& [table, saved_as] : tables) {
    const TableStore::Description description = store.Describe(table);
    specs.emplace_back(description.spec).name = saved_as;
    snapshot.step = std::max(snapshot.step, steps.emplace_back(description.step));
  }
  snapshot.shards = store.Save(tables, folder, directory.NewGeneration());
  directory.Commit(specs, snapshot, steps, attachment);
}

}  // namespace rowmill
