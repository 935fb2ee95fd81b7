// What only the Python package can do for the engine. The bare binary has none of it.

#pragma once

#include "export/export.h"
#include "train/device.h"

namespace rowmill {

struct FrontEnd {
  DeviceOpener open_device;
  TfliteWriter write_tflite;
};

}  // namespace rowmill
