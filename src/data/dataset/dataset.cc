#include "data/dataset/dataset.h"

#include <algorithm>
#include <numeric>
#include <set>
#include <unordered_map>
#include <unordered_set>
#include <utility>

#include "base/bytes.h"
#include "base/lanes.h"
#include "base/log.h"
#include "base/text.h"
#include "base/wire/wire.h"
#include "data/source/record_reader.h"

namespace rowmill::data {
namespace {

// Null `layout` if the file holds no record.
OpenedFile OpenForIndex(const InputFile& input, const Reading& reading) {
  if (const auto table = ColumnarTable::Open(input, reading))
    return {.input = input, .layout = table->layout, .table = table};
  TextReader reader(input, reading.options.encoding);
  const auto layout =
      reader.Sniff([&](const FileStart& start) { return SniffLayout(start, reading); });
  return {.input = input,
          .layout = layout,
          .has_ranges =
              layout != nullptr && reader.is_as_stored() && layout->format != Format::kTfRecord};
}

// In libsvm and MultiSlot every record has the same keys.
bool NamesItsKeys(const FileLayout& file) {
  return file.format != Format::kDelimited && file.format != Format::kColumnar &&
         file.format != Format::kLibsvm && file.format != Format::kMultiSlot;
}

[[noreturn]] void ThrowFault(const Dataset::File& file, const Piece& piece,
                             const PieceIndex& index) {
  if (index.fault_line)
    throw BadFile(file.input.name(), piece.lines_before + *index.fault_line, index.fault);
  if (index.is_input_fault) throw InputError("{}", index.fault);
  throw Error("{}", index.fault);
}

}  // namespace

Dataset::Dataset(const std::vector<InputFile>& inputs, Options options, ThreadPool& pool)
    : options_(std::move(options)), pool_(pool), scratch_(scratch_folder()) {
  const bool knows_columns = columns().has_value();
  Open(inputs);
  CutIntoPieces();
  Index();
  Number();
  KeepFiles([](const File& file) { return file.records.size() != 0; });
  if (size() == 0) RefuseEmptyInput(inputs);
  if (!knows_columns && columns()) UniteColumns();
  if (!columns()) ListFirstWithKeys();
  for (const File& file : files_) fingerprint_ = Mix(fingerprint_ + file.hash);
}

// The first table's columns help to tell the others' headers.
void Dataset::Open(const std::vector<InputFile>& inputs) {
  Reading& reading = options_.reading;
  std::vector<OpenedFile> opened(inputs.size());
  size_t first = 0;
  for (bool has_layout = reading.expected.has_value(); first < inputs.size() && !has_layout;
       ++first) {
    const auto& layout = (opened[first] = OpenForIndex(inputs[first], reading)).layout;
    has_layout = layout != nullptr;
    if (has_layout && layout->is_table()) reading.expected = layout->columns;
  }
  pool_.ForEach("open file", inputs.size() - first,
                [&](size_t i) { opened[first + i] = OpenForIndex(inputs[first + i], reading); });
  for (OpenedFile& file : opened) {
    if (file.layout == nullptr) continue;
    if (!reading.expected && file.layout->format == Format::kDelimited)
      RefuseTableAfterKeyed(*file.layout);
    // If other columnar files have lists, one without lists is read as keyed records too.
    if (!reading.expected && file.table != nullptr) file.layout->is_nested = true;
    constexpr size_t kMostOpenFiles = 64;
    if (file.is_sought() && opened.size() <= kMostOpenFiles) file.handle = file.input.Open();
    total_bytes_ += file.input.bytes;
    files_.push_back({std::move(file)});
  }
}

void Dataset::UniteColumns() {
  ColumnNames all = columns().value();
  TextMap<size_t> known;
  for (size_t i = 0; i < all.names.size(); ++i) known.emplace(LooseName(all.names[i]), i);
  for (const File& file : files_) {
    const ColumnNames& own = file.layout->columns;
    if (!all.from_header || !own.from_header || !file.layout->is_table()) continue;
    for (size_t i = 0; i < own.names.size(); ++i) {
      if (known.emplace(LooseName(own.names[i]), all.names.size()).second)
        all.Add(own.names[i], own.shapes[i]);
    }
  }
  SetColumns(all);
  std::set<std::vector<std::string>> mentioned;
  for (const File& file : files_) {
    if (!file.layout->is_table()) continue;
    const std::vector<size_t>& places = file.layout->places;
    std::vector<std::string> absent;
    for (size_t i = 0; i < places.size(); ++i) {
      if (places[i] != FileLayout::kAbsent) continue;
      absent.push_back(all.names[i]);
      all.shapes[i].is_optional = true;
    }
    // More likely it is another table that has strayed among the data.
    if (absent.size() * 2 > places.size()) {
      throw InputError("{}: it lacks most of the columns that the other files have: {}",
                       file.input.name(), Printable(Join(absent, ", "), 300));
    }
    if (absent.empty() || !mentioned.insert(absent).second) continue;
    log::InfoOnce(fmt::format("{}: what it lacks counts as missing, here and in other files: {}",
                              file.input.name(), Printable(Join(absent, ", "), 300)));
  }
  options_.reading.expected = std::move(all);
}

void Dataset::SetColumns(ColumnNames columns) {
  for (const File& file : files_) {
    FileLayout& layout = *file.layout;
    if (layout.is_table()) {
      MatchColumns(columns, layout.first_line, layout);
    } else if (const std::optional<ColumnNames>& before = options_.reading.expected;
               before && !layout.places.empty()) {
      // What a keyed file was found to lack, it still lacks.
      std::vector<size_t> places = PlacesByName(before->names, columns.names);
      for (size_t& place : places) place = place < layout.places.size() ? layout.places[place] : 0;
      layout.places = std::move(places);
    }
  }
  options_.reading.expected = std::move(columns);
}

void Dataset::LearnNumberStyles(std::span<const Record> sample) {
  std::unordered_map<const FileLayout*, std::vector<std::string_view>> texts;
  std::unordered_set<const FileLayout*> has_marks;
  for (const Record& record : sample) {
    const FileLayout& file = *record.file;
    if (file.format != Format::kDelimited || !file.numbers.columns.empty()) continue;
    texts[&file].push_back(record.text);
    if (MayHaveNumberMarks(record.text, file.dialect)) has_marks.insert(&file);
  }
  const ColumnNames& expected = columns().value();
  for (const File& each : files_) {
    FileLayout& file = *each.layout;
    if (!has_marks.contains(&file)) continue;
    std::vector<std::vector<std::string>> rows;
    for (const std::string_view text : texts[&file]) rows.push_back(SplitCells(text, file.dialect));
    file.numbers =
        SniffNumberStyle(rows, file, options_.reading.options.decimal, expected.decimal_mark);
    MatchColumns(expected, file.first_line, file);
  }
}

// No result depends on the sizes that are chosen here.
void Dataset::CutIntoPieces() {
  const uint32_t lanes = options_.lanes;
  const uint32_t busy = std::min(workers().size(), lanes);
  std::vector<uint32_t> owner_of_lane(lanes);
  for (uint32_t rank = 0; rank < busy; ++rank) {
    const LaneRange own = LanesOf(rank, workers().size(), lanes);
    std::fill(&owner_of_lane[own.begin], owner_of_lane.data() + own.end, rank);
  }

  // Records are not counted yet, so bytes must suggest who will train on a piece.
  const uint64_t piece_bytes = std::clamp<uint64_t>(total_bytes_ / busy / 64, 1 << 10, 16 << 20);
  double bytes_before = 0;
  const auto add = [&](const Piece& piece, double bytes) {
    const double middle = (bytes_before + bytes / 2) / static_cast<double>(total_bytes_ + 1);
    const uint32_t owner = owner_of_lane[std::min<size_t>(middle * lanes, lanes - 1)];
    indexers_.push_back(files_[piece.file].is_sought() ? (owner + 1) % busy : owner);
    pieces_.push_back(piece);
    bytes_before += bytes;
  };
  for (size_t i = 0; i < files_.size(); ++i) {
    const File& file = files_[i];
    const auto bytes = static_cast<double>(file.input.bytes);
    if (file.table != nullptr) {
      const std::vector<uint64_t>& sizes = file.table->group_sizes;
      const auto rows = static_cast<double>(std::reduce(sizes.begin(), sizes.end(), uint64_t{1}));
      for (size_t group = 0; group < sizes.size(); ++group)
        add({.file = i, .group = group}, bytes * static_cast<double>(sizes[group]) / rows);
    } else if (file.has_ranges) {
      // Each request to a store costs a round trip.
      const uint64_t step =
          file.is_sought() ? piece_bytes : std::max<uint64_t>(piece_bytes, 1 << 20);
      for (uint64_t at = file.layout->first_byte; at < file.input.bytes; at += step) {
        const uint64_t end = std::min(at + step, file.input.bytes);
        add({.file = i, .range = {at, end}}, static_cast<double>(end - at));
      }
    } else {
      add({.file = i}, bytes);
    }
  }
}

ScanOptions Dataset::OptionsFor(const File& file, RecordRange kept) const {
  // The index is then at most about 100 MiB for each worker.
  constexpr uint64_t kMostBlocks = 1 << 21;
  const uint64_t growth = file.has_ranges ? 1 : 4;
  return {.encoding = options_.reading.options.encoding,
          .block_bytes = std::max<uint64_t>(total_bytes_ * growth / kMostBlocks, 2 << 10),
          .lists_keys = !columns() && !indexers_.empty() && NamesItsKeys(*file.layout),
          .kept = kept};
}

// A range of text is taken to start at its first line. If the range before it shows that line to
// lie within a quoted cell, it is scanned again from the right place.
void Dataset::Index() {
  std::vector<size_t> unscanned(pieces_.size());
  std::iota(unscanned.begin(), unscanned.end(), 0);
  while (!unscanned.empty()) {
    Scan(std::exchange(unscanned, {}));
    uint64_t lines = 0;
    for (size_t i = 0; i < pieces_.size(); ++i) {
      Piece& piece = pieces_[i];
      const File& file = files_[piece.file];
      const bool is_first = i == 0 || pieces_[i - 1].file != piece.file;
      if (is_first) lines = file.layout->first_line;
      piece.lines_before = std::exchange(lines, lines + piece.index.lines);
      const PieceIndex* before = is_first || !file.has_ranges ? nullptr : &pieces_[i - 1].index;
      if (before != nullptr && before->fault.empty() &&
          before->bounds.end != piece.index.bounds.begin) {
        // Until the earlier pieces are settled, the end of the last may itself be wrong.
        if (!unscanned.empty() && unscanned.back() == i - 1) continue;
        piece.range.begin = before->bounds.end;
        unscanned.push_back(i);
      } else if (unscanned.empty() && !piece.index.fault.empty()) {
        ThrowFault(file, piece, piece.index);
      }
    }
  }
  indexers_.clear();
}

void Dataset::Scan(const std::vector<size_t>& pieces) {
  std::vector<size_t> own;
  std::ranges::copy_if(pieces, std::back_inserter(own),
                       [&](size_t i) { return indexers_[i] == workers().rank(); });
  pool_.ForEach("index input", own.size(), [&](size_t i) {
    Piece& piece = pieces_[own[i]];
    const File& file = files_[piece.file];
    // A frame's stream cannot be read a second time.
    const bool keeps = !options_.may_drop_files || file.input.is_pipe;
    piece.index = ScanPiece(file, piece, OptionsFor(file, {0, keeps ? UINT64_MAX : 0}), scratch_);
  });
  if (workers().size() == 1) return;

  Writer mine;
  for (const size_t i : own) {
    PieceIndex index = pieces_[i].index;
    if (!files_[pieces_[i].file].is_sought()) {
      // Blocks in scratch mean nothing to another worker.
      index.blocks.clear();
      index.held = {};
    }
    Encode(index, mine);
  }
  std::vector<Reader> readers;
  for (std::string& part : workers().AllGather(Flatten(mine.Finish())))
    readers.emplace_back(Unflatten(std::move(part)));
  for (const size_t i : pieces) {
    if (indexers_[i] != workers().rank())
      pieces_[i].index = Decode<PieceIndex>(readers[indexers_[i]]);
  }
}

void Dataset::Number() {
  uint64_t records = 0;
  auto piece = pieces_.begin();
  for (size_t i = 0; i < files_.size(); ++i) {
    File& file = files_[i];
    RecordsHash hash;
    if (file.table != nullptr || file.layout->is_table())
      hash.Add(HashRecord(Join(file.layout->columns.names, "\n")));
    file.records.begin = records;
    for (; piece != pieces_.end() && piece->file == i; ++piece) {
      piece->first_record = std::exchange(records, records + piece->index.records);
      hash.Join(piece->index.hash, piece->index.records);
    }
    file.records.end = records;
    file.hash = Mix(hash.value + file.records.size());
  }
}

void Dataset::ListFirstWithKeys() {
  std::unordered_set<uint64_t> seen;
  for (const Piece& piece : pieces_) {
    const File& file = files_[piece.file];
    // Each row of a columnar file has all its columns.
    if (file.table != nullptr && piece.first_record == file.records.begin &&
        seen.insert(HashText(Join(file.layout->columns.names, "\n"))).second) {
      first_with_keys_.push_back(piece.first_record);
    }
    for (const PieceIndex::NewKey& key : piece.index.new_keys) {
      if (seen.size() > 2 * kMaxColumns || !seen.insert(key.hash).second) continue;
      const uint64_t number = piece.first_record + key.record;
      if (first_with_keys_.empty() || first_with_keys_.back() != number)
        first_with_keys_.push_back(number);
    }
  }
}

std::vector<uint64_t> Dataset::SampledHashes() const {
  std::vector<uint64_t> all;
  for (const Piece& piece : pieces_)
    all.insert(all.end(), piece.index.sampled_hashes.begin(), piece.index.sampled_hashes.end());
  return all;
}

void Dataset::KeepFiles(FunctionRef<bool(const File&)> keeps) {
  std::vector<File> kept;
  std::vector<size_t> places;
  for (File& file : files_) {
    places.push_back(keeps(file) ? kept.size() : SIZE_MAX);
    if (places.back() != SIZE_MAX) kept.push_back(std::move(file));
  }
  files_ = std::move(kept);
  for (Piece& piece : pieces_) piece.file = places[piece.file];
  std::erase_if(pieces_, [](const Piece& piece) {
    return piece.file == SIZE_MAX || piece.index.records == 0;
  });
  Number();
}

void Dataset::Hold(RecordRange range) {
  std::vector<std::pair<Piece*, RecordRange>> lacking;
  for (Piece& piece : pieces_) {
    const uint64_t first = piece.first_record;
    const RecordRange part{std::clamp(range.begin, first, first + piece.index.records) - first,
                           std::clamp(range.end, first, first + piece.index.records) - first};
    const RecordRange held = piece.index.held;
    if (part.size() != 0 && (part.begin < held.begin || part.end > held.end))
      lacking.emplace_back(&piece, part);
  }
  pool_.ForEach("copy to scratch", lacking.size(), [&](size_t i) {
    // A run holds a range for its sample, and later nearly the same for its steps.
    constexpr uint64_t kMargin = 1 << 10;
    auto [piece, part] = lacking[i];
    part = {part.begin - std::min(part.begin, kMargin), part.end + kMargin};
    const File& file = files_[piece->file];
    PieceIndex index = ScanPiece(file, *piece, OptionsFor(file, part), scratch_);
    if (!index.fault.empty()) ThrowFault(file, *piece, index);
    if (index.records != piece->index.records || index.hash != piece->index.hash)
      RefuseChangedFile(file);
    piece->index = std::move(index);
  });
}

void Dataset::Read(RecordRange range, ReadRecords& out) const {
  if (range.size() == 0) return;
  for (auto piece = std::ranges::upper_bound(pieces_, range.begin, {}, &Piece::first_record) - 1;
       piece != pieces_.end() && piece->first_record < range.end; ++piece) {
    const uint64_t first = piece->first_record;
    ReadPiece(
        files_[piece->file], *piece,
        {std::max(range.begin, first) - first, std::min(range.end - first, piece->index.records)},
        scratch_, out);
  }
}

void Dataset::Read(RecordRange range, FunctionRef<void(const Record&)> visit) const {
  thread_local ReadRecords read;
  read.Clear();
  Read(range, read);
  std::ranges::for_each(read.records, visit);
}

RecordList Dataset::Gather(const RecordList& own) const {
  RecordList all = own;
  if (workers().size() > 1) {
    std::string mine;
    for (const Record& record : own.records) {
      AppendValue(record.number, mine);
      AppendValue(record.line, mine);
      AppendArray(record.text, mine);
    }
    StoredRecords stored;
    for (const std::string& part : workers().AllGather(std::move(mine))) {
      for (ByteReader bytes(part); !bytes.done();) {
        Record record;
        record.number = bytes.Value<uint64_t>();
        record.line = bytes.Value<uint64_t>();
        record.text = bytes.Text();
        const auto file = std::ranges::upper_bound(
            files_, record.number, {}, [](const File& each) { return each.records.begin; });
        record.file = file[-1].layout.get();
        stored.Add(record);
      }
    }
    all = stored.list();
  }
  std::ranges::sort(all.records, {}, &Record::number);
  return all;
}

}  // namespace rowmill::data
