// Both libraries report what they meet as events, from which one builder makes the tree.

#include <yaml-cpp/eventhandler.h>
#include <yaml-cpp/yaml.h>
#include <nlohmann/json.hpp>

#include <algorithm>
#include <map>
#include <set>
#include <sstream>

#include "base/error.h"
#include "base/json_fwd.h"
#include "base/text.h"
#include "jobs/document.h"

namespace rowmill {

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

  const Field& Add(Kind kind, const std::string& text = "") {
    Open(kind, text);
    return Close();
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
    Here().Add(kind, text);
    return true;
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

class Field::YamlReader final : public YAML::EventHandler {
 public:
  explicit YamlReader(Builder& builder) : builder_(builder) {}

  void Read(const std::string& text) try {
    std::istringstream stream(text);
    YAML::Parser parser(stream);
    // Only one more, which may be empty: on some faults the parser finds empty documents forever.
    if (parser.HandleNextDocument(*this)) parser.HandleNextDocument(*this);
    if (parser) builder_.Fail("not valid YAML: there is more text after the job");
  } catch (const YAML::Exception& error) {
    builder_.MoveTo(static_cast<size_t>(std::max(error.mark.line, 0)) + 1);
    builder_.Fail("not valid YAML: " + Printable(error.msg, 200));
  }

  void OnDocumentStart(const YAML::Mark& /*mark*/) override {}
  void OnDocumentEnd() override { is_finished_ = true; }
  void OnNull(const YAML::Mark& mark, YAML::anchor_t anchor) override {
    if (!is_finished_) Remember(anchor, At(mark).Add(Kind::kNull));
  }
  void OnScalar(const YAML::Mark& mark, const std::string& /*tag*/, YAML::anchor_t anchor,
                const std::string& text) override {
    if (At(mark).wants_key()) return builder_.Key(text);
    Remember(anchor, builder_.Add(Kind::kText, text));
  }
  void OnAlias(const YAML::Mark& mark, YAML::anchor_t anchor) override {
    if (!anchored_.contains(anchor)) At(mark).Fail("an alias must name a value that has ended");
    At(mark).AddCopy(anchored_[anchor]);
  }
  void OnSequenceStart(const YAML::Mark& mark, const std::string& /*tag*/, YAML::anchor_t anchor,
                       YAML::EmitterStyle::value /*style*/) override {
    Open(mark, Kind::kList, anchor);
  }
  void OnMapStart(const YAML::Mark& mark, const std::string& /*tag*/, YAML::anchor_t anchor,
                  YAML::EmitterStyle::value /*style*/) override {
    Open(mark, Kind::kMap, anchor);
  }
  void OnSequenceEnd() override { Close(); }
  void OnMapEnd() override { Close(); }

 private:
  Builder& At(const YAML::Mark& mark) {
    builder_.MoveTo(static_cast<size_t>(mark.line) + 1);
    if (is_finished_) builder_.Fail("a second document starts here, but a file holds one job");
    return builder_;
  }
  void Open(const YAML::Mark& mark, Kind kind, YAML::anchor_t anchor) {
    At(mark).Open(kind);
    open_anchors_.push_back(anchor);
  }
  void Close() {
    Remember(open_anchors_.back(), builder_.Close());
    open_anchors_.pop_back();
  }
  void Remember(YAML::anchor_t anchor, const Field& field) {
    if (anchor != YAML::NullAnchor) anchored_[anchor] = field;
  }

  Builder& builder_;
  bool is_finished_ = false;
  std::vector<YAML::anchor_t> open_anchors_;
  std::map<YAML::anchor_t, Field> anchored_;
};

Field Field::Parse(const std::string& text, const std::string& file) {
  Builder builder(file);
  // Both parsers would take it for the end of the file.
  if (const size_t at = text.find('\0'); at != std::string::npos) {
    builder.MoveTo(1 + static_cast<size_t>(std::count(text.data(), &text[at], '\n')));
    builder.Fail("it holds a NUL byte, so it is not text");
  }
  const std::string_view start = Trim(text);
  if (start.starts_with('{') || start.starts_with('[') || start.starts_with('/')) {
    JsonReader(text, builder).Read();
  } else {
    YamlReader(builder).Read(text);
  }
  return builder.Finish();
}

}  // namespace rowmill
