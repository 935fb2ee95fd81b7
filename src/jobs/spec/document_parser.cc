// Both libraries report what they meet as events, from which one builder makes the tree.

#include <yaml.h>
#include <nlohmann/json.hpp>

#include <algorithm>
#include <map>
#include <memory>
#include <optional>
#include <set>
#include <sstream>

#include "base/error.h"
#include "base/json_fwd.h"
#include "base/text.h"
#include "jobs/spec/document.h"

namespace rowmill::jobs {
namespace {

size_t LineAt(std::string_view text, size_t offset) {
  return 1 + static_cast<size_t>(std::ranges::count(text.substr(0, offset), '\n'));
}

}  // namespace

class Field::Builder {
 public:
  explicit Builder(const std::string& file) : file_(file) {}

  void MoveTo(size_t line) { line_ = line; }
  bool wants_key() const { return !open_.empty() && open_.back().field.is_map() && !key_; }

  void Key(const std::string& key) {
    if (!open_.back().keys.insert(key).second)
      Fail(fmt::format("'{}' is given twice", Printable(key)));
    key_ = key;
    key_line_ = line_;
  }

  void Open(Kind kind, const std::string& text = "") {
    // Aliases can make a small file stand for a huge tree.
    constexpr size_t kMaxDepth = 32;
    constexpr size_t kMaxBytes = 64 << 20;
    if (open_.size() == kMaxDepth) Fail("it is nested too deeply");
    if (wants_key()) Fail("a key must be text");
    Field field;
    field.kind_ = kind;
    field.text_ = text;
    field.place_ = fmt::format("{}:{}", file_, key_ ? key_line_ : line_);
    if (!open_.empty()) {
      const Field& parent = open_.back().field;
      field.key_ = std::exchange(key_, {}).value_or("");
      field.path_ = parent.is_list() ? fmt::format("{}[{}]", parent.path_, parent.children_.size())
                    : parent.path_.empty() ? field.key_
                                           : parent.path_ + '.' + field.key_;
    }
    bytes_ += sizeof field + text.size() + field.place_.size() + field.path_.size();
    if (bytes_ > kMaxBytes) Fail("it is too large for a job file");
    open_.push_back({std::move(field)});
  }

  // Returns the finished value, which stays valid until the next call.
  const Field& Close() {
    Field field = std::move(open_.back().field);
    if (open_.back().keys.contains(kMergeKey)) field = Merged(std::move(field));
    open_.pop_back();
    return open_.empty() ? root_ = std::move(field)
                         : open_.back().field.children_.emplace_back(std::move(field));
  }

  void AddCopy(const Field& field) {
    Open(field.kind_, field.text_);
    for (const Field& child : field.children_) {
      if (field.is_map()) Key(child.key_);
      AddCopy(child);
    }
    Close();
  }

  [[noreturn]] void Fail(std::string_view message) const {
    throw InputError("{}:{}: {}", file_, line_, message);
  }

  Field Finish() {
    if (root_.is_null()) throw InputError("{}: the file is empty", file_);
    return std::move(root_);
  }

 private:
  // YAML's way to give a map the entries of others, unless it has its own.
  static constexpr const char* kMergeKey = "<<";

  struct Unfinished {
    Field field;
    std::set<std::string> keys;
  };

  Field Merged(Field map) {
    const auto at = std::ranges::find(map.children_, kMergeKey, &Field::key_);
    const std::vector<Field> sources = at->is_list() ? at->children_ : std::vector{*at};
    map.children_.erase(at);
    open_.back().field = std::move(map);
    for (const Field& source : sources) {
      for (const Field& entry : source.Entries()) {
        if (open_.back().keys.contains(entry.key_)) continue;
        Key(entry.key_);
        AddCopy(entry);
      }
    }
    return std::move(open_.back().field);
  }

  const std::string& file_;
  size_t line_ = 1;
  std::optional<std::string> key_;
  size_t key_line_ = 1;
  std::vector<Unfinished> open_;
  size_t bytes_ = 0;
  Field root_;
};

class Field::JsonReader final : public Json::json_sax_t {
 public:
  JsonReader(const std::string& text, Builder& builder)
      : text_(text), stream_(text), builder_(builder) {}

  void Read() { Json::sax_parse(stream_, this, Json::input_format_t::json, true, true); }

  bool null() override { return Add(Kind::kNull, ""); }
  bool boolean(bool value) override { return Add(Kind::kText, value ? "true" : "false"); }
  bool number_integer(int64_t value) override { return Add(Kind::kText, std::to_string(value)); }
  bool number_unsigned(uint64_t value) override { return Add(Kind::kText, std::to_string(value)); }
  bool number_float(double /*value*/, const std::string& text) override {
    return Add(Kind::kText, text);
  }
  bool string(std::string& text) override { return Add(Kind::kText, text); }
  bool binary(Json::binary_t& /*bytes*/) override { return false; }
  bool start_object(size_t /*size*/) override { return Open(Kind::kMap); }
  bool start_array(size_t /*size*/) override { return Open(Kind::kList); }
  bool end_object() override { return Close(); }
  bool end_array() override { return Close(); }
  bool key(std::string& text) override {
    Here().Key(text);
    return true;
  }
  bool parse_error(size_t /*position*/, const std::string& /*token*/,
                   const Json::exception& error) override {
    const std::string_view message = error.what();
    const size_t cause = message.find(" - ");
    Here().Fail("not valid JSON: " +
                Printable(message.substr(cause == message.npos ? 0 : cause + 3), 200));
  }

 private:
  // At the line of the last character that the parser has taken.
  Builder& Here() {
    const auto taken =
        static_cast<size_t>(stream_.rdbuf()->pubseekoff(0, std::ios::cur, std::ios::in));
    for (; counted_ + 1 < taken; ++counted_) line_ += text_[counted_] == '\n' ? 1 : 0;
    builder_.MoveTo(line_);
    return builder_;
  }
  bool Add(Kind kind, const std::string& text) {
    Here().Open(kind, text);
    return Close();
  }
  bool Open(Kind kind) {
    Here().Open(kind);
    return true;
  }
  bool Close() {
    builder_.Close();
    return true;
  }

  const std::string& text_;
  std::istringstream stream_;
  Builder& builder_;
  size_t counted_ = 0;
  size_t line_ = 1;
};

class Field::YamlReader {
 public:
  YamlReader(const std::string& text, Builder& builder) : text_(text), builder_(builder) {
    if (yaml_parser_initialize(&parser_) == 0) throw std::bad_alloc();
    yaml_parser_set_input_string(&parser_, reinterpret_cast<const yaml_char_t*>(text.data()),
                                 text.size());
  }
  YamlReader(const YamlReader&) = delete;
  YamlReader& operator=(const YamlReader&) = delete;
  ~YamlReader() { yaml_parser_delete(&parser_); }

  void Read() {
    for (yaml_event_t event; yaml_parser_parse(&parser_, &event) != 0;) {
      const std::unique_ptr<yaml_event_t, void (*)(yaml_event_t*)> owner(&event, yaml_event_delete);
      if (event.type == YAML_STREAM_END_EVENT) return;
      builder_.MoveTo(event.start_mark.line + 1);
      Take(event);
    }
    builder_.MoveTo(parser_.error == YAML_READER_ERROR ? LineAt(text_, parser_.problem_offset)
                                                       : parser_.problem_mark.line + 1);
    builder_.Fail(
        fmt::format("not valid YAML: {}", parser_.problem ? parser_.problem : "too large"));
  }

 private:
  static std::string AsText(const yaml_char_t* text) {
    return text == nullptr ? "" : reinterpret_cast<const char*>(text);
  }

  void Take(const yaml_event_t& event) {
    switch (event.type) {
      case YAML_SCALAR_EVENT:
        return TakeScalar(event);
      case YAML_SEQUENCE_START_EVENT:
        return Open(Kind::kList, event.data.sequence_start.anchor);
      case YAML_MAPPING_START_EVENT:
        return Open(Kind::kMap, event.data.mapping_start.anchor);
      case YAML_SEQUENCE_END_EVENT:
      case YAML_MAPPING_END_EVENT:
        return Close();
      case YAML_ALIAS_EVENT:
        if (const auto found = anchored_.find(AsText(event.data.alias.anchor));
            found != anchored_.end())
          return builder_.AddCopy(found->second);
        builder_.Fail("an alias must name a value that has ended");
      case YAML_DOCUMENT_END_EVENT:
        is_finished_ = true;
        return;
      default:
        return;
    }
  }

  void TakeScalar(const yaml_event_t& event) {
    const auto& scalar = event.data.scalar;
    const std::string text(reinterpret_cast<const char*>(scalar.value), scalar.length);
    if (builder_.wants_key()) return builder_.Key(text);
    const bool is_null =
        scalar.plain_implicit != 0 && (text.empty() || text == "~" || Lower(text) == "null");
    if (is_null && is_finished_) return;  // A stray --- at the end.
    is_null ? Open(Kind::kNull, scalar.anchor) : Open(Kind::kText, scalar.anchor, text);
    Close();
  }

  void Open(Kind kind, const yaml_char_t* anchor, const std::string& text = "") {
    if (is_finished_) builder_.Fail("a second document starts here, but a file holds one job");
    builder_.Open(kind, text);
    open_anchors_.push_back(AsText(anchor));
  }

  void Close() {
    const Field& field = builder_.Close();
    if (!open_anchors_.back().empty()) anchored_[open_anchors_.back()] = field;
    open_anchors_.pop_back();
  }

  const std::string& text_;
  Builder& builder_;
  yaml_parser_t parser_;
  bool is_finished_ = false;
  std::vector<std::string> open_anchors_;
  std::map<std::string, Field> anchored_;
};

Field Field::Parse(const std::string& text, const std::string& file) {
  Builder builder(file);
  // The JSON parser would take it for the end of the file.
  if (const size_t at = text.find('\0'); at != std::string::npos) {
    builder.MoveTo(LineAt(text, at));
    builder.Fail("it holds a NUL byte, so it is not text");
  }
  const std::string_view start = Trim(text);
  if (start.starts_with('{') || start.starts_with('[') || start.starts_with('/')) {
    JsonReader(text, builder).Read();
  } else {
    YamlReader(text, builder).Read();
  }
  return builder.Finish();
}

}  // namespace rowmill::jobs
