// Parquet files, read a row group at a time.

#include <arrow/buffer.h>
#include <arrow/c/bridge.h>
#include <arrow/io/interfaces.h>
#include <arrow/record_batch.h>
#include <parquet/arrow/reader.h>
#include <parquet/arrow/schema.h>
#include <parquet/metadata.h>

#include <algorithm>
#include <utility>

#include "arrow_plugin/plugin.h"
#include "base/error.h"

namespace rowmill::arrow_plugin {
namespace {

// A ReadableFile as Arrow wants it.
class ArrowInput final : public arrow::io::RandomAccessFile {
 public:
  explicit ArrowInput(std::shared_ptr<const io::ReadableFile> file) : file_(std::move(file)) {}

  arrow::Status Close() override { return arrow::Status::OK(); }
  bool closed() const override { return false; }
  arrow::Result<int64_t> Tell() const override { return position_; }
  arrow::Result<int64_t> GetSize() override { return size(); }

  arrow::Status Seek(int64_t position) override {
    position_ = position;
    return arrow::Status::OK();
  }

  arrow::Result<int64_t> Read(int64_t bytes, void* out) override {
    ARROW_ASSIGN_OR_RAISE(bytes, ReadAt(position_, bytes, out));
    position_ += bytes;
    return bytes;
  }

  arrow::Result<std::shared_ptr<arrow::Buffer>> Read(int64_t bytes) override {
    ARROW_ASSIGN_OR_RAISE(auto buffer, ReadAt(position_, bytes));
    position_ += buffer->size();
    return buffer;
  }

  // Arrow's other overloads call the two below, and refuse a short read where they must.
  using RandomAccessFile::ReadAt;

  arrow::Result<int64_t> ReadAt(int64_t position, int64_t bytes, void* out) override try {
    if (position < 0 || bytes < 0) return arrow::Status::Invalid("an offset is negative");
    bytes = Available(position, bytes);
    file_->Read(static_cast<uint64_t>(position), static_cast<size_t>(bytes), out);
    return bytes;
  } catch (const Error& error) {
    return arrow::Status::IOError(error.what());
  }

  arrow::Result<std::shared_ptr<arrow::Buffer>> ReadAt(int64_t position, int64_t bytes) override {
    ARROW_ASSIGN_OR_RAISE(std::shared_ptr<arrow::Buffer> buffer,
                          arrow::AllocateBuffer(Available(position, bytes)));
    ARROW_RETURN_NOT_OK(ReadAt(position, buffer->size(), buffer->mutable_data()));
    return buffer;
  }

 private:
  int64_t size() const { return static_cast<int64_t>(file_->size()); }
  int64_t Available(int64_t position, int64_t bytes) const {
    return std::max<int64_t>(std::min(bytes, size() - position), 0);
  }

  std::shared_ptr<const io::ReadableFile> file_;
  int64_t position_ = 0;
};

// A group's batches, which keep their file's reader alive.
class GroupBatches final : public arrow::RecordBatchReader {
 public:
  GroupBatches(std::unique_ptr<parquet::arrow::FileReader> file,
               std::unique_ptr<arrow::RecordBatchReader> batches)
      : file_(std::move(file)), batches_(std::move(batches)) {}

  std::shared_ptr<arrow::Schema> schema() const override { return batches_->schema(); }

  arrow::Status ReadNext(std::shared_ptr<arrow::RecordBatch>* batch) override try {
    ARROW_RETURN_NOT_OK(batches_->ReadNext(batch));
    return *batch == nullptr ? arrow::Status::OK() : (*batch)->Validate();
  } catch (const std::exception& error) {
    return arrow::Status::Invalid(error.what());  // It must not pass through the C interface.
  }

 private:
  std::unique_ptr<parquet::arrow::FileReader> file_;
  std::unique_ptr<arrow::RecordBatchReader> batches_;
};

void AddLeaves(const parquet::arrow::SchemaField& field, std::vector<int>& leaves) {
  if (field.is_leaf()) leaves.push_back(field.column_index);
  for (const parquet::arrow::SchemaField& child : field.children) AddLeaves(child, leaves);
}

class ParquetFile final : public io::ColumnarFile {
 public:
  ParquetFile(std::shared_ptr<const io::ReadableFile> file, std::string name)
      : input_(std::make_shared<ArrowInput>(std::move(file))), name_(std::move(name)) {
    const auto reader = NewReader(1);
    metadata_ = reader->parquet_reader()->metadata();
    std::shared_ptr<arrow::Schema> schema;
    Check(reader->GetSchema(&schema));
    Check(arrow::ExportSchema(*schema, &schema_));
  }
  ParquetFile(const ParquetFile&) = delete;
  ParquetFile& operator=(const ParquetFile&) = delete;
  ~ParquetFile() override { schema_.release(&schema_); }

  const ArrowSchema& schema() const override { return schema_; }

  std::vector<uint64_t> GroupSizes() const override {
    std::vector<uint64_t> sizes(static_cast<size_t>(metadata_->num_row_groups()));
    for (size_t group = 0; group < sizes.size(); ++group)
      sizes[group] =
          static_cast<uint64_t>(metadata_->RowGroup(static_cast<int>(group))->num_rows());
    return sizes;
  }

  void Read(size_t group, const std::vector<bool>& wanted, ArrowArrayStream& out) override try {
    auto reader = NewReader(BatchRows(static_cast<int>(group)));
    std::vector<int> leaves;
    for (size_t column = 0; column < wanted.size(); ++column) {
      if (wanted[column]) AddLeaves(reader->manifest().schema_fields[column], leaves);
    }
    auto batches = reader->GetRecordBatchReader({static_cast<int>(group)}, leaves);
    Check(batches.status());
    Check(arrow::ExportRecordBatchReader(
        std::make_shared<GroupBatches>(std::move(reader), std::move(*batches)), &out));
  } catch (const parquet::ParquetException& error) {
    Check(arrow::Status::Invalid(error.what()));
  }

 private:
  // A batch of about a megabyte is still in the cache when its rows are taken.
  int64_t BatchRows(int group) const {
    const auto facts = metadata_->RowGroup(group);
    const int64_t row_bytes = facts->total_byte_size() / std::max<int64_t>(facts->num_rows(), 1);
    return std::clamp<int64_t>((int64_t{1} << 20) / std::max<int64_t>(row_bytes, 1), 256, 4096);
  }

  std::unique_ptr<parquet::arrow::FileReader> NewReader(int64_t batch_rows) const {
    // Pages are read as they are needed, and not a whole group at once.
    parquet::ReaderProperties reading;
    reading.enable_buffered_stream();
    reading.set_buffer_size(256 << 10);
    reading.set_page_checksum_verification(true);
    parquet::ArrowReaderProperties converting;
    converting.set_pre_buffer(false);
    converting.set_batch_size(batch_rows);
    // Nanoseconds reach only to the year 2262, and warehouses write 9999 for "never".
    converting.set_coerce_int96_timestamp_unit(arrow::TimeUnit::MICRO);

    parquet::arrow::FileReaderBuilder builder;
    Check(builder.Open(input_, reading, metadata_));
    std::unique_ptr<parquet::arrow::FileReader> reader;
    Check(builder.properties(converting)->Build(&reader));
    return reader;
  }

  void Check(const arrow::Status& status) const {
    if (!status.ok())
      throw InputError("{}: cannot read it as Parquet: {}", name_, status.message());
  }

  std::shared_ptr<ArrowInput> input_;
  std::string name_;
  std::shared_ptr<parquet::FileMetaData> metadata_;
  ArrowSchema schema_{};
};

}  // namespace

std::shared_ptr<io::ColumnarFile> OpenParquetFile(std::shared_ptr<const io::ReadableFile> file,
                                                  const std::string& name) {
  return std::make_shared<ParquetFile>(std::move(file), name);
}

}  // namespace rowmill::arrow_plugin
