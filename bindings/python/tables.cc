// Stores of tables, and their saves.

#include <pthread.h>
#include <unistd.h>

#include <tuple>

#include "base/error.h"
#include "base/log.h"
#include "base/options.h"
#include "bindings.h"
#include "store/local_table_store.h"

namespace rowmill::python {
namespace {

using Namings = std::vector<store::TableStore::Naming>;

// Never destroyed: a thread may still be using it when the process exits.
store::LocalTableStore& TheLocalStore() {
  static auto* store = new store::LocalTableStore(io::SystemFiles());
  return *store;
}

void BindSpecs(nb::module_& module) {
  nb::class_<table::Initializer>(module, "Initializer")
      .def(nb::init<uint64_t, float, size_t, bool, float>())
      .def_ro("seed", &table::Initializer::seed)
      .def_ro("scale", &table::Initializer::scale)
      .def_ro("is_normal", &table::Initializer::is_normal)
      .def_ro("center", &table::Initializer::center);

  // The settings have the names of the rules' fields, so some have two.
  nb::class_<table::Optimizer>(module, "Optimizer")
      .def("__init__",
           [](table::Optimizer* self, const std::string& name, double rate) {
             new (self) table::Optimizer{.rule = table::Optimizer::RuleNamed(name), .rate = rate};
           })
      .def_prop_ro("name", &table::Optimizer::name)
      .def_rw("lr", &table::Optimizer::rate)
      .def_rw("clip", &table::Optimizer::clip)
      .def_rw("weight_decay", &table::Optimizer::weight_decay)
      .def_rw("eps", &table::Optimizer::epsilon)
      .def_rw("beta", &table::Optimizer::epsilon)
      .def_rw("initial_accumulator_value", &table::Optimizer::initial_accumulator)
      .def_rw("momentum", &table::Optimizer::beta1)
      .def_prop_rw(
          "betas", [](const table::Optimizer& self) { return std::tuple(self.beta1, self.beta2); },
          [](table::Optimizer& self, std::tuple<double, double> betas) {
            std::tie(self.beta1, self.beta2) = betas;
          })
      .def_rw("l1", &table::Optimizer::l1)
      .def_rw("l2", &table::Optimizer::l2);

  nb::class_<table::Storage>(module, "Storage")
      .def("__init__",
           [](table::Storage* self, const std::string& row_type, uint32_t min_count,
              uint64_t evict_after, uint64_t max_rows) {
             new (self) table::Storage{
                 table::Storage::TypeNamed(row_type), min_count, {evict_after, max_rows}};
           })
      .def_prop_ro("row_type", &table::Storage::type_name)
      .def_ro("min_count", &table::Storage::min_count)
      .def_prop_ro("evict_after",
                   [](const table::Storage& storage) { return storage.eviction.after; })
      .def_prop_ro("max_rows",
                   [](const table::Storage& storage) { return storage.eviction.max_rows; });
  module.attr("max_min_count") = table::AdmissionCounter::kMaxCount;

  nb::class_<table::TableSpec>(module, "TableSpec")
      .def(nb::init<std::string, size_t, size_t, table::Initializer, table::Optimizer,
                    table::Storage>())
      .def_ro("storage", &table::TableSpec::storage)
      .def_ro("name", &table::TableSpec::name)
      .def_ro("width", &table::TableSpec::width)
      .def_ro("initializer", &table::TableSpec::initializer)
      .def_ro("optimizer", &table::TableSpec::optimizer);
  module.attr("max_width") = table::TableSpec::kMaxWidth;

  nb::class_<store::TableStore::Description>(module, "Description")
      .def_ro("spec", &store::TableStore::Description::spec)
      .def_ro("rows", &store::TableStore::Description::rows)
      .def_ro("step", &store::TableStore::Description::step);

  nb::class_<checkpoint::TableIndex>(module, "TableIndex")
      .def(
          "__init__",
          [](checkpoint::TableIndex* self, const std::string& folder) {
            std::optional<checkpoint::TableIndex> index =
                checkpoint::ReadTableIndex(io::SystemFiles(), folder);
            if (!index) throw InputError("{}: there are no saved tables here", folder);
            new (self) checkpoint::TableIndex(std::move(*index));
          },
          WithoutGil())
      .def_prop_ro("specs", [](const checkpoint::TableIndex& index) { return index.saved.specs; })
      .def("read_attachment", [](const checkpoint::TableIndex& index) {
        return ToBytes(
            Interruptibly([&] { return checkpoint::ReadAttachment(io::SystemFiles(), index); }));
      });
}

void Pull(store::TableStore& store,
          const std::vector<std::tuple<std::string, const table::IdList*, bool, Rows>>& requests) {
  std::vector<store::TableStore::Fetch> fetches;
  fetches.reserve(requests.size());
  for (const auto& [table, ids, zeros, out] : requests)
    fetches.push_back(
        {table, &ids->list(), zeros ? table::Absent::kZero : table::Absent::kInitial, View(out)});
  store.Pull(fetches);
}

void Push(
    store::TableStore& store,
    const std::vector<std::tuple<std::string, table::Optimizer, const table::IdList*, ConstRows>>&
        requests) {
  std::vector<store::TableStore::Update> updates;
  updates.reserve(requests.size());
  for (const auto& [table, optimizer, ids, gradients] : requests)
    updates.push_back({table, optimizer, &ids->list(), View(gradients)});
  store.Push(updates);
}

void Write(store::TableStore& store, const std::string& table, const table::IdList* ids,
           const std::optional<ConstRows>& weights, const std::optional<ConstRows>& state,
           const std::optional<table::Initializer>& initializer,
           const std::optional<table::Optimizer>& optimizer, std::optional<uint64_t> step,
           bool drops_other_rows) {
  store.Write(table, {initializer, optimizer, step, ids == nullptr ? nullptr : &ids->list(),
                      weights ? View(*weights) : ConstMatrix(),
                      state ? View(*state) : ConstMatrix(), drops_other_rows});
}

std::tuple<table::IdList, Array<float>> Read(store::TableStore& store, const std::string& table,
                                             bool state) {
  store::TableStore::Contents contents = Unlocked([&] { return store.Read(table, state); });
  return {std::move(contents.ids), TakeRows(std::move(state ? contents.state : contents.weights))};
}

table::MemoryPolicy process_memory;  // Under the GIL.

void LimitMemory(const std::string& limit, const std::string& spill) {
  const table::MemoryPolicy memory{limit.empty() ? 0 : ParseSize(limit, "the limit"), spill};
  Unlocked([&] { TheLocalStore().Limit(memory); });
  process_memory = memory;
}

}  // namespace

table::MemoryPolicy ProcessMemory() {
  const nb::gil_scoped_acquire gil;
  return process_memory;
}

void BindTables(nb::module_& module) {
  BindSpecs(module);
  nb::class_<store::TableStore::Naming>(module, "Naming").def(nb::init<std::string, std::string>());
  nb::class_<store::TableStore>(module, "Store")
      .def("open", &store::TableStore::Open, "spec"_a, "leads"_a, WithoutGil())
      .def("drop", &store::TableStore::Drop, WithoutGil())
      .def("describe", &store::TableStore::Describe, WithoutGil())
      .def("pull", Pull, "requests"_a.noconvert(), WithoutGil())
      .def("push", Push, WithoutGil())
      .def("write", Write, "table"_a, "ids"_a = nb::none(), nb::kw_only(), "weights"_a = nb::none(),
           "state"_a = nb::none(), "initializer"_a = nb::none(), "optimizer"_a = nb::none(),
           "step"_a = nb::none(), "drops_other_rows"_a = false, WithoutGil())
      .def("read", Read, "table"_a, "state"_a)
      .def(
          "save",
          [](store::TableStore& store, const Namings& tables, const std::string& folder,
             const nb::bytes& attachment, bool delta) {
            const std::string_view bytes = View(attachment);
            Unlocked(
                [&] { store::SaveTables(store, tables, io::SystemFiles(), folder, bytes, delta); });
          },
          "tables"_a, "folder"_a, "attachment"_a = nb::bytes(""), "delta"_a = false)
      .def(
          "load",
          [](store::TableStore& store, const Namings& tables, const checkpoint::TableIndex& index) {
            store.Load(tables, index);
          },
          WithoutGil());

  module.def(
      "local_store", []() -> store::TableStore& { return TheLocalStore(); },
      nb::rv_policy::reference);
  module.def("limit_memory", LimitMemory, "limit"_a, "spill"_a);
  pthread_atfork([] { TheLocalStore().BeforeFork(); }, [] { TheLocalStore().AfterFork(false); },
                 [] { TheLocalStore().AfterFork(true); });
}

}  // namespace rowmill::python
