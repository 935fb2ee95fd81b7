#include "data/columnar/columnar_reader.h"

#include <algorithm>
#include <filesystem>
#include <utility>

#include "base/os/interrupt.h"
#include "base/text.h"
#include "data/formats/keyed_record.h"
#include "data/text/table_layout.h"
#include "data/text/text_reader.h"

namespace rowmill::data {
namespace {

std::shared_ptr<io::ColumnarFile> OpenColumnarFile(const InputFile& input) {
  if (input.frame != nullptr || input.is_pipe) return input.frame;
  std::shared_ptr<const io::ReadableFile> file = input.Open();
  // A file with no rows has only its footer after the mark, and that starts in the same way.
  if (io::ReadStart(*file, kParquetSignature.size()) != kParquetSignature) return nullptr;
  return io::ArrowLibrary::Get(input.path).open_parquet(std::move(file), input.path);
}

// Folders such as day=5, which Spark makes, are columns. Those above the folder that was named
// count only if a model has learnt them, so that one day can be added to a model of many.
void AddPartitions(const InputFile& input, FunctionRef<bool(const std::string&)> is_known,
                   std::vector<PackedColumn>& columns) {
  if (input.frame != nullptr) return;
  const std::string path = std::filesystem::path(io::AbsolutePath(input.path)).parent_path();
  const std::vector<std::string_view> folders = Split(path, '/');
  const size_t below = input.subfolder.empty() ? 0 : Split(input.subfolder, '/').size();
  for (size_t i = 0; i < folders.size(); ++i) {
    const size_t equals = folders[i].find('=');
    if (equals == std::string_view::npos) continue;
    const std::string name = TextOfBytes(PercentDecoded(folders[i].substr(0, equals)));
    const std::string value = TextOfBytes(PercentDecoded(folders[i].substr(equals + 1)));
    if ((i + below < folders.size() && !is_known(name)) ||
        std::ranges::count(columns, name, &PackedColumn::name) != 0) {
      continue;
    }
    columns.push_back(
        {.name = name,
         .constant = value == "__HIVE_DEFAULT_PARTITION__" ? "" : std::string(Trim(value))});
  }
}

}  // namespace

std::shared_ptr<ColumnarTable> ColumnarTable::Open(const InputFile& input, const Reading& reading) {
  const std::shared_ptr<io::ColumnarFile> file = OpenColumnarFile(input);
  if (file == nullptr) return nullptr;
  const ArrowSchema& schema = file->schema();
  if (std::string_view(schema.format) != "+s" || schema.n_children == 0)
    throw InputError("{}: this is not a table of named columns", input.name());

  auto table = std::make_shared<ColumnarTable>();
  table->file = file;
  table->group_sizes = file->GroupSizes();
  const auto is_known = [&](const std::string& name) {
    return reading.expected && std::ranges::count(reading.expected->names, name) != 0;
  };
  for (int64_t i = 0; i < schema.n_children; ++i) {
    const std::string name = schema.children[i]->name == nullptr ? "" : schema.children[i]->name;
    // pandas saves its row labels as columns, which its frames do not have.
    const bool is_row_label = name.starts_with("__index_level_");
    const bool is_wanted = !is_row_label && (!reading.wants || reading.wants(name));
    table->wanted_fields.push_back(is_wanted);
    if (is_wanted) {
      ListPackedColumns(ArrowType::Of(*schema.children[i], input.name()), is_known, table->columns);
    } else if (!is_row_label) {
      table->columns.push_back({.name = name, .constant = ""});
    }
  }
  AddPartitions(input, is_known, table->columns);
  if (table->columns.empty() || table->columns.size() > kMaxColumns) {
    throw InputError("{}: it has {} columns, and there can be from 1 to {}", input.name(),
                     FormatCount(table->columns.size()), FormatCount(kMaxColumns));
  }

  FileLayout& layout = *(table->layout = std::make_shared<FileLayout>());
  layout.name = input.name();
  TextRow names;
  for (const PackedColumn& column : table->columns) names.emplace_back(Trim(column.name));
  layout.columns = NamesFromHeader(names);
  layout.format = layout.columns.format = Format::kColumnar;
  for (size_t i = 0; i < names.size(); ++i) {
    layout.columns.shapes[i].is_list = table->columns[i].form != PackedColumn::kCell;
    layout.columns.shapes[i].is_optional = table->columns[i].constant > "";
    layout.is_nested |= layout.columns.shapes[i].is_list;
  }
  if (layout.is_table()) {
    MatchColumns(reading.expected ? *reading.expected : layout.columns, 1, layout);
  } else if (reading.expected) {
    FindAbsent(*reading.expected, 1 << 30, layout);
  }
  return table;
}

ColumnarReader::ColumnarReader(std::shared_ptr<const ColumnarTable> table, size_t first_group,
                               size_t end_group)
    : table_(std::move(table)), next_group_(first_group), end_group_(end_group) {
  for (size_t group = first_group; group < end_group; ++group)
    all_rows_ += table_->group_sizes[group];
}

bool ColumnarReader::Next(RecordChunk& chunk) {
  // The rows of a chunk are filled a column at a time, so they must fit in the first-level cache.
  constexpr size_t kChunkBytes = 32 << 10;
  while (batch_ == nullptr || next_in_batch_ == batch_->length) {
    if (!NextBatch()) return false;
  }
  const size_t count = std::min<size_t>(chunk_rows_, batch_->length - next_in_batch_);
  packer_.value().Pack(*batch_, next_in_batch_, count, chunk);
  next_in_batch_ += static_cast<int64_t>(count);
  chunk.file = table_->layout;
  for (Record& record : chunk.records) {
    record.file = chunk.file.get();
    record.line = ++rows_read_;
    if (record.text.size() <= kMaxRecordBytes) continue;
    throw BadFile(
        chunk.file->name, record.line,
        fmt::format("the row is larger than {}, which is the limit", FormatBytes(kMaxRecordBytes)));
  }
  chunk_rows_ = std::max<size_t>(kChunkBytes * count / chunk.bytes.size(), 16);
  return true;
}

bool ColumnarReader::NextBatch() {
  ThrowIfInterrupted();
  batch_ = nullptr;
  streamed_batch_.reset();
  next_in_batch_ = 0;
  if (!stream_) {
    if (next_group_ == end_group_) return false;
    StartGroup(next_group_++);
    return true;
  }
  ArrowArrayStream& stream = stream_->value;
  ArrowArray& batch = streamed_batch_.emplace().value;
  CheckStream(stream, stream.get_next(&stream, &batch), table_->layout->name);
  if (batch.release != nullptr) {
    batch_ = &batch;
  } else {
    stream_.reset();
  }
  return true;
}

void ColumnarReader::StartGroup(size_t group) {
  const std::string& name = table_->layout->name;
  batch_ = table_->file->KeptBatch(group);
  ArrowOwner<ArrowSchema> streamed;
  if (batch_ == nullptr) {
    ArrowArrayStream& stream = stream_.emplace().value;
    table_->file->Read(group, table_->wanted_fields, stream);
    CheckStream(stream, stream.get_schema(&stream, &streamed.value), name);
  }
  const ArrowSchema& schema = batch_ == nullptr ? streamed.value : table_->file->schema();
  // A frame's batches have all its columns, of which some may be of types that are not read.
  const bool has_all = schema.n_children == std::ssize(table_->wanted_fields);
  ArrowType type{.kind = ArrowType::kStruct};
  for (int64_t i = 0; i < schema.n_children; ++i) {
    const bool is_wanted = !has_all || table_->wanted_fields[static_cast<size_t>(i)];
    type.children.push_back(is_wanted ? ArrowType::Of(*schema.children[i], name)
                                      : ArrowType{.name = std::string(1, '\0')});
  }
  packer_.emplace(std::move(type), table_->columns);
}

double ColumnarReader::progress() const {
  return static_cast<double>(rows_read_) /
         static_cast<double>(std::max({all_rows_, rows_read_, uint64_t{1}}));
}

void CheckStream(ArrowArrayStream& stream, int status, const std::string& source) {
  constexpr size_t kLongest = 500;
  if (status == 0) return;
  const char* message = stream.get_last_error(&stream);
  const std::string cause = message == nullptr ? SystemMessage(status) : message;
  throw InputError("{}: cannot read: {}", source,
                   Printable(cause.substr(0, cause.find(". Detail:")), kLongest));
}

}  // namespace rowmill::data
