#include "train/device.h"

#include "base/error.h"

namespace rowmill::train {

OptionList DeviceOptions::List() {
  return {{.name = "device",
           .target = &name,
           .placeholder = "NAME",
           .help = "Where a worker computes the model: cpu (default), cuda or tpu. The tables stay "
                   "in host memory",
           .choices = {"cpu", "cuda", "tpu"}}};
}

std::unique_ptr<Device> OpenDevice(const DeviceOptions& options, uint32_t rank,
                                   const DeviceOpener& open) {
  if (options.name.empty() || options.name == "cpu") return nullptr;
  if (!open) {
    throw InputError(
        "--device {} needs the rowmill command that comes with the Python package, and this is the "
        "bare binary. In a checkout, run scripts/build python and use .venv/bin/rowmill",
        options.name);
  }
  return open(options, rank);
}

}  // namespace rowmill::train
