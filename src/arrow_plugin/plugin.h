// The parts of librowmill_arrow.so.

#pragma once

#include <memory>
#include <string>

#include "io/arrow_library.h"

namespace rowmill::arrow_plugin {

std::shared_ptr<io::ColumnarFile> OpenParquetFile(std::shared_ptr<const io::ReadableFile> file,
                                                  const std::string& name);
std::unique_ptr<io::ObjectStore> MakeObjectStore();

}  // namespace rowmill::arrow_plugin
