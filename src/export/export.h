// Exports a model's tables or layers for other programs.
#pragma once

#include <cstdint>
#include <functional>
#include <string>
#include <vector>

#include "base/options.h"
#include "checkpoint/model_directory.h"

namespace rowmill::exports {

struct ExportOptions {
  std::string to;
  std::string out;
  std::vector<std::string> columns;
  std::vector<std::string> data;

  OptionList List();
  // Throws an InputError unless they are fit for the calls below.
  void Check() const;
  bool is_of_layers() const { return to == "onnx" || to == "onnx-full" || to == "tflite"; }
};

// Writes the model's rows under the user's own values, in bounded memory. docs/export.md describes
// the formats. Returns the number of rows.
uint64_t Export(const checkpoint::ModelDirectory& directory, const ExportOptions& options);

// Given the model's folder and the files to calibrate on, returns a TFLite file's bytes. Only a
// front end that has LiteRT's schema has one.
using TfliteWriter =
    std::function<std::string(const std::string& folder, const std::vector<std::string>& data)>;

// Writes what a click model computes from its rows, which only onnx-full includes. Returns the
// number of bytes.
size_t ExportLayers(const checkpoint::ModelDirectory& directory, const ExportOptions& options,
                    const TfliteWriter& write_tflite);

}  // namespace rowmill::exports
