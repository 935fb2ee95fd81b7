#include "base/error.h"
#include "export/export.h"
#include "export/onnx.h"
#include "io/output_file.h"

namespace rowmill::exports {

size_t ExportLayers(const checkpoint::ModelDirectory& directory, const ExportOptions& options,
                    const TfliteWriter& write_tflite) {
  if (!directory.ReadManifest().is_of_clicks()) {
    throw InputError("{}: --to {} is for click models. The others export their vectors",
                     directory.path(), options.to);
  }
  if (options.to == "tflite" && !write_tflite) {
    throw InputError(
        "--to tflite needs the rowmill command that comes with the Python package, and this is the "
        "bare binary. In a checkout, run scripts/build python and use .venv/bin/rowmill");
  }
  io::OutputFile out(options.out);
  const std::string bytes = options.to == "tflite"
                                ? write_tflite(directory.path(), options.data)
                                : onnx::FileOf(directory, options.to == "onnx-full");
  out.Write(bytes);
  out.Finish();
  return bytes.size();
}

}  // namespace rowmill::exports
