// Rows that another library hands over as an Arrow stream, such as a data frame.

#pragma once

#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "data/columnar/arrow_abi.h"
#include "data/source/input_files.h"
#include "io/arrow_library.h"

namespace rowmill::data {

class Frame final : public io::ColumnarFile {
 public:
  // Takes the stream over, and makes a frame that FindInputFiles finds by its name() for as long as
  // it lives. If `keeps`, it holds on to all the batches, each as a group, and can be read again
  // and again. Otherwise it is one group that can be read once.
  static std::shared_ptr<Frame> Publish(ArrowArrayStream& stream, bool keeps);
  static std::optional<InputFile> Find(const std::string& name);

  const std::string& name() const { return name_; }

  const ArrowSchema& schema() const override { return schema_.value; }
  std::vector<uint64_t> GroupSizes() const override;
  const ArrowArray* KeptBatch(size_t group) const override;
  void Read(size_t group, const std::vector<bool>& wanted, ArrowArrayStream& out) override;

 private:
  using Batch = std::unique_ptr<ArrowOwner<ArrowArray>>;

  std::string name_;
  ArrowOwner<ArrowArrayStream> stream_;
  ArrowOwner<ArrowSchema> schema_;
  std::optional<std::vector<Batch>> kept_;
};

}  // namespace rowmill::data
