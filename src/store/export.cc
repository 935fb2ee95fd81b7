#include "store/export.h"

#include <fmt/compile.h>

#include <algorithm>
#include <filesystem>
#include <iterator>
#include <optional>
#include <span>

#include "base/error.h"
#include "base/interrupt.h"
#include "base/math.h"
#include "base/output_file.h"
#include "data/values.h"

namespace rowmill {
namespace {

// A word2vec token holds no white space.
std::string EscapeToken(std::string_view text) {
  std::string escaped;
  for (const char c : text) {
    const auto byte = static_cast<unsigned char>(c);
    escaped += byte <= ' ' || c == '%' ? fmt::format("%{:02X}", byte) : std::string(1, c);
  }
  return escaped;
}

std::string NpyHeader(uint64_t rows, size_t width) {
  constexpr std::string_view kMagic("\x93NUMPY\x01\x00", 8);
  std::string text =
      fmt::format("{{'descr': '<f4', 'fortran_order': False, 'shape': ({}, {}), }}", rows, width);
  text.resize(RoundUp(kMagic.size() + 2 + text.size() + 1, 64) - kMagic.size() - 2, ' ');
  text.back() = '\n';
  return std::string(kMagic) + static_cast<char>(text.size() & 0xff) +
         static_cast<char>(text.size() >> 8) + text;
}

std::string_view BytesOf(std::span<const float> values) {
  return {reinterpret_cast<const char*>(values.data()), values.size_bytes()};
}

class Exporter {
 public:
  Exporter(const Manifest& manifest, const SnapshotReader& reader,
           const std::vector<std::string>& columns)
      : manifest_(manifest), reader_(reader), table_columns_(manifest.schema.TableColumns()) {
    for (const std::string& name : columns) {
      const size_t table = manifest.schema.TableNamed(name, "columns");
      if (std::ranges::count(tables_, table) == 0) tables_.push_back(table);
    }
    for (size_t table = 0; columns.empty() && table < table_columns_.size(); ++table)
      tables_.push_back(table);
    for (const size_t table : tables_) {
      rows_ += manifest.snapshot.RowsOf(table);
      width_ = std::max(width_, VectorWidth(table));
    }
  }

  uint64_t rows() const { return rows_; }

  void WriteTsv(const std::string& path) const {
    OutputFile out(path);
    ForEachRow(
        [&](const std::string& column, const std::string& value, std::span<const float> row) {
          WriteLine(EscapeTsv(column) + '\t' + EscapeTsv(value), '\t', row, out);
        });
    out.Finish();
  }

  void WriteWord2vec(const std::string& path) const {
    OutputFile out(path);
    out.Write(fmt::format("{} {}\n", rows_, width_));
    ForEachRow([&](const std::string& column, const std::string& value,
                   std::span<const float> row) {
      WriteLine(EscapeToken(tables_.size() == 1 && !value.empty() ? value : column + '=' + value),
                ' ', row, out);
    });
    out.Finish();
  }

  // STEM.npy and STEM.ids.tsv
  void WriteVectors(const std::string& stem) const {
    OutputFile vectors(stem + ".npy");
    OutputFile ids(stem + ".ids.tsv");
    vectors.Write(NpyHeader(rows_, width_));
    ForEachRow(
        [&](const std::string& column, const std::string& value, std::span<const float> row) {
          vectors.Write(BytesOf(row.first(width_)));
          ids.Write(EscapeTsv(column) + '\t' + EscapeTsv(value) + '\n');
        });
    ids.Finish();
    vectors.Finish();
  }

  // All that is needed to compute the model elsewhere.
  void WriteFolder(const std::string& folder) const {
    WriteVectors(JoinPath(folder, "vectors"));
    if (const size_t width = manifest_.architecture.first_order_width(); width != 0) {
      OutputFile weights(JoinPath(folder, "first_order.npy"));
      weights.Write(NpyHeader(rows_, width));
      ForEachRow([&](const std::string& /*column*/, const std::string& /*value*/,
                     std::span<const float> row) { weights.Write(BytesOf(row.last(width))); });
      weights.Finish();
    }
    for (size_t table = table_columns_.size(); table < manifest_.tables.size(); ++table)
      WriteDense(table, folder);
    OutputFile description(JoinPath(folder, "model.json"));
    description.Write(Dump({{"schema", manifest_.schema.ToJson()},
                            {"architecture", manifest_.architecture.ToJson()}},
                           1) +
                      '\n');
    description.Finish();
  }

 private:
  // A model without vectors has its weights exported in their place.
  size_t VectorWidth(size_t table) const {
    const size_t dim = manifest_.architecture.table_dims[table];
    return dim != 0 ? dim : manifest_.tables[table].width;
  }

  // Calls visit(column, value, row). The row is a vector, padded to width_, then any first-order
  // weights.
  template <class Visit>
  void ForEachRow(const Visit& visit) const {
    const size_t first_order = manifest_.architecture.first_order_width();
    for (const size_t table : tables_) {
      const Column& column = manifest_.schema.columns[table_columns_[table]];
      std::vector<float> row(width_ + first_order);
      reader_.Read(table, false, [&](const SnapshotReader::Rows& rows) {
        ThrowIfInterrupted();
        for (size_t i = 0; i < rows.weights.rows; ++i) {
          std::copy_n(rows.weights[i], VectorWidth(table), row.data());
          std::copy_n(rows.weights[i] + rows.weights.cols - first_order, first_order,
                      row.data() + width_);
          visit(column.name, column.ValueOf({rows.list.keys[i], rows.list.names[i]}), row);
        }
      });
    }
  }

  void WriteLine(std::string line, char separator, std::span<const float> row,
                 OutputFile& out) const {
    for (const float weight : row.first(width_))
      fmt::format_to(std::back_inserter(line), FMT_COMPILE("{}{}"), separator, weight);
    out.Write(line += '\n');
  }

  void WriteDense(size_t table, const std::string& folder) const {
    const TableSpec& spec = manifest_.tables[table];
    std::vector<float> matrix(spec.dense_rows * spec.width);
    reader_.Read(table, false, [&](const SnapshotReader::Rows& rows) {
      for (size_t i = 0; i < rows.weights.rows; ++i) {
        const Key row = rows.list.keys[i];
        if (row < spec.dense_rows)
          std::copy_n(rows.weights[i], spec.width, &matrix[row * spec.width]);
      }
    });
    OutputFile out(
        JoinPath(folder, "dense." + std::filesystem::path(spec.name).filename().string() + ".npy"));
    out.Write(NpyHeader(spec.dense_rows, spec.width));
    out.Write(BytesOf(matrix));
    out.Finish();
  }

  const Manifest& manifest_;
  const SnapshotReader& reader_;
  std::vector<size_t> table_columns_;
  size_t width_ = 0;
  std::vector<size_t> tables_;
  uint64_t rows_ = 0;
};

}  // namespace

OptionList ExportOptions::List() {
  return {
      {.name = "to",
       .target = &to,
       .placeholder = "FORMAT",
       .help = "tsv, npy or word2vec",
       .choices = {"tsv", "npy", "word2vec"}},
      {"out", &out, "PATH",
       "The file to write. For npy, a folder for the whole model, or NAME.npy for the vectors "
       "alone"},
      {"columns", &columns, "COLS", "Only these columns' rows. Default: all"},
  };
}

uint64_t Export(const ModelDirectory& directory, const ExportOptions& options) {
  if (options.to.empty() || options.out.empty()) throw InputError("--to and --out are required");
  std::optional<SnapshotReader> reader;
  const Manifest manifest = directory.Open(
      [&](const Manifest& m) { reader.emplace(directory.files(), directory.Tables(m)); });
  const Exporter exporter(manifest, reader.value(), options.columns);
  if (options.to == "tsv") {
    exporter.WriteTsv(options.out);
  } else if (options.to == "word2vec") {
    exporter.WriteWord2vec(options.out);
  } else if (options.out.ends_with(".npy")) {
    exporter.WriteVectors(options.out.substr(0, options.out.size() - 4));
  } else {
    exporter.WriteFolder(options.out);
  }
  return exporter.rows();
}

}  // namespace rowmill
