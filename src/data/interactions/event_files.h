// Reads logs in which users meet items. docs/recommending.md has the rules.
#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "base/function_ref.h"
#include "base/options.h"
#include "data/interactions/catalogue.h"
#include "data/source/data_options.h"
#include "data/source/input_files.h"
#include "data/source/table_reader.h"

namespace rowmill::data {

// The columns of a log, by name or position.
struct EventColumns {
  std::string user;
  std::string item;
  std::string time;
  std::string weight;

  OptionList List();
};

// The names of its ids hold only during the call that it is given to.
struct EventText {
  table::Id user;
  table::Id item;
  double time = 0;
  float weight = 1;
};

class EventReader {
 public:
  // With `--time position`, events are numbered from `first_position` on.
  EventReader(EventColumns columns, ReadOptions options, double first_position = 0)
      : columns_(std::move(columns)), options_(std::move(options)), position_(first_position) {}

  void Read(const std::vector<InputFile>& files, FunctionRef<void(const EventText&)> visit);
  // Reads users and items alone, so the files need have no other columns.
  LaterItems ReadLaterItems(const std::vector<InputFile>& files);

  // How the files were read, for a person.
  const std::vector<std::string>& notes() const { return notes_; }
  uint64_t skipped_lines() const { return skipped_lines_; }
  // The names of the two columns in the last file that had a header.
  const std::string& user_column() const { return user_column_; }
  const std::string& item_column() const { return item_column_; }

 private:
  using Visit = FunctionRef<void(const EventText&)>;

  void ReadFile(const InputFile& input, const EventColumns& columns, Visit visit);
  void ReadTable(SourceFile& file, const EventColumns& columns, Visit visit);
  void ReadAdjacency(SourceFile& file, const EventColumns& columns, Visit visit);

  const EventColumns columns_;
  const ReadOptions options_;
  double position_;
  std::vector<std::string> header_;  // Stands in for a later file that has none.
  std::string user_column_;
  std::string item_column_;
  std::vector<std::string> notes_;
  uint64_t skipped_lines_ = 0;
};

// The usual column of the users or of the items, if the header has one.
std::optional<size_t> FindUserColumn(const TableReader& table);
std::optional<size_t> FindItemColumn(const TableReader& table);
// Throws a BadValue if the cell is missing. `what` is "user" or "item".
table::Id RequireId(const TableReader& table, std::string_view cell, std::string_view what);

}  // namespace rowmill::data
