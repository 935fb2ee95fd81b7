#include "graph/load/npy_file.h"

#include <algorithm>
#include <cstring>
#include <vector>

#include "base/bytes.h"
#include "base/error.h"
#include "base/text.h"
#include "table/keys/key.h"
#include "table/table_spec.h"

namespace rowmill::graph {
namespace {

// What stands between `open` and `close` after `key` in the header's dictionary.
std::string_view Entry(std::string_view header, std::string_view key, char open, char close) {
  const size_t at = header.find(key);
  const size_t first = at == header.npos ? at : header.find(open, at + key.size());
  if (first == header.npos) return {};
  return Trim(header.substr(first + 1, header.find(close, first + 1) - first - 1));
}

}  // namespace

NpyFile::NpyFile(const std::string& path) : file_(io::SystemFiles().Open(path)) {
  constexpr size_t kLongestHeader = 4096;
  if (file_ == nullptr) throw InputError("{}: no such file", path);
  std::string header = io::ReadStart(*file_, kLongestHeader);
  if (!header.starts_with("\x93NUMPY") || header.size() < 12)
    throw InputError("{}: this is not a NumPy file", path);
  const size_t length_bytes = header[6] == 1 ? 2 : 4;
  std::memcpy(&start_, &header[8], length_bytes);
  start_ += 8 + length_bytes;
  header.resize(std::min<uint64_t>(header.size(), start_));

  const std::string_view type = Entry(header, "'descr'", '\'', '\'');
  item_bytes_ = type == "<f4" ? 4 : type == "<f8" ? 8 : 0;
  if (item_bytes_ == 0)
    throw InputError("{}: the array holds '{}', but must hold float32 or float64", path,
                     Printable(type));
  by_column_ = Entry(header, "'fortran_order'", ':', ',') == "True";
  const std::string_view shape = Entry(header, "'shape'", '(', ')');
  const std::vector<std::string_view> sizes = Split(shape, ',');
  const table::Id rows = table::IdOf(Trim(sizes.front()));
  const table::Id cols = table::IdOf(Trim(sizes.back()));
  if (sizes.size() != 2 || !rows.name.empty() || !cols.name.empty() || cols.key == 0 ||
      cols.key > table::TableSpec::kMaxWidth)
    throw InputError("{}: the array's shape is ({}), but it must be a matrix", path,
                     Printable(shape));
  rows_ = rows.key;
  cols_ = cols.key;
  if (start_ > file_->size() || rows_ > (file_->size() - start_) / item_bytes_ / cols_)
    throw InputError("{}: the file is truncated", path);
}

void NpyFile::Read(uint64_t row, std::span<float> out) const {
  std::vector<char> bytes(cols_ * item_bytes_);
  if (!by_column_) file_->Read(start_ + row * bytes.size(), bytes.size(), bytes.data());
  for (size_t col = 0; col < cols_; ++col) {
    char* item = &bytes[col * item_bytes_];
    if (by_column_) file_->Read(start_ + (col * rows_ + row) * item_bytes_, item_bytes_, item);
    out[col] =
        item_bytes_ == 4 ? LoadBytes<float>(item) : static_cast<float>(LoadBytes<double>(item));
  }
}

}  // namespace rowmill::graph
