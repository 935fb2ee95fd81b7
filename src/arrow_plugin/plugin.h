// The parts of librowmill_arrow.so.

#pragma once

#include <memory>
#include <string>

#include "io/arrow_library.h"

namespace rowmill {

std::shared_ptr<ColumnarFile> OpenParquetFile(std::shared_ptr<const ReadableFile> file,
                                              const std::string& name);
std::unique_ptr<ObjectStore> MakeObjectStore();

}  // namespace rowmill
