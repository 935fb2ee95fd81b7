// What the engine needs from the program that hosts it: the bare binary, or Python.

#pragma once

#include <string>
#include <vector>

#include "export/export.h"
#include "train/device/device.h"

namespace rowmill::api {

struct FrontEnd {
  // The command line that starts another rowmill, such as `python -m rowmill`.
  std::vector<std::string> program;
  // Only the Python package has these.
  train::DeviceOpener open_device;
  exports::TfliteWriter write_tflite;
};

}  // namespace rowmill::api
