#include "arrow_plugin/plugin.h"

#include <utility>

namespace rowmill {
namespace {

class LoadedArrow final : public ArrowLibrary {
 public:
  std::shared_ptr<ColumnarFile> OpenParquet(std::shared_ptr<const ReadableFile> file,
                                            const std::string& name) override {
    return OpenParquetFile(std::move(file), name);
  }

  ObjectStore& Objects() override { return *objects_; }

 private:
  std::unique_ptr<ObjectStore> objects_ = MakeObjectStore();
};

}  // namespace
}  // namespace rowmill

// It is never destroyed, because other static objects may use a store until the process ends.
rowmill::ArrowLibrary* RowmillArrowLibrary() { return new rowmill::LoadedArrow; }
