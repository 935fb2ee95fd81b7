// Ids, and the way from a batch of them to its distinct rows and back.

#include "base/text.h"
#include "bindings.h"
#include "table/gradient_sum.h"
#include "table/keys/lookup.h"

namespace rowmill::python {
namespace {

void AddText(std::string_view text, IdList& ids) {
  if (text.find('\0') != text.npos)
    throw InputError("the id '{}' holds a zero byte", Printable(text));
  ids.Add(IdOf(text));
}

void AddObject(nb::handle value, IdList& ids) {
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
  nb::class_<IdList>(module, "Ids")
      .def_static(
          "of_integers",
          [](const Vector<int64_t>& values) {
            IdList ids;
            ids.AppendIntegers(View(values));
            return ids;
          },
          WithoutGil())
      .def_static(
          "of_keys",
          [](const Vector<Key>& keys, const nb::bytes& names) {
            IdList ids;
            ids.AppendPacked(View(keys), View(names));
            return ids;
          },
          "keys"_a, "names"_a = nb::bytes(""))
      .def_static("of_objects",
                  [](const nb::typed<nb::list, nb::any>& values) {
                    IdList ids;
                    for (const nb::handle value : values) AddObject(value, ids);
                    return ids;
                  })
      .def("__len__", &IdList::size)
      .def("equals",
           [](const IdList& a, const IdList& b) { return a.list().keys == b.list().keys; })
      .def("keys", [](const IdList& ids) { return CopyToArray<Key>(ids.list().keys); })
      .def("names", [](const IdList& ids) { return ToBytes(ids.PackNames()); });
  module.attr("empty_text_key") = kMissingKey;
}

void BindLookup(nb::module_& module) {
  nb::class_<Lookup>(module, "Lookup")
      .def(nb::init<std::vector<const IdList*>, std::optional<Key>, std::optional<uint64_t>>(),
           "features"_a, "padding"_a = nb::none(), "limit"_a = nb::none(), WithoutGil())
      .def_prop_ro("distinct", &Lookup::distinct)
      .def("count_occurrences", &Lookup::CountOccurrences)
      .def_prop_ro("has_padding", &Lookup::has_padding)
      .def("positions", [](const Lookup& lookup, size_t feature) {
        return CopyToArray(lookup.positions(feature));
      });

  nb::class_<Expansion>(module, "Expansion")
      .def(nb::init<const Lookup&, size_t>(), nb::keep_alive<1, 2>())
      .def(
          "__init__",
          [](Expansion* self, const Lookup& lookup, size_t feature, const Vector<int64_t>& offsets,
             const std::optional<Vector<float>>& weights, bool mean) {
            new (self) Expansion(lookup, feature, View(offsets),
                                 weights ? View(*weights) : std::span<const float>(), mean);
          },
          "lookup"_a, "feature"_a, "offsets"_a, "weights"_a.none(), "mean"_a,
          nb::keep_alive<1, 2>())
      .def(
          "forward",
          [](const Expansion& self, const ConstRows& rows, const Rows& out) {
            self.Forward(View(rows), View(out));
          },
          "rows"_a, "out"_a.noconvert(), WithoutGil())
      .def(
          "backward",
          [](const Expansion& self, const ConstRows& gradients, const Rows& out) {
            self.Backward(View(gradients), View(out));
          },
          "gradients"_a, "out"_a.noconvert(), WithoutGil());
  module.def("require_offsets", [](const Vector<int64_t>& offsets, size_t ids) {
    RequireOffsets(View(offsets), ids);
  });
}

// Its ids and values are views, which hold until it next changes.
void BindGradientSum(nb::module_& module) {
  nb::class_<GradientSum>(module, "GradientSum")
      .def(nb::init<size_t>())
      .def(
          "add",
          [](GradientSum& sum, const IdList& ids, const ConstRows& gradients) {
            sum.Add(ids.list(), View(gradients));
          },
          WithoutGil())
      .def("scale", &GradientSum::Scale, WithoutGil())
      .def("norm", &GradientSum::Norm, WithoutGil())
      .def("clear", &GradientSum::Clear)
      .def_prop_ro("ids", &GradientSum::ids)
      .def_prop_ro("values", [](const GradientSum& sum) {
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
