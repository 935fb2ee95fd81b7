#include "base/error.h"
#include "export/export.h"
#include "export/onnx.h"
#include "io/output_file.h"

namespace rowmill::exports {
namespace {

std::string AsOnnx(const checkpoint::ModelDirectory& directory, bool whole) {
  std::optional<checkpoint::SnapshotReader> reader;
  const checkpoint::Manifest model = directory.Open([&](const checkpoint::Manifest& manifest) {
    reader.emplace(directory.files(), directory.Tables(manifest));
  });
  return ToOnnx(model, reader.value(), whole);
}

std::string AsTflite(const checkpoint::ModelDirectory& directory,
                     const std::vector<std::string>& data, const TfliteWriter& write) {
  if (!write) {
    throw InputError(
        "--to tflite needs the rowmill command that comes with the Python package, and this is the "
        "bare binary. In a checkout, run scripts/build python and use .venv/bin/rowmill");
  }
  return write(directory.path(), data);
}

}  // namespace

size_t ExportLayers(const checkpoint::ModelDirectory& directory, const ExportOptions& options,
                    const TfliteWriter& write_tflite) {
  if (!directory.ReadManifest().is_of_clicks()) {
    throw InputError("{}: --to {} is for click models. The others export their vectors",
                     directory.path(), options.to);
  }
  io::OutputFile out(options.out);
  const std::string bytes = options.to == "tflite" ? AsTflite(directory, options.data, write_tflite)
                                                   : AsOnnx(directory, options.to == "onnx-full");
  out.Write(bytes);
  out.Finish();
  return bytes.size();
}

}  // namespace rowmill::exports
