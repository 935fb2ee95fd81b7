#include "checkpoint/warm_start/pretrained.h"

#include <algorithm>
#include <cmath>

#include "base/log.h"
#include "base/text.h"
#include "checkpoint/shard_writer.h"
#include "data/cells/values.h"
#include "data/source/table_reader.h"
#include "graph/load/npy_file.h"

namespace rowmill::checkpoint {
namespace {

// Returns whether to go on.
using Visit = FunctionRef<bool(const std::string& id, std::span<const float> vector)>;

// The reverse of the export's escapes for white space and the percent sign.
std::string UnescapeToken(std::string_view token) {
  return PercentDecoded(token,
                        [](uint8_t byte) { return byte != 0 && (byte <= ' ' || byte == '%'); });
}

// How the lines of a text file are written.
struct Layout {
  char separator = ' ';
  bool has_heading = false;
  bool names_columns = false;  // Each line starts with its column's name.
  std::string prefix;          // Of the wanted tokens, where those are COLUMN=VALUE.
};

std::vector<std::string> CellsOf(std::string_view line, char separator) {
  if (separator == ',') {
    const std::string padded = std::string(line).append(8, '\0');
    return data::SplitCells({padded.data(), line.size()}, data::Dialect());
  }
  std::vector<std::string> cells;
  for (const std::string_view cell : Split(separator == ' ' ? Trim(line) : line, separator))
    cells.emplace_back(cell);
  if (cells.size() > 2 && cells.back().empty()) cells.pop_back();
  return cells;
}

// `export` escapes its ids, and quotes none, so its lines are not read as a table's.
Layout Sniff(const data::InputFile& file, const std::string& encoding, const std::string& column) {
  std::vector<std::string> lines;
  data::TextReader(file, encoding)
      .ForEachLine(data::Dialect::kPlainLines, [&](const data::Record& line) {
        lines.emplace_back(line.text);
        return lines.size() < 3;
      });
  if (lines.empty()) throw InputError("{}: there are no vectors", file.name());
  const std::string& last = lines.back();
  Layout layout{last.find('\t') != last.npos                                    ? '\t'
                : std::ranges::count(last, ',') > std::ranges::count(last, ' ') ? ','
                                                                                : ' '};
  const std::vector<std::string> first = CellsOf(lines[0], layout.separator);
  const std::vector<std::string> second =
      CellsOf(lines[std::min<size_t>(1, lines.size() - 1)], layout.separator);
  // word2vec's two counts, names, or pandas' column numbers.
  layout.has_heading = (layout.separator == ' ' && first.size() == 2 &&
                        table::IdOf(first[1]).key + 1 == second.size()) ||
                       !data::ParseNumber(Trim(first.back())) ||
                       (first.size() > 2 && first[1] == "0" && first[2] == "1" &&
                        first.back() == std::to_string(first.size() - 2));
  layout.names_columns = layout.separator == '\t' && !column.empty() &&
                         (first[0] == column || (lines.size() > 1 && first[0] == second[0]));
  if (layout.separator == ' ' && !column.empty() && last.find('=') != last.npos) {
    data::TextReader(file, encoding)
        .ForEachLine(data::Dialect::kPlainLines, [&](const data::Record& line) {
          if (UnescapeToken(line.text).starts_with(column + '=')) layout.prefix = column + '=';
          return layout.prefix.empty();
        });
  }
  return layout;
}

// An id and then numbers, each in a column or together in a list.
void ReadColumnar(data::SourceFile& file, Visit visit) {
  data::TableReader table(file, {});
  for (size_t column = 1; column < table.columns().size(); ++column) table.KeepTyped(column);
  std::vector<float> vector;
  std::optional<size_t> width;
  bool goes_on = true;
  const auto add = [&](std::string_view cell) {
    vector.push_back(static_cast<float>(data::ParseNumber(cell).value_or(NAN)));
    if (!std::isfinite(vector.back()))
      throw data::BadValue("'{}' is not a finite number", Printable(data::TextOfCell(cell)));
  };
  const auto read = [&](data::TableReader::Cells cells) {
    if (!goes_on) return;
    vector.clear();
    for (const std::string_view cell : cells.subspan(1))
      std::ranges::for_each(data::IsBracketed(cell) ? data::ItemsOfVector(cell) : std::vector{cell},
                            add);
    if (vector.empty() || vector.size() != width.value_or(vector.size()))
      throw data::BadValue("found {} numbers, expected {}", vector.size(),
                           width ? std::to_string(*width) : "some");
    width = vector.size();
    goes_on = visit(std::string(cells[0]), vector);
  };
  table.ForEachRow(read, [] {});
}

void ReadText(const data::InputFile& input, const std::string& encoding, const std::string& column,
              Visit visit) {
  data::SourceFile file(input, encoding);
  if (file.table() != nullptr) return ReadColumnar(file, visit);
  const Layout layout = Sniff(input, encoding, column);
  bool is_heading = layout.has_heading;
  std::optional<size_t> width;
  std::vector<float> vector;
  file.text().ForEachLine(data::Dialect::kPlainLines, [&](const data::Record& line) {
    if (std::exchange(is_heading, false)) return true;
    const std::vector<std::string> cells = CellsOf(line.text, layout.separator);
    const size_t first = layout.names_columns ? 2 : 1;
    if (cells.size() <= first || cells.size() != first + width.value_or(cells.size() - first)) {
      throw InputError("{}:{}: found {} cells, expected an id and {} numbers", file.name(),
                       line.line, cells.size(), width ? std::to_string(*width) : "some");
    }
    width = cells.size() - first;
    if (layout.names_columns && data::UnescapeTsv(cells[0]) != column) return true;
    vector.clear();
    for (const std::string& cell : std::span(cells).subspan(first)) {
      vector.push_back(static_cast<float>(data::ParseNumber(Trim(cell)).value_or(NAN)));
      if (!std::isfinite(vector.back()))
        throw InputError("{}:{}: '{}' is not a finite number", file.name(), line.line,
                         Printable(cell));
    }
    std::string id = layout.separator == ' '   ? UnescapeToken(cells[0])
                     : layout.separator == ',' ? cells[0]
                                               : data::UnescapeTsv(cells[first - 1]);
    return !id.starts_with(layout.prefix) || visit(id.erase(0, layout.prefix.size()), vector);
  });
}

// The ids are in NAME.ids.tsv, or else they are the rows' numbers.
void ReadNpy(const std::string& path, const std::string& column, Visit visit) {
  const graph::NpyFile matrix(path);
  std::vector<float> vector(matrix.cols());
  uint64_t row = 0;
  const auto next = [&](const std::string& id) {
    matrix.Read(row++, vector);
    if (!std::ranges::all_of(vector, [](float x) { return std::isfinite(x); }))
      throw InputError("{}: row {} has a number that is not finite", path, row - 1);
    return visit(id, vector);
  };
  const std::string ids = path.substr(0, path.size() - 4) + ".ids.tsv";
  if (io::SystemFiles().Open(ids) == nullptr) {
    while (row < matrix.rows() && next(std::to_string(row))) continue;
    return;
  }
  bool goes_on = true;
  data::TextReader({ids}, "").ForEachLine(
      data::Dialect::kPlainLines, [&](const data::Record& line) {
        if (row == matrix.rows())
          throw InputError("{}: there are more ids than the {} rows of {}", ids, FormatCount(row),
                           path);
        const std::vector<std::string_view> cells = Split(line.text, '\t');
        if (cells.size() == 1 || column.empty() || data::UnescapeTsv(cells[0]) == column)
          return goes_on = next(data::UnescapeTsv(cells.back()));
        ++row;
        return true;
      });
  if (goes_on && row != matrix.rows())
    throw InputError("{}: there are {} ids for the {} rows of {}", ids, FormatCount(row),
                     FormatCount(matrix.rows()), path);
}

void Read(const PretrainedVectors& vectors, Visit visit) {
  const std::string path =
      io::IsFolder(vectors.path) ? io::JoinPath(vectors.path, "vectors.npy") : vectors.path;
  const std::vector<data::InputFile> files = data::FindInputFiles({path});
  if (files.size() != 1 || files[0].is_pipe)
    throw InputError("{}: --pretrained needs one file, and not a pipe", path);
  path.ends_with(".npy") ? ReadNpy(path, vectors.column, visit)
                         : ReadText(files[0], vectors.encoding, vectors.column, visit);
}

std::string FindPrefix(const PretrainedVectors& vectors) {
  PretrainedIds ids(vectors.path, vectors.column);
  Read(vectors, [&](const std::string& id, std::span<const float> /*vector*/) {
    ids.Add(id);
    return true;
  });
  return ids.ChoosePrefix(vectors.training_ids, vectors.type);
}

}  // namespace

size_t PretrainedVectors::Width() const {
  size_t width = 0;
  Read(*this, [&](const std::string& /*id*/, std::span<const float> vector) {
    width = vector.size();
    return false;
  });
  if (width == 0)
    throw InputError("{}: there are no vectors{}", path,
                     column.empty() ? "" : " for " + Printable(column));
  return width;
}

Snapshot SavePretrained(std::span<PretrainedVectors> files,
                        const std::vector<table::TableSpec>& specs, const SaveFolder& folder) {
  std::vector<table::Table> tables;
  for (table::TableSpec& spec : table::WithoutState(specs)) tables.emplace_back(std::move(spec));
  for (PretrainedVectors& file : files) {
    if (!file.prefix) file.prefix = FindPrefix(file);
    const std::string& prefix = *file.prefix;
    table::Table& table = tables[file.table];
    std::vector<float> row(table.spec().width);
    table::KeyList list{Buffer<table::Key>(1), Buffer<std::string_view>(1)};
    uint64_t repeats = 0;
    Read(file, [&](const std::string& text, std::span<const float> vector) {
      if (vector.size() > row.size())
        throw InputError("{}: the vectors have grown since training began", file.path);
      if (!text.starts_with(prefix)) return true;
      const table::Id id = table::IdOf(std::string_view(text).substr(prefix.size()));
      list.keys[0] = id.key;
      list.names[0] = id.name;
      uint32_t found = 0;
      table.Find(list.keys, &found);
      repeats += found != kernels::kNoRow ? 1 : 0;
      table.spec().initializer.Fill(id.key, row);
      std::ranges::copy(vector, row.begin());
      if (found == kernels::kNoRow) table.Restore(list, {row.data(), 1, row.size()}, {});
      return true;
    });
    log::InfoOnce(fmt::format("{}: {} pretrained vectors{}", file.path, FormatCount(table.size()),
                              repeats == 0 ? ""
                                           : fmt::format("; {} repeat an id, and the first counts",
                                                         FormatCount(repeats))));
  }
  std::vector<table::RowStream> streams(tables.size());
  std::ranges::transform(tables, streams.begin(), &table::Table::Whole);
  return {.shards = {WriteAsOneShard(folder, streams)}};
}

}  // namespace rowmill::checkpoint
