#pragma once

#include <cstdint>
#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "data/arrow_abi.h"
#include "data/arrow_text.h"
#include "data/byte_stream.h"
#include "data/input_files.h"

namespace rowmill {

// Rows that another library hands over as an Arrow stream: a data frame, or a Parquet file.
class Frame : public std::enable_shared_from_this<Frame> {
 public:
  // Takes the stream over. Its batches are read only once, as they are needed. `rows` is how many
  // there will be, if that is known.
  Frame(ArrowArrayStream& stream, std::string name, uint64_t rows = 0);

  // Makes a frame that FindInputFiles finds by its name() for as long as it lives. If `keeps`, it
  // holds on to all the batches, and can be read again and again.
  static std::shared_ptr<Frame> Publish(ArrowArrayStream& stream, bool keeps);
  static std::optional<InputFile> Find(const std::string& name);

  const std::string& name() const { return name_; }
  // The rows as text. Its stored_bytes() rises to `bytes`.
  std::unique_ptr<ByteStream> Open(uint64_t bytes);

 private:
  class Text;
  using Batch = std::shared_ptr<ArrowOwner<ArrowArray>>;

  const ArrowSchema& ReadSchema(ArrowArrayStream& stream);
  // Null after the last.
  Batch ReadBatch();
  void Check(int status);

  std::string name_;
  uint64_t rows_;
  ArrowOwner<ArrowArrayStream> stream_;
  ArrowOwner<ArrowSchema> schema_;
  ArrowText text_;
  std::optional<std::vector<Batch>> kept_;
};

// Only a front end that has an Arrow library can read Parquet. It says how, before any input is
// read.
using ParquetOpener = std::function<std::shared_ptr<Frame>(const InputFile& file)>;
ParquetOpener& TheParquetOpener();

}  // namespace rowmill
