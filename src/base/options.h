// Describes settings once, for flags, config files and Python's keywords.
#pragma once

#include <cstdint>
#include <limits>
#include <optional>
#include <string>
#include <string_view>
#include <variant>
#include <vector>

#include "base/json_fwd.h"

namespace rowmill {

// N, or MIN:MAX.
struct CountRange {
  CountRange(int64_t count = 0) : most(count) {}  // NOLINT(google-explicit-constructor)

  std::optional<int64_t> least;  // Set for a range.
  int64_t most;
};
// As a number, or as the text of a range.
void to_json(Json& json, const CountRange& range);
void from_json(const Json& json, CountRange& range);

// One setting, bound to a member of an options struct. Each struct lists its settings once, and the
// command line, config files and the manifest all work from that list.
struct Option {
  // An empty optional, string or list means "choose for me".
  using Target =
      std::variant<bool*, std::optional<int64_t>*, std::optional<double>*, std::string*,
                   std::vector<std::string>*, std::vector<int64_t>*, std::optional<CountRange>*>;

  std::string name;  // The flag, without its dashes.
  Target target;
  std::string placeholder;  // For --help: "N", "COLS".
  std::string help;
  double min = 0;  // Bounds on numbers, inclusive.
  double max = std::numeric_limits<double>::infinity();
  std::vector<std::string> choices;  // If any, the only strings allowed.
  std::string group;                 // The heading under which --help lists it.
  // What a list holds. Only values are split at commas. kJoined is for a string that may be given
  // several times, and then holds them all between commas.
  enum Items { kValues, kInputFiles, kWords, kJoined } items = kValues;

  // For paths, globs and folders to read.
  static Option Files(std::string name, std::vector<std::string>* patterns, std::string help);

  bool is_set() const;
  void Clear() const;
  bool is_switch() const { return std::holds_alternative<bool*>(target); }
  bool is_list() const;
  // Sets the value from a user's text, or adds to a list. Not for a switch. Throws an InputError.
  void Assign(const std::string& text) const;
  // The same for all that a command line or a config file gives it.
  void AssignAll(const std::vector<std::string>& texts) const;
};

using OptionList = std::vector<Option>;

// Adds `more` to `list`, under the heading `group` unless they have one.
void Append(OptionList& list, const std::string& group, OptionList more);
// Gives one of them another help text.
void Reword(OptionList& list, std::string_view name, std::string help);

// Throws an InputError unless there is just one text. To keep one of several would drop the others
// without a word.
void RequireOneValue(const std::string& flag, const std::vector<std::string>& texts);
// Throws an InputError for a value outside its bounds or choices.
void Validate(const OptionList& options);

// Throws an InputError that lists the names unless `name` is one of them.
size_t PlaceAmong(const std::vector<std::string>& names, std::string_view name);
// Bytes, from the likes of 512M or 1.5G. K is 1024. Throws an InputError that names the flag.
uint64_t ParseSize(std::string_view text, std::string_view flag);

// The options that are set, by name.
Json ToJson(const OptionList& options);
// One of those values as it would stand on a command line, safe to print.
std::string AsTyped(const Json& value);
// Gives each option that is not set its value in `json`, if it has one there.
void FillUnset(const OptionList& options, const Json& json);

}  // namespace rowmill
