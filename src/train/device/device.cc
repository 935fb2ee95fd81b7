#include "train/device/device.h"

#include <algorithm>

namespace rowmill::train {

OptionList DeviceOptions::List() {
  return {{.name = "device",
           .target = &name,
           .placeholder = "NAME",
           .help = "Where a worker computes the model: cpu (default), cuda or tpu",
           .choices = {"cpu", "cuda", "tpu"}},
          {.name = "device-cache",
           .target = &cache,
           .placeholder = "SIZE",
           .help = "Device memory for the most used rows, such as 20G, or 0 for none. Default: "
                   "half of what is free"}};
}

WorkerDevice OpenDevice(const DeviceOptions& options, store::Worker& worker,
                        const DeviceOpener& open) {
  WorkerDevice own;
  if (!options.cache.empty())
    own.cache_bytes = options.cache == "0" ? 0 : ParseSize(options.cache, "--device-cache");
  if (!options.name.empty() && options.name != "cpu") {
    if (!open) {
      throw InputError(
          "--device {} needs the rowmill command that comes with the Python package, and this is "
          "the bare binary. In a checkout, run scripts/build python and use .venv/bin/rowmill",
          options.name);
    }
    own.device = open(options.name, worker.rank());
  }
  const bool goes_in_step = !worker.is_async() && worker.handover() == nullptr;
  std::vector<std::string> offers;
  if (goes_in_step && worker.size() > 1) {
    const std::string host = own.device != nullptr ? worker.Host() : "";
    offers = worker.AllGather(host.empty() ? "" : own.device->Offer(host));
    if (std::ranges::count(offers, "") != 0) offers.clear();
  }
  if (own.device != nullptr)
    own.keeps_dense = own.device->Start(offers) || (goes_in_step && worker.size() == 1);
  return own;
}

}  // namespace rowmill::train
