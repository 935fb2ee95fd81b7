#include "export/export.h"

#include <fmt/compile.h>

#include <algorithm>
#include <filesystem>
#include <iterator>
#include <optional>
#include <span>
#include <utility>

#include "base/error.h"
#include "base/math.h"
#include "base/os/interrupt.h"
#include "base/text.h"
#include "checkpoint/output_guard.h"
#include "data/batch/count_keys.h"
#include "data/cells/values.h"
#include "eval/retrieval/stored_recommender.h"
#include "io/file_system.h"
#include "io/output_file.h"
#include "io/protobuf.h"
#include "kernels/elementwise.h"

namespace rowmill::exports {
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

std::string NpyHeader(uint64_t rows, size_t width, std::string_view type = "f4") {
  constexpr std::string_view kMagic("\x93NUMPY\x01\x00", 8);
  std::string text = fmt::format("{{'descr': '<{}', 'fortran_order': False, 'shape': ({}, {}), }}",
                                 type, rows, width);
  text.resize(RoundUp(kMagic.size() + 2 + text.size() + 1, 64) - kMagic.size() - 2, ' ');
  text.back() = '\n';
  return std::string(kMagic) + static_cast<char>(text.size() & 0xff) +
         static_cast<char>(text.size() >> 8) + text;
}

std::string_view BytesOf(std::span<const float> values) {
  return {reinterpret_cast<const char*>(values.data()), values.size_bytes()};
}

std::string DenseFileName(const table::TableSpec& table) {
  return "dense." + std::filesystem::path(table.name).filename().string() + ".npy";
}

bool HoldsAnExport(const std::string& folder) try {
  const auto file = io::SystemFiles().Open(io::JoinPath(folder, "model.json"));
  if (file == nullptr) return false;
  const Json model = ParseShallow(io::ReadAll(*file));
  if (model.contains("recommender")) return model["recommender"].contains("item_columns");
  return model.contains("graph") ? model["graph"].contains("id_width")
                                 : model.at("architecture").contains("table_dims");
} catch (const std::exception&) {
  return false;
}

// For a file that the user has not named, where no earlier export can have left it.
void RequireAbsent(const std::string& path) {
  if (io::SystemFiles().Open(path) == nullptr) return;
  throw InputError("{}: the export would replace this file. Move it, or choose another --out",
                   path);
}

// One table's part in an export.
struct Sheet {
  std::function<void(table::RowVisitor)> read;
  size_t table = 0;
  uint64_t rows = 0;
  size_t width = 0;                      // Of its vectors.
  const data::Column* column = nullptr;  // In a click model.
  std::string added_type;                // Goes before each id, as in "user:".
  std::string chosen_type;               // Only the ids that start so are written, and without it.
};

std::function<void(table::RowVisitor)> RowsOf(const checkpoint::SnapshotReader& reader,
                                              size_t table) {
  return [&reader, table](table::RowVisitor visit) { reader.Read(table, false, visit); };
}

class Exporter {
 public:
  Exporter(const checkpoint::ModelDirectory& directory, checkpoint::Manifest manifest,
           const std::vector<std::string>& columns)
      : manifest_(std::move(manifest)), reader_(directory.files(), directory.Tables(manifest_)) {
    manifest_.graph         ? AddGraphSheet(directory, columns)
    : manifest_.recommender ? AddTowers(directory, columns)
                            : AddColumns(columns);
    for (const Sheet& sheet : sheets_) {
      rows_ += sheet.rows;
      width_ = std::max(width_, sheet.width);
    }
  }

  uint64_t rows() const { return rows_; }

  void WriteTsv(const std::string& path) const {
    io::OutputFile out(path);
    ForEachRow([&](const Sheet& sheet, const std::string& value, std::span<const float> row) {
      WriteLine(TsvName(sheet, value), '\t', row, out);
    });
    out.Finish();
  }

  void WriteWord2vec(const std::string& path) const {
    io::OutputFile out(path);
    out.Write(fmt::format("{} {}\n", rows_, width_));
    ForEachRow([&](const Sheet& sheet, const std::string& value, std::span<const float> row) {
      const bool stands_alone = sheet.column == nullptr || (sheets_.size() == 1 && !value.empty());
      WriteLine(EscapeToken(stands_alone ? value : sheet.column->name + '=' + value), ' ', row,
                out);
    });
    out.Finish();
  }

  // STEM.npy and STEM.ids.tsv
  void WriteVectors(const std::string& stem) const {
    io::OutputFile vectors(stem + ".npy");
    io::OutputFile ids(stem + ".ids.tsv");
    vectors.Write(NpyHeader(rows_, width_));
    ForEachRow([&](const Sheet& sheet, const std::string& value, std::span<const float> row) {
      vectors.Write(BytesOf(row.first(width_)));
      ids.Write(TsvName(sheet, value) + '\n');
    });
    ids.Finish();
    vectors.Finish();
  }

  // For a click model, all that is needed to compute it elsewhere.
  void WriteFolder(const std::string& folder) const {
    std::vector<std::string> names = {"model.json", "vectors.npy", "vectors.ids.tsv"};
    if (FirstOrderWidth() != 0) names.emplace_back("first_order.npy");
    if (manifest_.architecture.has_counts())
      names.insert(names.end(), {"vectors.codes.npy", "counts.keys.npy", "counts.npy"});
    for (const table::TableSpec& table : manifest_.tables) {
      if (table.is_dense()) names.push_back(DenseFileName(table));
    }
    const bool is_new = !HoldsAnExport(folder);
    for (const std::string& name : names) {
      if (is_new) RequireAbsent(io::JoinPath(folder, name));
    }
    io::OutputFile description(io::JoinPath(folder, "model.json"));
    description.Write(Dump(manifest_.ModelToJson(), 1) + '\n');
    // A new folder gets this first, so that an export that is cut short is known for ours.
    if (is_new) description.Finish();

    WriteVectors(io::JoinPath(folder, "vectors"));
    if (const size_t width = FirstOrderWidth(); width != 0) {
      io::OutputFile weights(io::JoinPath(folder, "first_order.npy"));
      weights.Write(NpyHeader(rows_, width));
      ForEachRow([&](const Sheet& /*sheet*/, const std::string& /*value*/,
                     std::span<const float> row) { weights.Write(BytesOf(row.last(width))); });
      weights.Finish();
    }
    if (manifest_.architecture.has_counts()) WriteCounts(folder);
    for (size_t table = 0; table < manifest_.tables.size(); ++table) {
      if (manifest_.tables[table].is_dense()) WriteDense(table, folder);
    }
    description.Finish();
  }

 private:
  void AddColumns(const std::vector<std::string>& names) {
    const data::Schema& schema = manifest_.schema;
    const std::vector<size_t> columns = schema.TableColumns();
    const auto add = [&](size_t table) {
      if (!names.empty() && std::ranges::count(sheets_, table, &Sheet::table) != 0) return;
      // A model without vectors has its weights exported in their place.
      const size_t dim = manifest_.architecture.table_dims[table];
      sheets_.push_back({.read = RowsOf(reader_, table),
                         .table = table,
                         .rows = manifest_.snapshot.RowsOf(table),
                         .width = dim != 0 ? dim : manifest_.tables[table].width,
                         .column = &schema.columns[columns[table]]});
    };
    for (const std::string& name : names) add(schema.TableNamed(name, "columns"));
    for (size_t table = 0; names.empty() && table < columns.size(); ++table) add(table);
  }

  void AddGraphSheet(const checkpoint::ModelDirectory& directory,
                     const std::vector<std::string>& names) {
    const models::GraphModel& model = manifest_.graph.value();
    const bool relations =
        names == std::vector<std::string>{"relations"} && model.relations_table != nn::kNoTable;
    const bool has_all = relations || names.empty() || names == std::vector<std::string>{"nodes"};
    const std::vector<std::string>& types = model.schema.node_types;
    if (!has_all &&
        (names.size() > 1 || !model.schema.typed_ids || std::ranges::count(types, names[0]) == 0)) {
      throw InputError(
          "for a graph model, --columns is nodes or, for transe and distmult, relations{}",
          model.schema.typed_ids ? ". It may also be one of " + Printable(Join(types, ", "), 300)
                                 : "");
    }
    const checkpoint::SavedTables saved = directory.NodeVectors(manifest_);
    if (!model.layers.empty()) embeddings_.emplace(directory.files(), saved);
    const size_t table = relations ? model.relations_table : 0;
    Sheet& sheet =
        sheets_.emplace_back(Sheet{.read = RowsOf(embeddings_ ? *embeddings_ : reader_, table),
                                   .rows = saved.snapshot.RowsOf(table),
                                   .width = saved.specs[table].width});
    if (has_all) return;
    sheet.chosen_type = names[0] + ':';
    sheet.rows = 0;
    sheet.read([&](const table::RowPiece& rows) {
      for (size_t i = 0; i < rows.count; ++i)
        sheet.rows += rows.list.names[i].starts_with(sheet.chosen_type) ? 1 : 0;
    });
  }

  void AddTowers(const checkpoint::ModelDirectory& directory,
                 const std::vector<std::string>& names) {
    const eval::StoredRecommender& stored =
        recommender_.emplace(directory, manifest_, ThreadPool::InPlace());
    if (names.size() > 1 || (names.size() == 1 && names[0] != "user" && names[0] != "item"))
      throw InputError("for a recommender, --columns is user or item. Without it, you get both");
    for (const data::Side side : {data::Side::kUsers, data::Side::kItems}) {
      if (!names.empty() && names[0] != NameOf(side)) continue;
      const data::Catalogue& catalogue = stored.catalogue();
      sheets_.push_back(
          {.read = [&stored, side](table::RowVisitor visit) { stored.ReadVectors(side, visit); },
           .rows = (side == data::Side::kUsers ? catalogue.users : catalogue.items).size(),
           .width = stored.recommender().item_vectors().cols,
           .added_type = names.empty() ? fmt::format("{}:", NameOf(side)) : ""});
    }
  }

  size_t FirstOrderWidth() const {
    return manifest_.is_of_clicks() ? manifest_.architecture.first_order_width() : 0;
  }

  static std::string TsvName(const Sheet& sheet, const std::string& value) {
    return (sheet.column == nullptr ? "" : data::EscapeTsv(sheet.column->name) + '\t') +
           data::EscapeTsv(value);
  }

  // Calls visit(sheet, value, row). The row is a vector, padded to width_, then any first-order
  // weights.
  template <class Visit>
  void ForEachRow(const Visit& visit) const {
    const size_t first_order = FirstOrderWidth();
    for (const Sheet& sheet : sheets_) {
      std::vector<float> row(width_ + first_order);
      sheet.read([&](const table::RowPiece& rows) {
        ThrowIfInterrupted();
        for (size_t i = 0; i < rows.weights.rows; ++i) {
          std::copy_n(rows.weights[i], sheet.width, row.data());
          std::copy_n(rows.weights[i] + rows.weights.cols - first_order, first_order,
                      row.data() + width_);
          const table::Id id{rows.list.keys[i], rows.list.names[i]};
          if (sheet.column != nullptr) {
            visit(sheet, sheet.column->ValueOf(id), row);
          } else if (id.name.starts_with(sheet.chosen_type)) {
            visit(sheet, sheet.added_type + table::TextOf(id).substr(sheet.chosen_type.size()),
                  row);
          }
        }
      });
    }
  }

  void WriteLine(std::string line, char separator, std::span<const float> row,
                 io::OutputFile& out) const {
    for (const float weight : row.first(width_))
      fmt::format_to(std::back_inserter(line), FMT_COMPILE("{}{}"), separator, weight);
    out.Write(line += '\n');
  }

  void WriteCounts(const std::string& folder) const {
    io::OutputFile codes(io::JoinPath(folder, "vectors.codes.npy"));
    codes.Write(NpyHeader(rows_, 1, "u8"));
    for (const Sheet& sheet : sheets_) {
      sheet.read([&](const table::RowPiece& rows) {
        for (size_t i = 0; i < rows.count; ++i)
          codes.Write(protobuf::RawBytes(data::CountCodeOf(rows.list.keys[i])));
      });
    }
    codes.Finish();

    const nn::Architecture& model = manifest_.architecture;
    const uint64_t count = manifest_.snapshot.RowsOf(model.counts_table());
    const size_t width = kernels::CountFeaturesFor(model.outputs());
    io::OutputFile keys(io::JoinPath(folder, "counts.keys.npy"));
    io::OutputFile features(io::JoinPath(folder, "counts.npy"));
    keys.Write(NpyHeader(count, 1, "u8"));
    features.Write(NpyHeader(count, width));
    reader_.Read(model.counts_table(), false, [&](const table::RowPiece& rows) {
      ThrowIfInterrupted();
      std::vector<float> values(rows.count * width);
      kernels::CountFeatures(rows.weights, model.count_priors, {values.data(), rows.count, width});
      features.Write(BytesOf(values));
      for (size_t i = 0; i < rows.count; ++i) keys.Write(protobuf::RawBytes(rows.list.keys[i]));
    });
    keys.Finish();
    features.Finish();
  }

  void WriteDense(size_t table, const std::string& folder) const {
    const table::TableSpec& spec = manifest_.tables[table];
    const MatrixBuffer matrix = reader_.ReadDense(table, /*with_state=*/false);
    io::OutputFile out(io::JoinPath(folder, DenseFileName(spec)));
    out.Write(NpyHeader(spec.dense_rows, spec.width));
    out.Write(BytesOf({matrix.view().data, spec.dense_rows * spec.width}));
    out.Finish();
  }

  const checkpoint::Manifest manifest_;
  const checkpoint::SnapshotReader reader_;
  std::optional<checkpoint::SnapshotReader> embeddings_;
  std::optional<eval::StoredRecommender> recommender_;
  std::vector<Sheet> sheets_;
  size_t width_ = 0;
  uint64_t rows_ = 0;
};

}  // namespace

OptionList ExportOptions::List() {
  return {
      {.name = "to",
       .target = &to,
       .placeholder = "FORMAT",
       .help = "The rows as tsv, npy or word2vec; serving, a model with 8-bit rows; the dense "
               "layers as onnx, or as int8 tflite; or the whole model as onnx-full",
       .choices = {"tsv", "npy", "word2vec", "serving", "onnx", "onnx-full", "tflite"}},
      {"out", &out, "PATH",
       "The file to write. For npy, a folder for the whole model, or NAME.npy for the vectors "
       "alone"},
      {"columns", &columns, "COLS",
       "Only these columns' rows. For a recommender: user or item. For a graph model: nodes "
       "(default), relations or a node type"},
      Option::Files("data", &data,
                    "For tflite: rows like those that it will score, to calibrate on"),
  };
}

void ExportOptions::Check() const {
  if (to.empty() || out.empty()) throw InputError("--to and --out are required");
  if (to == "npy" && out == "-")
    throw InputError("--to npy writes several files, so --out must be a folder or NAME.npy");
  if (to == "tflite" && data.empty())
    throw InputError("--to tflite needs --data: rows to calibrate the int8 ranges on");
  if (to != "tflite" && !data.empty()) throw InputError("--data is only for --to tflite");
  if (is_of_layers() && !columns.empty())
    throw InputError("--columns chooses rows, and --to {} has no such choice", to);
  checkpoint::RequireReplaceable(out, data::FindInputFiles(data));
}

uint64_t Export(const checkpoint::ModelDirectory& directory, const ExportOptions& options) {
  std::optional<Exporter> opened;
  directory.Open([&](const checkpoint::Manifest& manifest) {
    opened.emplace(directory, manifest, options.columns);
  });
  const Exporter& exporter = opened.value();
  if (options.to == "tsv") {
    exporter.WriteTsv(options.out);
  } else if (options.to == "word2vec") {
    exporter.WriteWord2vec(options.out);
  } else if (options.out.ends_with(".npy")) {
    const std::string stem = options.out.substr(0, options.out.size() - 4);
    if (io::SystemFiles().Open(options.out) == nullptr) RequireAbsent(stem + ".ids.tsv");
    exporter.WriteVectors(stem);
  } else {
    exporter.WriteFolder(options.out);
  }
  return exporter.rows();
}

}  // namespace rowmill::exports
