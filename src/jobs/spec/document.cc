#include "jobs/spec/document.h"

#include <algorithm>

#include "base/error.h"
#include "base/text.h"

namespace rowmill::jobs {

void Field::Throw(const std::string& message) const {
  throw InputError("{}: {} {}", place_, path_.empty() ? "the job" : Printable(path_, 200), message);
}

void Field::Expect(Kind kind, std::string_view wanted) const {
  is_read_ = true;
  if (kind_ == kind) return;
  const std::string found = is_null()   ? "null"
                            : is_list() ? "a list"
                            : is_map()  ? "a map"
                                        : fmt::format("'{}'", Printable(text_));
  Fail("is {}, but must be {}", found, wanted);
}

const std::vector<Field>& Field::Entries() const {
  Expect(Kind::kMap, "a map of keys and values");
  return children_;
}

const std::vector<Field>& Field::Items() const {
  Expect(Kind::kList, "a list");
  return children_;
}

const Field* Field::Find(std::string_view key) const {
  const auto found = std::ranges::find(Entries(), key, &Field::key_);
  return found == children_.end() ? nullptr : &*found;
}

const Field* Field::Given(std::string_view key) const {
  const Field* field = Find(key);
  return field == nullptr || field->is_null() ? nullptr : field;
}

const Field& Field::Required(std::string_view key) const {
  const Field* field = Find(key);
  if (field == nullptr) Fail("has no '{}'", key);
  return *field;
}

const std::string& Field::Text() const {
  Expect(Kind::kText, is_map() ? "text. In YAML, put quotes round text that holds ': '" : "text");
  if (text_.find('\0') != std::string::npos) Fail("holds a NUL character");
  return text_;
}

int64_t Field::Integer(int64_t min, int64_t max) const {
  const std::string wanted = fmt::format("a whole number from {} to {}", min, max);
  Expect(Kind::kText, wanted);
  std::string_view digits = Trim(text_);
  if (digits.ends_with(".0")) digits.remove_suffix(2);
  const auto value = ParseInteger<int64_t>(digits);
  if (!value || *value < min || *value > max)
    Fail("is '{}', but must be {}", Printable(text_), wanted);
  return *value;
}

bool Field::Boolean() const {
  const std::string word = Lower(Text());
  if (word != "true" && word != "false")
    Fail("is '{}', but must be true or false", Printable(text_));
  return word == "true";
}

std::string Field::TextOr(std::string_view key, const std::string& fallback) const {
  const Field* field = Given(key);
  return field == nullptr ? fallback : field->Text();
}

int64_t Field::IntegerOr(std::string_view key, int64_t fallback, int64_t min, int64_t max) const {
  const Field* field = Given(key);
  return field == nullptr ? fallback : field->Integer(min, max);
}

void Field::Accept() const {
  is_read_ = true;
  for (const Field& child : children_) child.Accept();
}

std::vector<std::string> Field::Unread() const {
  std::vector<std::string> names;
  ListUnread("", names);
  return names;
}

void Field::ListUnread(const std::string& name, std::vector<std::string>& names) const {
  if (is_read_) {
    for (const Field& child : children_)
      child.ListUnread(is_list() ? name : name + (name.empty() ? "" : ".") + child.key_, names);
  } else if ((!text_.empty() || !children_.empty()) && std::ranges::count(names, name) == 0) {
    names.push_back(name);
  }
}

}  // namespace rowmill::jobs
