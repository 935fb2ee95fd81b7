#include "arrow_plugin/plugin.h"

// It is never destroyed, because other static objects may use a store until the process ends.
rowmill::io::ArrowLibrary* RowmillArrowLibrary() {
  return new rowmill::io::ArrowLibrary{.open_parquet = rowmill::arrow_plugin::OpenParquetFile,
                                       .objects = rowmill::arrow_plugin::MakeObjectStore()};
}
