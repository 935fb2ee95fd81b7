#include <simdjson.h>

#include <array>

#include "base/text.h"
#include "data/cells/byte_words.h"
#include "data/cells/values.h"
#include "data/formats/keyed_record.h"
#include "kernels/scan.h"

namespace rowmill::data {
namespace {

namespace json = simdjson::ondemand;

static_assert(simdjson::SIMDJSON_PADDING <= kernels::kScanPadding);

// Nested keys are joined by dots, and all that lies within an array becomes a list. Numbers stay as
// they were written, so that long ids are not rounded.
class Flattener {
 public:
  Flattener(const Record& record, TextArena& arena, KeyedRecord& out)
      : record_(record), arena_(arena), out_(out) {}

  void Run() {
    thread_local json::parser parser;
    RequireText(record_);
    const std::string_view text = Trim(record_.text);
    if (!text.starts_with('{')) {
      throw BadRecord(record_, fmt::format("'{}' is not a JSON object", Printable(text, 20)));
    }
    has_escapes_ = text.find('\\') != text.npos;
    json::document document;
    Check(parser.iterate(text.data(), text.size(), text.size() + kernels::kScanPadding)
              .get(document));
    Object(Checked(document.get_object()), {});
    if (document.current_location().error() == simdjson::SUCCESS) {
      throw BadRecord(record_, "there is more after the JSON object. Write one object a line");
    }
  }

 private:
  struct Place {
    std::string_view name;
    size_t depth = 0;
    bool in_array = false;
  };

  void Check(simdjson::error_code error) const {
    if (error != simdjson::SUCCESS) Refuse(error);
  }

  [[noreturn, gnu::noinline]] void Refuse(simdjson::error_code error) const {
    throw BadRecord(record_, fmt::format("the line is not one whole JSON object: {}",
                                         simdjson::error_message(error)));
  }

  template <class T>
  T Checked(simdjson::simdjson_result<T> result) const {
    Check(result.error());
    return result.value_unsafe();
  }

  // The parser's own copy lasts only until its next record.
  [[gnu::noinline]] std::string_view Keep(std::string_view unescaped) {
    if (unescaped.find('\0') != unescaped.npos)
      throw BadRecord(record_, "a text holds a zero byte");
    return arena_.Copy(unescaped);
  }

  [[gnu::flatten]] void Object(json::object object, const Place& place) {
    for (auto entry : object) {
      json::field field = Checked(entry);
      const char* key = field.key().raw();
      size_t size = 0;
      while (BytesEqual(LoadWord(key + size), '"') == 0) size += sizeof(uint64_t);
      std::string_view name(key, size + FirstMarked(BytesEqual(LoadWord(key + size), '"')));
      if (has_escapes_) name = Keep(Checked(field.unescaped_key()));
      if (place.depth != 0) name = Nested(place.name, name);
      Value(field.value(), {.name = name, .depth = place.depth + 1, .in_array = place.in_array});
    }
  }

  [[gnu::noinline]] std::string_view Nested(std::string_view outer, std::string_view inner) {
    constexpr size_t kMaxNameBytes = 1024;
    const size_t size = outer.size() + 1 + inner.size();
    if (size > kMaxNameBytes) {
      throw BadRecord(
          record_,
          fmt::format("a nested key is longer than {} bytes, which is the limit", kMaxNameBytes));
    }
    char* name = arena_.Allocate(size);
    name[outer.copy(name, size)] = '.';
    inner.copy(name + outer.size() + 1, size);
    return {name, size};
  }

  void Value(json::value& value, const Place& place) {
    std::string_view token = value.raw_json_token();
    if (token.starts_with('{') || token.starts_with('[')) return Container(value, token[0], place);
    while (!token.empty() && token.back() <= ' ') token.remove_suffix(1);
    out_.Open(place.name, place.in_array);
    if (token.starts_with('"')) {
      // A string is read even where its token would do, or the parser might take it for a key.
      std::string_view text = token.substr(1, token.size() - 2);
      if (has_escapes_) {
        text = Keep(Checked(value.get_string()));
      } else {
        Check(value.get_raw_json_string().error());
      }
      const bool padded = !text.empty() && (text.front() <= ' ' || text.back() <= ' ');
      out_.Add(Item::Of(padded ? Trim(text) : text));
    } else if (token == "null") {
      if (place.in_array)
        out_.Add(Item::Of(token.substr(0, 0)));  // It keeps its place in a vector.
    } else {
      if (!IsSmallInteger(token)) RequireScalar(token);
      out_.Add(Item::Of(token));
    }
  }

  [[gnu::noinline]] void RequireScalar(std::string_view token) const {
    if (token == "true" || token == "false" || ParseNumber(token)) return;
    throw BadRecord(record_, fmt::format("'{}' is not a JSON value", Printable(token)));
  }

  [[gnu::noinline]] void Container(json::value& value, char bracket, const Place& place) {
    if (place.depth == kMaxNesting) {
      throw BadRecord(
          record_,
          fmt::format("the JSON is nested more than {} deep, which is the limit", kMaxNesting));
    }
    if (bracket == '{') return Object(Checked(value.get_object()), place);
    bool empty = true;
    for (auto entry : Checked(value.get_array())) {
      json::value element = Checked(entry);
      Value(element, {.name = place.name, .depth = place.depth + 1, .in_array = true});
      empty = false;
    }
    if (empty) out_.Open(place.name, true);
  }

  const Record& record_;
  TextArena& arena_;
  KeyedRecord& out_;
  bool has_escapes_ = false;
};

// One `"key": value` with a scalar value, and at most one space before either. Adds its quotes to
// `quotes`. Returns false for anything else.
bool AddFlatMember(const char* at, const char* end, size_t& quotes, KeyedRecord& out) {
  if (*at == ' ') ++at;
  if (*at++ != '"') return false;
  const char* const key_end = FindByte(at, end, '"');
  if (end - key_end < 3 || key_end[1] != ':') return false;
  out.Open({at, key_end});
  const std::string_view token(key_end + (key_end[2] == ' ' ? 3 : 2), end);
  if (token.size() > 1 && token.front() == '"') {
    const std::string_view text(token.data() + 1, token.size() - 2);
    quotes += 4;
    out.Add(Item::Of(text));
    return token.back() == '"' && token[1] != ' ' && end[-2] != ' ';
  }
  quotes += 2;
  if (token == "null") return true;
  out.Add(Item::Of(token));
  return IsSmallInteger(token) || token == "true" || token == "false" || ParsePaddedNumber(token);
}

// The common line: ASCII with no nesting, escape, or comma within a text. Its commas then cut it
// into members, which do not wait for each other. Returns false for any other line, right or wrong.
bool ParseFlatObject(std::string_view text, KeyedRecord& out) {
  constexpr size_t kMostMembers = 1024;
  if (!text.starts_with('{') || !text.ends_with('}') || text.find('\\') != text.npos) return false;
  text = text.substr(1, text.size() - 2);
  std::array<uint32_t, kMostMembers + 1 + kernels::kScanPadding> starts;
  const size_t members = kernels::FindCells(text, ',', kMostMembers, starts.data()).cells;
  if (members > kMostMembers) return false;
  size_t quotes = 0;
  for (size_t i = 0; i < members; ++i) {
    if (!AddFlatMember(text.data() + starts[i], text.data() + starts[i + 1] - 1, quotes, out))
      return false;
  }
  const kernels::QuoteCount count = kernels::CountQuotes(text, ',');
  return count.printable && count.quotes == quotes;
}

}  // namespace

void ParseJsonLine(const Record& record, TextArena& arena, KeyedRecord& out) {
  if (ParseFlatObject(record.text, out)) return;
  out.Clear();
  Flattener(record, arena, out).Run();
}

}  // namespace rowmill::data
