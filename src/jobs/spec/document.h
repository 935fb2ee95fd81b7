// Reads the fields of a job file.
#pragma once

#include <fmt/format.h>

#include <cstdint>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

namespace rowmill::jobs {

// A value in a JSON or YAML file. It knows its place, so that an error can name it, and whether it
// was read, so that what was not can be listed. Each accessor throws an InputError for a value of
// another kind.
class Field {
 public:
  // `file` is for messages. The text is JSON, which may have comments, if it starts as JSON does.
  static Field Parse(const std::string& text, const std::string& file);

  // The key under which it stands in a map.
  const std::string& key() const { return key_; }
  // As in taskRoles[2].name.
  const std::string& path() const { return path_; }
  bool is_null() const { return kind_ == Kind::kNull; }
  bool is_list() const { return kind_ == Kind::kList; }
  bool is_map() const { return kind_ == Kind::kMap; }

  // Null if the key is absent. An explicit null is found.
  const Field* Find(std::string_view key) const;
  // Null if the key is absent or its value is null.
  const Field* Given(std::string_view key) const;
  const Field& Required(std::string_view key) const;
  const std::vector<Field>& Entries() const;
  const std::vector<Field>& Items() const;

  // Numbers and booleans are given as written.
  const std::string& Text() const;
  int64_t Integer(int64_t min, int64_t max) const;
  bool Boolean() const;
  // Of a key of this map, or the fallback if it is not given.
  std::string TextOr(std::string_view key, const std::string& fallback) const;
  int64_t IntegerOr(std::string_view key, int64_t fallback, int64_t min, int64_t max) const;

  // Counts all that is in it as read.
  void Accept() const;
  // The paths of the values that nothing has read, without list positions, each once. Nulls and
  // empty texts say nothing and are left out.
  std::vector<std::string> Unread() const;

  // Throws "FILE:LINE: PATH ", followed by the message.
  template <class... Args>
  [[noreturn]] void Fail(fmt::format_string<Args...> format, Args&&... args) const {
    Throw(fmt::format(format, std::forward<Args>(args)...));
  }

 private:
  enum class Kind { kNull, kText, kList, kMap };
  class Builder;
  class JsonReader;
  class YamlReader;

  [[noreturn]] void Throw(const std::string& message) const;
  void Expect(Kind kind, std::string_view wanted) const;
  void ListUnread(const std::string& name, std::vector<std::string>& names) const;

  Kind kind_ = Kind::kNull;
  std::string place_;  // FILE:LINE
  std::string key_;
  std::string path_;
  std::string text_;
  std::vector<Field> children_;
  mutable bool is_read_ = false;
};

}  // namespace rowmill::jobs
