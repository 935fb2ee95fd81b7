// The formats made of words with colons in them: libsvm, libffm, Vowpal Wabbit and Paddle's two.

#include <algorithm>
#include <array>
#include <bit>
#include <optional>
#include <vector>

#include "base/text.h"
#include "data/cells/byte_words.h"
#include "data/cells/values.h"
#include "data/formats/keyed_record.h"
#include "data/formats/row_builder.h"
#include "data/source/file_layout.h"
#include "kernels/scan.h"

namespace rowmill::data {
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

// A line, with a bit for each of its spaces and colons. Finding the next of either then takes no
// loop, whose end could not be predicted.
class MarkedLine {
 public:
  explicit MarkedLine(const Record& record) : text_(record.text) {
    if (!Mark()) RequireText(record);
  }

  std::string_view text() const { return text_; }
  // A bit for each of the 64 bytes from 64 * block on.
  uint64_t Spaces(size_t block) const { return spaces_[block]; }

  // How far the first colon of `word` is from its start: its size if it has none.
  size_t ColonIn(std::string_view word) const {
    constexpr int kReach = 56;  // The bits that one unaligned load is sure to give.
    const auto bit = static_cast<size_t>(word.data() - text_.data());
    const auto distance = static_cast<size_t>(
        std::countr_zero(LoadWord(colons_ + bit / 8) >> bit % 8 | uint64_t{1} << kReach));
    if (word.size() <= kReach) [[likely]]
      return std::min(distance, word.size());
    return std::min(word.find(':'), word.size());
  }

 private:
  bool Mark() {
    thread_local std::vector<uint64_t> bits;
    const size_t words = text_.size() / 64 + 2;
    if (bits.size() < 2 * words) bits.resize(2 * words);
    spaces_ = bits.data();
    colons_ = reinterpret_cast<const char*>(bits.data() + words);
    return kernels::MarkWords(text_, bits.data(), bits.data() + words);
  }

  std::string_view text_;
  const uint64_t* spaces_ = nullptr;
  const char* colons_ = nullptr;
};

// Cuts a part of a line at white space.
class Words {
 public:
  Words(const MarkedLine& line, std::string_view part)
      : line_(line),
        at_(static_cast<size_t>(part.data() - line.text().data())),
        end_(at_ + part.size()),
        block_(at_ / 64),
        spaces_(line.Spaces(block_) & ~uint64_t{0} << at_ % 64) {}
  explicit Words(const MarkedLine& line) : Words(line, line.text()) {}

  bool Next(Word& word) {
    while (at_ < end_) {
      while (spaces_ == 0) spaces_ = block_ * 64 < end_ ? line_.Spaces(++block_) : 1ULL << 63;
      const size_t start = at_;
      const size_t stop = std::min(block_ * 64 + std::countr_zero(spaces_), end_);
      spaces_ &= spaces_ - 1;
      at_ = stop + 1;
      if (stop == start) continue;
      word = At({line_.text().data() + start, stop - start});
      return true;
    }
    return false;
  }

  Word At(std::string_view text) const { return {text, line_.ColonIn(text)}; }

 private:
  const MarkedLine line_;
  size_t at_;
  size_t end_;
  size_t block_;
  uint64_t spaces_;  // Those of the block that are still to come.
};

[[noreturn, gnu::noinline]] void RefuseWord(const Record& record, std::string_view word,
                                            std::string_view form) {
  throw BadRecord(record, fmt::format("'{}' is not {}. If the file is not {}, give --format",
                                      Printable(word), form, NameOf(record.file->format)));
}

[[gnu::noinline]] Item Scaled(Word word, double scale, TextArena& arena) {
  const double value = word.has_colon() ? ParseNumber(word.right()).value_or(1) : 1;
  return Word{arena.Copy(fmt::format("{}:{}", word.left(), value * scale)), word.colon}.item();
}

// Vowpal Wabbit knows a feature such as :0.5 by its place among the unnamed ones.
[[gnu::noinline]] Word Numbered(Word unnamed, size_t place, TextArena& arena) {
  const std::string name = std::to_string(place);
  return {arena.Copy(name + std::string(unnamed.text)), name.size()};
}

// `Out` is a KeyedRecord or a RowBuilder.
template <class Out>
class Parser {
 public:
  Parser(const Record& record, TextArena& arena, Out& out)
      : record_(record), line_(record), arena_(arena), out_(out) {}

  void Run() {
    switch (record_.file->format) {
      case Format::kLibsvm:
        return Libsvm();
      case Format::kLibffm:
        return Libffm();
      case Format::kVw:
        return Vw();
      case Format::kMultiSlot:
        return MultiSlot();
      default:
        return Paddle(record_.file->format == Format::kPaddleReversed);
    }
  }

 private:
  // A comment starts a word or follows a value. Elsewhere a '#' is part of an id, as in c#:1.
  Words WordsBeforeComment() const {
    const std::string_view text = line_.text();
    size_t mark = text.find('#');
    for (; mark != text.npos; mark = text.find('#', mark + 1)) {
      const size_t start = text.find_last_of(" \t:", mark) + 1;
      const bool follows_colon = start != 0 && text[start - 1] == ':';
      if (follows_colon ? IsNumber(text.substr(start, mark - start)) : start == mark) break;
    }
    return {line_, text.substr(0, mark)};
  }

  void Libsvm() {
    Words words = WordsBeforeComment();
    Word word;
    bool more = ReadLabelAndQuery(words, word);
    out_.Open(kFeaturesName, true);
    for (; more; more = words.Next(word)) {
      if (!word.is_pair()) Refuse(word, "index:value");
      out_.Add(word.item());
    }
  }

  void Libffm() {
    Words words = WordsBeforeComment();
    Word word;
    for (bool more = ReadLabelAndQuery(words, word); more; more = words.Next(word)) {
      const Word feature = word.is_pair() ? words.At(word.right()) : word;
      if (!feature.is_pair()) Refuse(word, "field:index:value");
      out_.Open(word.left(), true);
      out_.Add(feature.item());
    }
  }

  void Paddle(bool reversed) {
    Words words(line_);
    for (Word word; words.Next(word);) {
      if (!word.is_pair()) Refuse(word, reversed ? "sign:slot" : "slot:value");
      reversed ? out_.Add(word.right(), word.left()) : out_.Add(word.left(), word.right());
    }
  }

  void MultiSlot() {
    const std::vector<std::string>& names = record_.file->columns.names;
    Words words(line_);
    size_t slots = 0;
    for (Word word; words.Next(word); ++slots) {
      const ShortCell count(word.text);
      if (!count.is_integer()) Refuse(word, "the count that starts a slot");
      // A file that is being sniffed has no names yet. A string's buffer is never under 8 bytes.
      out_.Open(slots < names.size() ? std::string_view(names[slots]) : kFeaturesName);
      for (uint32_t left = count.integer(); left > 0; --left) {
        if (!words.Next(word)) {
          throw BadRecord(record_, "the line ends inside slot " + std::to_string(slots + 1));
        }
        out_.Add(Item::Of(word.text));
      }
    }
    if (!names.empty() && slots != names.size()) {
      throw BadRecord(record_, "found " + std::to_string(slots) + " slots, expected " +
                                   std::to_string(names.size()));
    }
  }

  void Vw() {
    size_t bar = line_.text().find('|');
    if (bar == std::string_view::npos)
      throw BadRecord(record_, "there is no '|' before the features");
    VwHead(line_.text().substr(0, bar));
    while (bar != std::string_view::npos) {
      const size_t start = bar + 1;
      bar = line_.text().find('|', start);
      VwNamespace(line_.text().substr(start, bar - start));
    }
  }

  [[noreturn]] void Refuse(Word word, std::string_view form) const {
    RefuseWord(record_, word.text, form);
  }

  // Both are optional. Leaves the word after them in `word`, if there is one.
  bool ReadLabelAndQuery(Words& words, Word& word) {
    if (!words.Next(word)) return false;
    if (record_.file->has_weighted_labels && word.is_pair()) {
      out_.Add(kLabelName, word.left());
      out_.Add(kImportanceName, word.right());
      if (!words.Next(word)) return false;
    } else if (!word.has_colon()) {
      if (word.text.find(',') != std::string_view::npos) Refuse(word, "one label");
      out_.Add(kLabelName, word.text);
      if (!words.Next(word)) return false;
    }
    if (!word.is_pair() || word.left() != kQueryName) return true;
    out_.Add(kQueryName, word.right());
    return words.Next(word);
  }

  void VwHead(std::string_view head) {
    constexpr std::array kNames = {kLabelName, kImportanceName};
    Words words(line_, head);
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
    Words words(line_, text);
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
    for (size_t unnamed = 0; words.Next(word);) {
      if (word.colon == 0 && record_.file->numbers_unnamed_features && IsNumber(word.right()))
        word = Numbered(word, unnamed++, arena_);
      // In city:oslo the value is a part of the id.
      if (!word.is_pair() || !IsNumber(word.right())) word.colon = word.text.size();
      out_.Add(scale ? Scaled(word, *scale, arena_) : word.item());
    }
  }

  static bool IsNumber(std::string_view text) { return IsSmallInteger(text) || ParseNumber(text); }

  const Record& record_;
  const MarkedLine line_;
  TextArena& arena_;
  Out& out_;
};

}  // namespace

// One body each, so that the cursor stays in registers.
[[gnu::flatten]] void ParseSparseText(const Record& record, TextArena& arena, KeyedRecord& out) {
  Parser(record, arena, out).Run();
}

[[gnu::flatten]] void ParseSparseText(const Record& record, TextArena& arena, RowBuilder out) {
  Parser(record, arena, out).Run();
}

}  // namespace rowmill::data
