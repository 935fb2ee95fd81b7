// What the engine asks of Python: a device to train on, and a writer of TFLite models.

#include "bindings.h"
#include "export/export.h"
#include "nn/packed_step.h"
#include "nn/program.h"
#include "train/device.h"

namespace rowmill::python {
namespace {

template <class T, size_t kDimensions>
using Out = nb::ndarray<nb::numpy, T, nb::ndim<kDimensions>, nb::c_contig, nb::device::cpu>;

template <class T>
std::span<T> SpanOf(const Out<T, 1>& array) {
  return {array.data(), array.size()};
}

// Runs `call` from any thread, and turns what Python raises into the engine's own errors.
template <class Call>
std::invoke_result_t<Call> InPython(const Call& call) {
  const nb::gil_scoped_acquire gil;
  try {
    return call();
  } catch (const nb::python_error& error) {
    const nb::module_ core = nb::module_::import_("rowmill._core");
    const nb::str message(error.value());
    if (error.matches(core.attr("InputError"))) throw InputError("{}", message.c_str());
    if (error.matches(core.attr("Error"))) throw Error("{}", message.c_str());
    throw Error("{}: {}", nb::type_name(error.type()).c_str(), message.c_str());
  }
}

// A tower of rowmill._device.
class PythonDevice final : public train::Device {
 public:
  explicit PythonDevice(nb::object tower) : tower_(std::move(tower)) {}
  ~PythonDevice() override {
    const nb::gil_scoped_acquire gil;
    last_ = {};
    tower_.reset();
  }

  void Load(const nn::Architecture& model, kernels::Precision precision) override {
    InPython([&] {
      tower_.attr("load")(nn::DescribeForFrameworks(model), precision == kernels::Precision::kBf16);
    });
  }

  Result Train(const nn::PackedStep& step, float scale) override {
    return InPython([&] {
      const nb::object lent = nb::cast(&step, nb::rv_policy::reference);
      last_ = nb::cast<Arrays>(tower_.attr("train")(lent, scale));
      const auto& [loss, logits, rows, dense] = last_;
      return Result{loss, View(logits), View(rows), View(dense)};
    });
  }

  train::DeviceReport Report() const override {
    return InPython([&] {
      const auto count = [&](const char* name) { return nb::cast<uint64_t>(tower_.attr(name)); };
      return train::DeviceReport{nb::cast<std::string>(tower_.attr("name")), count("bytes_sent"),
                                 count("bytes_received"), count("compilations")};
    });
  }

 private:
  using Arrays = std::tuple<double, ConstRows, ConstRows, Vector<float>>;

  nb::object tower_;
  Arrays last_;  // What the last Result points into.
};

std::unique_ptr<train::Device> OpenTower(const train::DeviceOptions& options, uint32_t rank) {
  return InPython([&] {
    const nb::object open = nb::module_::import_("rowmill._device").attr("open_tower");
    return std::make_unique<PythonDevice>(open(options.name, rank));
  });
}

std::string WriteTflite(const std::string& folder, const std::vector<std::string>& data) {
  return InPython([&] {
    const nb::object convert = nb::module_::import_("rowmill._edge").attr("convert");
    return std::string(View(nb::cast<nb::bytes>(convert(folder, data))));
  });
}

void Pack(const nn::PackedStep& step, const Rows& rows, const Out<float, 1>& dense,
          const Out<int32_t, 2>& positions, const Rows& numbers, const Out<float, 1>& labels,
          const Out<float, 1>& weights, const Out<int32_t, 1>& item_positions,
          const Out<int32_t, 1>& item_bags, const Out<float, 1>& item_factors) {
  step.Pack({View(rows),
             SpanOf(dense),
             {positions.data(), positions.shape(0), positions.shape(1)},
             View(numbers),
             SpanOf(labels),
             SpanOf(weights),
             SpanOf(item_positions),
             SpanOf(item_bags),
             SpanOf(item_factors)});
}

}  // namespace

api::FrontEnd PythonFrontEnd() { return {.open_device = OpenTower, .write_tflite = WriteTflite}; }

void BindDevices(nb::module_& module) {
  // Lent for the length of a call.
  nb::class_<nn::PackedStep>(module, "PackedStep")
      .def_prop_ro("examples", &nn::PackedStep::examples)
      .def_prop_ro("rows", &nn::PackedStep::rows)
      .def_prop_ro("items", &nn::PackedStep::items)
      .def("pack", Pack, "rows"_a.noconvert(), "dense"_a.noconvert(), "positions"_a.noconvert(),
           "numbers"_a.noconvert(), "labels"_a.noconvert(), "weights"_a.noconvert(),
           "item_positions"_a.noconvert(), "item_bags"_a.noconvert(), "item_factors"_a.noconvert(),
           WithoutGil());
}

}  // namespace rowmill::python
