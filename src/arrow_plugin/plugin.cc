#include "arrow_plugin/plugin.h"

// It is never destroyed, because other static objects may use a store until the process ends.
rowmill::ArrowLibrary* RowmillArrowLibrary() {
  return new rowmill::ArrowLibrary{.open_parquet = rowmill::OpenParquetFile,
                                   .objects = rowmill::MakeObjectStore()};
}
