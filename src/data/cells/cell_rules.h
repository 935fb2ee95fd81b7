// How one column's cells become ids and numbers. The rules are settled in training and stored with
// the model, so that a value means the same in scoring however it is spelled there.

#pragma once

#include <bitset>
#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "base/json_fwd.h"
#include "data/cells/text_arena.h"
#include "data/cells/typed_cell.h"
#include "data/cells/values.h"

namespace rowmill::data {

// The words that stand for no value, as an empty cell does. Letter case does not matter, unless the
// word starts with a backslash. A word that is a number stands for all its spellings.
class MissingWords {
 public:
  MissingWords() = default;
  explicit MissingWords(std::vector<std::string> words);

  // Those of --missing if it is given. Otherwise ?, NA, N/A, #N/A, NULL, \N and <NA>; and among
  // numbers and times, where no word can be a value, also -, None, NaN and NaT.
  static MissingWords AmongIds(const std::vector<std::string>& given);
  static MissingWords AmongNumbers(const std::vector<std::string>& given);

  const std::vector<std::string>& words() const { return words_; }
  MissingWords Without(std::string_view word) const;

  // For text. True of an empty cell too.
  bool Has(std::string_view cell) const {
    return cell.empty() || (first_bytes_[static_cast<unsigned char>(cell[0])] && HasWord(cell));
  }
  bool HasNumber(double number) const;

 private:
  bool HasWord(std::string_view cell) const;

  std::vector<std::string> words_;
  std::vector<double> numbers_;
  std::bitset<256> first_bytes_;
};

struct CellRules {
  enum class Booleans { kNo, kWords, kWordsAndDigits };

  MissingWords missing;
  // Whether TRUE and False are the ids true and false, and whether 1 and 0 are too.
  Booleans booleans = Booleans::kNo;
  // Whether an id that is a number is the same in any spelling: 501, 0501 and 5.01e+02. Integers
  // are then padded with zeros to `digits`.
  bool respells_numbers = false;
  uint32_t digits = 0;
  // The same for dates: 2026-01-05 and 2026-01-05T00:00:00.
  bool respells_dates = false;
  // Whether numbers are rounded to float32, so that the width of their type does not matter.
  bool single_precision = false;

  // Eight bytes of the cell must be readable. The id's name points into it, or into `arena`.
  [[gnu::always_inline]] table::Id IdOf(std::string_view cell, TextArena& arena) const {
    const bool respells = booleans != Booleans::kNo || respells_numbers || respells_dates;
    if (respells || IsTyped(cell)) return RespelledId(cell, arena);
    return missing.Has(cell) ? table::Id{table::kMissingKey, {}} : IdOfCell(cell);
  }

  // NaN if the cell is missing. Nothing if it is neither that nor a finite number. Eight bytes
  // must be readable.
  std::optional<double> NumberOf(std::string_view cell) const;
  double Rounded(double number) const;

  Json ToJson() const;
  static CellRules FromJson(const Json& json);

 private:
  table::Id RespelledId(std::string_view cell, TextArena& arena) const;
  // Nothing if the text is as it should be.
  std::optional<std::string> Respelled(std::string_view text) const;
};

}  // namespace rowmill::data
