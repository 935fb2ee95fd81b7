// What the engine asks of Python: a device to train on, and a writer of TFLite models.

#include "bindings.h"
#include "export/export.h"
#include "train/device/device.h"

namespace rowmill::python {
namespace {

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
    if (error.matches(PyExc_ConnectionError)) throw train::PeerLost("{}", message.c_str());
    throw Error("{}: {}", nb::type_name(error.type()).c_str(), message.c_str());
  }
}

// A tower of rowmill._device.tower.
class PythonDevice final : public train::Device {
 public:
  explicit PythonDevice(nb::object tower) : tower_(std::move(tower)) {}
  ~PythonDevice() override {
    const nb::gil_scoped_acquire gil;
    results_.clear();
    last_read_ = {};
    tower_.reset();
  }

  std::string Offer(const std::string& host) override { return Call<std::string>("offer", host); }
  bool Start(const std::vector<std::string>& offers) override {
    return Call<bool>("start", offers);
  }
  uint64_t SpareBytes() const override { return Call<uint64_t>("spare_bytes"); }
  void Load(const std::string& layout) override { Call("load", layout); }

  Stage Prepare(size_t stage, const std::vector<size_t>& sizes,
                const std::vector<size_t>& rows) override {
    using Arrays = std::vector<nb::ndarray<nb::numpy, nb::c_contig, nb::device::cpu>>;
    return InPython([&] {
      const auto [room, arrays] = nb::cast<std::tuple<std::vector<size_t>, Arrays>>(
          tower_.attr("prepare")(stage, sizes, rows), /*convert=*/false);
      Stage prepared{.room = room, .arrays = std::vector<void*>(arrays.size())};
      for (size_t i = 0; i < arrays.size(); ++i) prepared.arrays[i] = arrays[i].data();
      return prepared;
    });
  }

  void Send(size_t stage, bool late) override { Call("send", stage, late); }

  Result Run(size_t stage) override {
    return InPython([&] {
      Result result;
      std::tie(result.loss, results_) =
          nb::cast<std::tuple<double, std::vector<ConstRows>>>(tower_.attr("run")(stage));
      result.gradients.resize(results_.size() - 1);
      for (size_t i = 0; i < result.gradients.size(); ++i) result.gradients[i] = View(results_[i]);
      result.logits = View(results_.back());
      return result;
    });
  }

  ConstMatrix Read(size_t group, std::span<const int32_t> slots) override {
    return InPython([&] {
      Vector<int32_t> lent(slots.data(), {slots.size()});
      last_read_ = nb::cast<ConstRows>(tower_.attr("read")(group, lent.cast(nb::rv_policy::copy)));
      return View(last_read_);
    });
  }

  void Write(size_t group, ConstMatrix all) override {
    InPython([&] {
      Rows lent(const_cast<float*>(all.data), {all.rows, all.cols});
      tower_.attr("write")(group, lent.cast(nb::rv_policy::copy));
    });
  }

  train::DeviceReport Report() const override {
    return std::apply([](auto... figures) { return train::DeviceReport{figures...}; },
                      Call<Figures>("report"));
  }

 private:
  using Figures = std::tuple<std::string, uint64_t, uint64_t, uint64_t, uint64_t, uint64_t>;

  template <class Returned = void, class... Arguments>
  Returned Call(const char* method, const Arguments&... arguments) const {
    return InPython([&] {
      const nb::object returned = tower_.attr(method)(arguments...);
      if constexpr (!std::is_void_v<Returned>) return nb::cast<Returned>(returned);
    });
  }

  nb::object tower_;
  // What the last Result points into, and the last Read.
  std::vector<ConstRows> results_;
  ConstRows last_read_;
};

std::unique_ptr<train::Device> OpenTower(const std::string& name, uint32_t rank) {
  return InPython([&] {
    const nb::object open = nb::module_::import_("rowmill._device.tower").attr("open_tower");
    return std::make_unique<PythonDevice>(open(name, rank));
  });
}

std::string WriteTflite(const std::string& folder, const std::vector<std::string>& data) {
  return InPython([&] {
    const nb::object convert = nb::module_::import_("rowmill._int8.layers").attr("convert");
    return std::string(View(nb::cast<nb::bytes>(convert(folder, data))));
  });
}

}  // namespace

api::FrontEnd PythonFrontEnd() {
  const nb::object python = nb::module_::import_("sys").attr("executable");
  return {.program = {nb::bool_(python) ? nb::cast<std::string>(python) : "python3", "-P", "-m",
                      "rowmill"},
          .open_device = OpenTower,
          .write_tflite = WriteTflite};
}

}  // namespace rowmill::python
