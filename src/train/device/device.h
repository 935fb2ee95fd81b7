// The interface to an accelerator, and how the workers of a job open theirs.
#pragma once

#include <cstdint>
#include <functional>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "base/error.h"
#include "base/options.h"
#include "kernels/matrix.h"
#include "store/worker.h"

namespace rowmill::train {

// Each worker's own choice. Neither the servers nor the saved model know of it.
struct DeviceOptions {
  std::string name;
  std::string cache;

  OptionList List();
};

struct DeviceReport {
  std::string name;  // Of the hardware.
  uint64_t bytes_sent = 0;
  uint64_t bytes_received = 0;
  // The parts of those two that are for sparse rows, and for dense weights.
  uint64_t row_bytes = 0;
  uint64_t dense_bytes = 0;
  uint64_t compilations = 0;
};

// Another worker's device has not taken part in a sum.
class PeerLost : public Error {
 public:
  using Error::Error;
};

// A GPU or a TPU. It runs the steps that a StepLayout describes, and holds some of the weights.
// There are two stages, so that one step's arrays can be filled and sent while another thread runs
// the step before.
class Device {
 public:
  struct Stage {
    std::vector<size_t> room;   // On each dimension.
    std::vector<void*> arrays;  // In host memory.
  };
  // Valid until the next Run.
  struct Result {
    double loss = 0;  // NaN if a gradient is not finite.
    ConstMatrix logits;
    std::vector<ConstMatrix> gradients;  // For each array. Empty unless it holds weights.
  };

  virtual ~Device() = default;

  // What other workers must know to sum their gradients with this one's, which is at `host`.
  virtual std::string Offer(const std::string& host) = 0;
  // Starts the device, given all the workers' offers or none. Returns whether they sum together.
  virtual bool Start(const std::vector<std::string>& offers) = 0;
  // What --device-cache is if it is not given.
  virtual uint64_t SpareBytes() const = 0;
  virtual void Load(const std::string& layout) = 0;

  // Makes room for a step with these sizes on each dimension, and so many rows in each array.
  virtual Stage Prepare(size_t stage, const std::vector<size_t>& sizes,
                        const std::vector<size_t>& rows) = 0;
  // The late arrays are sent only while no step is running.
  virtual void Send(size_t stage, bool late) = 0;
  virtual Result Run(size_t stage) = 0;

  // The rows of a group that it keeps, with their optimizer state. No step may be running. What
  // Read returns is valid until its next call.
  virtual ConstMatrix Read(size_t group, std::span<const int32_t> slots) = 0;
  virtual void Write(size_t group, ConstMatrix all) = 0;

  virtual DeviceReport Report() const = 0;
};

// Throws an InputError if the device is absent. Workers of neighbouring ranks get different GPUs,
// if their host has several. Only a front end that can reach PyTorch and JAX has one.
using DeviceOpener = std::function<std::unique_ptr<Device>(const std::string& name, uint32_t rank)>;

struct WorkerDevice {
  std::unique_ptr<Device> device;
  // Whether the dense weights stay there. That takes one worker, or workers that sum together.
  bool keeps_dense = false;
  std::optional<uint64_t> cache_bytes;
};

// Collective, for workers on the CPU too. They get no device.
WorkerDevice OpenDevice(const DeviceOptions& options, store::Worker& worker,
                        const DeviceOpener& open);

}  // namespace rowmill::train
