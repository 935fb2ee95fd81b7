// Ids, and the way from a batch of them to its distinct rows and back.

#include "base/text.h"
#include "bindings.h"
#include "table/gradient_sum.h"
#include "table/keys/lookup.h"

namespace rowmill::python {
namespace {

void AddText(std::string_view text, table::IdList& ids) {
  if (text.find('\0') != text.npos)
    throw InputError("the id '{}' holds a zero byte", Printable(text));
  ids.Add(table::IdOf(text));
}

void AddObject(nb::handle value, table::IdList& ids) {
  if (nb::isinstance<nb::str>(value)) {
    Py_ssize_t size = 0;
    const char* text = PyUnicode_AsUTF8AndSize(value.ptr(), &size);
    if (text == nullptr) throw nb::python_error();
    return AddText({text, static_cast<size_t>(size)}, ids);
  }
  if (nb::isinstance<nb::bytes>(value)) return AddText(View(nb::borrow<nb::bytes>(value)), ids);
  if (PyIndex_Check(value.ptr()) == 0 || PyBool_Check(value.ptr())) {
    throw nb::type_error(
        fmt::format("ids must be integers or strings, not {}", nb::inst_name(value).c_str())
            .c_str());
  }
  // By way of its digits, which is right for every size.
  const nb::object integer = nb::steal(PyNumber_Index(value.ptr()));
  if (!integer.is_valid()) throw nb::python_error();
  AddText(nb::str(integer).c_str(), ids);
}

void BindIdList(nb::module_& module) {
  nb::class_<table::IdList>(module, "Ids")
      .def_static(
          "of_integers",
          [](const Vector<int64_t>& values) {
            table::IdList ids;
            ids.AppendIntegers(View(values));
            return ids;
          },
          WithoutGil())
      .def_static(
          "of_keys",
          [](const Vector<table::Key>& keys, const nb::bytes& names) {
            table::IdList ids;
            ids.AppendPacked(View(keys), View(names));
            return ids;
          },
          "keys"_a, "names"_a = nb::bytes(""))
      .def_static("of_objects",
                  [](const nb::typed<nb::list, nb::any>& values) {
                    table::IdList ids;
                    for (const nb::handle value : values) AddObject(value, ids);
                    return ids;
                  })
      .def("__len__", &table::IdList::size)
      .def("equals", [](const table::IdList& a,
                        const table::IdList& b) { return a.list().keys == b.list().keys; })
      .def("keys",
           [](const table::IdList& ids) { return CopyToArray<table::Key>(ids.list().keys); })
      .def("names", [](const table::IdList& ids) { return ToBytes(ids.PackNames()); });
  module.attr("empty_text_key") = table::kMissingKey;
}

void BindLookup(nb::module_& module) {
  nb::class_<table::Lookup>(module, "Lookup")
      .def(nb::init<std::vector<const table::IdList*>, std::optional<table::Key>,
                    std::optional<uint64_t>>(),
           "features"_a, "padding"_a = nb::none(), "limit"_a = nb::none(), WithoutGil())
      .def_prop_ro("distinct", &table::Lookup::distinct)
      .def("count_occurrences", &table::Lookup::CountOccurrences)
      .def_prop_ro("has_padding", &table::Lookup::has_padding)
      .def("positions", [](const table::Lookup& lookup, size_t feature) {
        return CopyToArray(lookup.positions(feature));
      });

  nb::class_<table::Expansion>(module, "Expansion")
      .def(nb::init<const table::Lookup&, size_t>(), nb::keep_alive<1, 2>())
      .def(
          "__init__",
          [](table::Expansion* self, const table::Lookup& lookup, size_t feature,
             const Vector<int64_t>& offsets, const std::optional<Vector<float>>& weights,
             bool mean) {
            new (self) table::Expansion(lookup, feature, View(offsets),
                                        weights ? View(*weights) : std::span<const float>(), mean);
          },
          "lookup"_a, "feature"_a, "offsets"_a, "weights"_a.none(), "mean"_a,
          nb::keep_alive<1, 2>())
      .def(
          "forward",
          [](const table::Expansion& self, const ConstRows& rows, const Rows& out) {
            self.Forward(View(rows), View(out));
          },
          "rows"_a, "out"_a.noconvert(), WithoutGil())
      .def(
          "backward",
          [](const table::Expansion& self, const ConstRows& gradients, const Rows& out) {
            self.Backward(View(gradients), View(out));
          },
          "gradients"_a, "out"_a.noconvert(), WithoutGil());
  module.def("require_offsets", [](const Vector<int64_t>& offsets, size_t ids) {
    table::RequireOffsets(View(offsets), ids);
  });
}

// Its ids and values are views, which hold until it next changes.
void BindGradientSum(nb::module_& module) {
  nb::class_<table::GradientSum>(module, "GradientSum")
      .def(nb::init<size_t>())
      .def(
          "add",
          [](table::GradientSum& sum, const table::IdList& ids, const ConstRows& gradients) {
            sum.Add(ids.list(), View(gradients));
          },
          WithoutGil())
      .def("scale", &table::GradientSum::Scale, WithoutGil())
      .def("norm", &table::GradientSum::Norm, WithoutGil())
      .def("clear", &table::GradientSum::Clear)
      .def_prop_ro("ids", &table::GradientSum::ids)
      .def_prop_ro("values", [](const table::GradientSum& sum) {
        const ConstMatrix values = sum.values();
        return Array<const float>(values.data, {values.rows, values.cols});
      });
}

}  // namespace

void BindIds(nb::module_& module) {
  BindIdList(module);
  BindLookup(module);
  BindGradientSum(module);
}

}  // namespace rowmill::python
