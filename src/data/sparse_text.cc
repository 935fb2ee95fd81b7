// The formats made of words with colons in them: libsvm, libffm, Vowpal Wabbit and Paddle's two.

#include <algorithm>
#include <array>
#include <optional>

#include "base/text.h"
#include "data/byte_words.h"
#include "data/file_layout.h"
#include "data/keyed_record.h"
#include "data/values.h"

namespace rowmill {
namespace {

// A word, and where its first colon is: at its end if it has none.
struct Word {
  std::string_view text;
  size_t colon = 0;

  bool has_colon() const { return colon < text.size(); }
  bool is_pair() const { return colon != 0 && colon + 1 < text.size(); }
  std::string_view left() const { return {text.data(), colon}; }
  std::string_view right() const { return {text.data() + colon + 1, text.size() - colon - 1}; }
  Item item() const { return Item::Of(left(), has_colon() ? right().size() : 0); }
};

// Cuts a text at white space, eight bytes at a time. That many past its end must be readable.
class Words {
 public:
  explicit Words(std::string_view text) : at_(text.data()), end_(text.data() + text.size()) {}

  bool Next(Word& word) {
    while (at_ < end_ && static_cast<unsigned char>(*at_) <= ' ') ++at_;
    if (at_ >= end_) return false;
    const char* start = at_;
    size_t colon = SIZE_MAX;
    uint64_t spaces = 0;
    do {
      const uint64_t bytes = LoadWord(at_);
      spaces = BytesBelow(bytes, ' ' + 1);
      const uint64_t colons = BytesEqual(bytes, ':');
      colon = std::min(colon, colons == 0 ? SIZE_MAX : at_ - start + FirstMarked(colons));
      at_ += FirstMarked(spaces);
    } while (spaces == 0 && at_ < end_);
    word.text = {start, std::min(at_++, end_)};
    word.colon = std::min(colon, word.text.size());
    return true;
  }

 private:
  const char* at_;
  const char* end_;
};

class Parser {
 public:
  Parser(const Record& record, TextArena& arena, KeyedRecord& out)
      : record_(record), text_(CleanText(record, arena)), arena_(arena), out_(out) {}

  void Libsvm() {
    Words words(text_);
    Word word;
    bool more = ReadLabelAndQuery(words, word);
    out_.Open(kFeaturesName, true);
    for (; more && word.text[0] != '#'; more = words.Next(word)) {
      if (!word.is_pair()) Refuse(word, "index:value");
      out_.Add(word.item());
    }
  }

  void Libffm() {
    Words words(text_);
    Word word;
    for (bool more = ReadLabelAndQuery(words, word); more && word.text[0] != '#';
         more = words.Next(word)) {
      Word feature;
      if (!word.is_pair() || !Words(word.right()).Next(feature) || !feature.is_pair()) {
        Refuse(word, "field:index:value");
      }
      out_.Open(word.left(), true);
      out_.Add(feature.item());
    }
  }

  void Paddle(bool reversed) {
    Words words(text_);
    for (Word word; words.Next(word);) {
      if (!word.is_pair()) Refuse(word, reversed ? "sign:slot" : "slot:value");
      reversed ? out_.Add(word.right(), word.left()) : out_.Add(word.left(), word.right());
    }
  }

  void MultiSlot() {
    const std::vector<std::string>& names = record_.file->columns.names;
    Words words(text_);
    size_t slots = 0;
    for (Word word; words.Next(word); ++slots) {
      const ShortCell count(word.text);
      if (!count.is_integer()) Refuse(word, "the count that starts a slot");
      // A file that is being sniffed has no names yet.
      out_.Open(slots < names.size() ? std::string_view(names[slots]) : "");
      for (uint32_t left = count.integer(); left > 0; --left) {
        if (!words.Next(word)) {
          throw BadRecord(record_, fmt::format("the line ends inside slot {}", slots + 1));
        }
        out_.Add(Item::Of(word.text));
      }
    }
    if (!names.empty() && slots != names.size()) {
      throw BadRecord(record_, fmt::format("found {} slots, expected {}", slots, names.size()));
    }
  }

  void Vw() {
    size_t bar = text_.find('|');
    if (bar == text_.npos) throw BadRecord(record_, "there is no '|' before the features");
    VwHead(text_.substr(0, bar));
    while (bar != text_.npos) {
      const size_t start = bar + 1;
      bar = text_.find('|', start);
      VwNamespace(text_.substr(start, bar - start));
    }
  }

 private:
  [[noreturn]] void Refuse(const Word& word, std::string_view form) const {
    throw BadRecord(record_, fmt::format("'{}' is not {}. If the file is not {}, give --format",
                                         Printable(word.text), form, NameOf(record_.file->format)));
  }

  // Both are optional. Leaves the word after them in `word`, if there is one.
  bool ReadLabelAndQuery(Words& words, Word& word) {
    if (!words.Next(word)) return false;
    if (!word.has_colon()) {
      if (word.text.find(',') != text_.npos) Refuse(word, "one label");
      out_.Add(kLabelName, word.text);
      if (!words.Next(word)) return false;
    }
    if (!word.is_pair() || word.left() != kQueryName) return true;
    out_.Add(kQueryName, word.right());
    return words.Next(word);
  }

  void VwHead(std::string_view head) {
    constexpr std::array kNames = {kLabelName, kImportanceName};
    Words words(head);
    size_t numbers = 0;
    for (Word word; words.Next(word);) {
      const bool quoted = word.text[0] == '\'';
      if (quoted || word.text.end() == head.end()) {
        out_.Add(kTagName, word.text.substr(quoted ? 1 : 0));
      } else if (numbers < kNames.size()) {
        out_.Add(kNames[numbers++], word.text);
      } else {
        Refuse(word, "a label, an importance or a tag");
      }
    }
  }

  void VwNamespace(std::string_view text) {
    Words words(text);
    Word word;
    std::string_view name = kFeaturesName;
    std::optional<double> scale;
    if (!text.empty() && static_cast<unsigned char>(text[0]) > ' ' && words.Next(word)) {
      name = word.left();
      // It keeps its bar where it would be taken for a part of the line's head.
      if (name == kLabelName || name == kImportanceName || name == kTagName) {
        name = {name.data() - 1, name.size() + 1};
      }
      if (word.has_colon()) scale = ParseNumber(word.right());
      if (word.has_colon() && !scale) Refuse(word, "namespace:scale");
    }
    out_.Open(name, true);
    while (words.Next(word)) {
      // In city:oslo the value is a part of the id.
      if (!word.is_pair() || !IsNumber(word.right())) word.colon = word.text.size();
      out_.Add(scale ? Scaled(word, *scale) : word.item());
    }
  }

  static bool IsNumber(std::string_view text) { return IsSmallInteger(text) || ParseNumber(text); }

  Item Scaled(const Word& word, double scale) {
    const double value = word.has_colon() ? ParseNumber(word.right()).value_or(1) : 1;
    return Word{arena_.Copy(fmt::format("{}:{}", word.left(), value * scale)), word.colon}.item();
  }

  const Record& record_;
  std::string_view text_;
  TextArena& arena_;
  KeyedRecord& out_;
};

}  // namespace

void ParseSparseText(const Record& record, TextArena& arena, KeyedRecord& out) {
  Parser parser(record, arena, out);
  switch (record.file->format) {
    case Format::kLibsvm:
      return parser.Libsvm();
    case Format::kLibffm:
      return parser.Libffm();
    case Format::kVw:
      return parser.Vw();
    case Format::kMultiSlot:
      return parser.MultiSlot();
    default:
      return parser.Paddle(record.file->format == Format::kPaddleReversed);
  }
}

}  // namespace rowmill
