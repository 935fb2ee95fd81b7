// Matches the columns of a file to those of a model.
#pragma once

#include <cstddef>
#include <functional>
#include <optional>
#include <string>
#include <string_view>
#include <unordered_map>
#include <vector>

#include "base/hash.h"
#include "data/formats/format.h"
#include "data/formats/name_index.h"

namespace rowmill::data {

// What a header such as user_id:token says of its column.
enum class DeclaredType { kNone, kId, kIds, kNumber };

// How a column's values stand in a record.
struct ColumnShape {
  bool is_list = false;
  // For a list that is written as one text. If it is 0, such texts are cut at spaces.
  char separator = 0;
  bool is_used = true;
  // The share of the sampled training records that had no value for it.
  double missing = 0;
  // Whether a file may lack it, as some of the training files did.
  bool is_optional = false;
  DeclaredType declared = DeclaredType::kNone;
};

// The columns that a model knows, or that its first files have. Files are matched to them.
//
// Two forms of name take a column out of a keyed record's group: "pixels[3]" is the fourth number
// under "pixels", and "features:age" is the value of the id "age" in the list "features".
struct ColumnNames {
  std::vector<std::string> names;
  bool from_header = false;
  // A file without a header may leave all these columns out.
  std::vector<size_t> labels;
  Format format = Format::kDelimited;
  std::vector<ColumnShape> shapes = std::vector<ColumnShape>(names.size());

  // The rest is what a model knows of how its training files were written.

  // Tells a file that lacks the label from one that lacks another column. `label_lookalikes` is the
  // share of such cells in the column that would take the label's place.
  std::function<bool(std::string_view)> is_label;
  double label_lookalikes = 1;
  // A point or a comma if numbers were written for people, as 1.234,5 is. Otherwise 0.
  char decimal_mark = 0;
  bool numbers_unnamed_features = true;

  void Add(std::string name, ColumnShape shape = {});
  // By exact name, by folded name, or by position from 1.
  std::optional<size_t> Find(std::string_view name) const;
};

// In lower case and without spaces, underscores and hyphens, so that "User ID" is "user_id".
std::string FoldName(std::string_view name);

// Takes the type off a name such as user_id:token, and returns it.
DeclaredType TakeDeclaredType(std::string_view& name);

// The form in which a file's names meet a model's: folded, and without a declared type or the '#'
// of a header that is a comment.
std::string LooseName(std::string_view name);

// "feat" for feat_ids or feat_idx, and for feat_values or feat_weights. Nothing for other names.
std::optional<std::string> StemOfIds(std::string_view name);
std::optional<std::string> StemOfValues(std::string_view name);

struct TextHash {
  using is_transparent = void;
  size_t operator()(std::string_view text) const { return HashText(text); }
};

template <class Value>
using TextMap = std::unordered_map<std::string, Value, TextHash, std::equal_to<>>;

// Leads from the name of a keyed record's group to its columns.
class ColumnMap {
 public:
  struct Slot {
    std::string name;
    size_t column = 0;
    size_t width = 1;  // More for a vector of numbers.
    ColumnShape shape;
    // For a list, the ids that have columns of their own.
    NameIndex numbers;
  };

  explicit ColumnMap(const ColumnNames& columns);

  size_t size() const { return shapes_.size(); }
  const ColumnShape& shape(size_t column) const { return shapes_[column]; }
  // Column numbers: all of them, those of single values, and those of lists.
  const std::vector<size_t>& all() const { return all_; }
  const std::vector<size_t>& singles() const { return singles_; }
  const std::vector<size_t>& lists() const { return lists_; }
  // The columns that are taken out of lists. They are 0 where the id is absent.
  const std::vector<size_t>& listed_numbers() const { return listed_numbers_; }
  const std::vector<Slot>& slots() const { return slots_; }

  // Null for an unknown name. Eight bytes from its start must be readable.
  const Slot* Find(std::string_view name) const {
    const size_t slot = by_name_.Find(name);
    return slot != NameIndex::kNone ? &slots_[slot] : FindFolded(name);
  }

 private:
  const Slot* FindFolded(std::string_view name) const;

  std::vector<ColumnShape> shapes_;
  std::vector<size_t> all_;
  std::vector<size_t> singles_;
  std::vector<size_t> lists_;
  std::vector<size_t> listed_numbers_;
  std::vector<Slot> slots_;
  NameIndex by_name_;
  TextMap<size_t> by_folded_name_;
};

}  // namespace rowmill::data
