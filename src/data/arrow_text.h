#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

#include "data/arrow_abi.h"
#include "data/format.h"

namespace rowmill {

// Writes Arrow rows as text: as TSV, or as JSON Lines if any column is nested. They then pass
// through the same detection and encoding as a file's, and so give the same model.
class ArrowText {
 public:
  // Throws an InputError, which names `source`, for a type that has no text.
  ArrowText(const ArrowSchema& schema, const std::string& source);

  Format format() const { return is_json_ ? Format::kJsonLines : Format::kDelimited; }
  void AppendHeader(std::string& out) const;
  void AppendRow(const ArrowArray& batch, int64_t row, std::string& out) const;

 private:
  enum class Kind {
    kNull,
    kBool,
    kSigned,
    kUnsigned,
    kFloat,
    kDecimal,
    kDate,
    kTimestamp,
    kBytes,
    kFixedBytes,
    kByteViews,
    kDictionary,
    kList,
    kFixedList,
    kStruct,
  };
  struct Type {
    Kind kind = Kind::kNull;
    int64_t width = 0;  // Of a value, an offset or an index, in bytes. Of a fixed list, in items.
    int64_t scale = 0;  // Digits after the point, or units in a day.
    std::string name;
    std::string json_key;
    std::vector<Type> children;
  };

  static Type Parse(const ArrowSchema& schema, const std::string& source, size_t depth);
  void Append(const Type& type, const ArrowArray& array, int64_t index, std::string& out) const;
  void AppendNull(const Type& type, std::string& out) const;
  void AppendList(const Type& type, const ArrowArray& array, int64_t begin, int64_t end,
                  std::string& out) const;
  void AppendText(std::string_view text, std::string& out) const;

  Type row_;
  bool is_json_;
};

}  // namespace rowmill
