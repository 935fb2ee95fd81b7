// The interface to an accelerator.
#pragma once

#include <cstdint>
#include <functional>
#include <memory>
#include <span>
#include <string>

#include "base/options.h"
#include "kernels/dense/gemm.h"
#include "kernels/matrix.h"

namespace rowmill::nn {
struct Architecture;
class PackedStep;
}  // namespace rowmill::nn

namespace rowmill::train {

// Each worker's own choice. Neither the servers nor the saved model know of it.
struct DeviceOptions {
  std::string name;

  OptionList List();
};

struct DeviceReport {
  std::string name;  // Of the hardware.
  uint64_t bytes_sent = 0;
  uint64_t bytes_received = 0;
  uint64_t compilations = 0;
};

// A GPU or a TPU, which takes Network's place in training. It holds no weights between steps, so
// the optimizers, checkpoints and clusters are the CPU's.
class Device {
 public:
  // Shaped like the step's arrays, and valid until the next step.
  struct Result {
    double loss = 0;
    ConstMatrix logits;
    ConstMatrix row_gradients;
    std::span<const float> dense_gradients;
  };

  virtual ~Device() = default;

  // Comes before any step.
  virtual void Load(const nn::Architecture& model, kernels::Precision precision) = 0;
  // As Network::Train.
  virtual Result Train(const nn::PackedStep& step, float scale) = 0;
  virtual DeviceReport Report() const = 0;
};

// Throws an InputError if the device is absent. Workers of neighbouring ranks get different GPUs,
// if their host has several. Only a front end that can reach PyTorch and JAX has one.
using DeviceOpener = std::function<std::unique_ptr<Device>(const DeviceOptions&, uint32_t rank)>;

// Null for the CPU.
std::unique_ptr<Device> OpenDevice(const DeviceOptions& options, uint32_t rank,
                                   const DeviceOpener& open);

}  // namespace rowmill::train
