#include "data/formats/tfrecord.h"

#include <fmt/compile.h>
#include <isa-l/crc.h>

#include <algorithm>
#include <array>
#include <bit>
#include <cstring>

#include "base/bytes.h"
#include "base/text.h"
#include "data/formats/keyed_record.h"
#include "data/text/byte_stream.h"
#include "data/text/delimited.h"

// tf.train.Example has six fields in all, and generated code would copy each into a map of strings.
namespace rowmill {
namespace {

bool EndsWithItsCrc(std::string_view bytes) {
  const size_t size = bytes.size() - sizeof(uint32_t);
  return MaskedCrc(bytes.substr(0, size)) == LoadBytes<uint32_t>(bytes.data() + size);
}

// Walks the fields of one protocol buffer message.
class Message {
 public:
  Message(std::string_view bytes, const Record& record) : rest_(bytes), record_(record) {}

  bool done() const { return rest_.empty(); }

  // `contents` are the bytes of the field's value, whatever its wire type. A packed list is
  // therefore read like a single element.
  bool Next(uint64_t& number, std::string_view& contents) {
    if (done()) return false;
    const uint64_t tag = Varint();
    number = tag >> 3;
    const std::string_view before = rest_;
    switch (tag & 7) {
      case 0:
        Varint();
        contents = before.substr(0, before.size() - rest_.size());
        return true;
      case 1:
        contents = Take(8);
        return true;
      case 2:
        contents = Take(Varint());
        return true;
      case 5:
        contents = Take(4);
        return true;
      default:
        Refuse();
    }
  }

  uint64_t Varint() {
    uint64_t value = 0;
    for (int shift = 0; shift < 64; shift += 7) {
      const auto byte = static_cast<unsigned char>(Take(1)[0]);
      value |= uint64_t{byte & 0x7fU} << shift;
      if (byte < 0x80) return value;
    }
    Refuse();
  }

  std::string_view Take(uint64_t size) {
    if (size > rest_.size()) Refuse();
    const std::string_view taken = rest_.substr(0, size);
    rest_.remove_prefix(size);
    return taken;
  }

  [[noreturn]] void Refuse() const {
    throw BadRecord(record_, "the record is not a tf.train.Example");
  }

 private:
  std::string_view rest_;
  const Record& record_;
};

class ExampleParser {
 public:
  ExampleParser(const Record& record, TextArena& arena, KeyedRecord& out)
      : record_(record), arena_(arena), out_(out) {}

  void Example(std::string_view bytes) {
    ForEachField(bytes, [&](uint64_t number, std::string_view features) {
      // A SequenceExample has its lists in field 2, and they must not be lost in silence.
      if (number != 1) Message(bytes, record_).Refuse();
      ForEachField(features, [&](uint64_t /*number*/, std::string_view entry) { Entry(entry); });
    });
  }

 private:
  enum Kind : uint64_t { kBytesList = 1, kFloatList = 2, kInt64List = 3 };

  template <class Visit>
  void ForEachField(std::string_view bytes, const Visit& visit) {
    Message message(bytes, record_);
    std::string_view contents;
    for (uint64_t number = 0; message.Next(number, contents);) visit(number, contents);
  }

  void Entry(std::string_view entry) {
    std::string_view name;
    std::string_view feature;
    ForEachField(entry, [&](uint64_t number, std::string_view contents) {
      (number == 1 ? name : feature) = contents;
    });
    out_.Open(Text(name));
    ForEachField(feature, [&](uint64_t kind, std::string_view list) {
      ForEachField(list,
                   [&](uint64_t /*number*/, std::string_view values) { Values(kind, values); });
    });
  }

  void Values(uint64_t kind, std::string_view bytes) {
    if (kind == kBytesList) return out_.Add(Item::Of(Trim(Text(bytes))));
    Message values(bytes, record_);
    if (kind != kFloatList && kind != kInt64List) values.Refuse();
    while (!values.done()) {
      std::array<char, 32> text{};
      const char* end =
          kind == kInt64List
              ? fmt::format_to(text.data(), FMT_COMPILE("{}"),
                               static_cast<int64_t>(values.Varint()))
              : FormatFloat(LoadBytes<float>(values.Take(sizeof(float)).data()), text.data());
      out_.Add(Item::Of(arena_.Copy({text.data(), end})));
    }
  }

  // The shortest text that gives the float, as it stood in the table that it came from. The point
  // tells a list of floats from one of ids.
  static const char* FormatFloat(float value, char* text) {
    char* end = fmt::format_to(text, FMT_COMPILE("{}"), value);
    const bool whole = std::all_of(text, end, [](char c) { return IsDigit(c) || c == '-'; });
    return whole ? std::copy_n(".0", 2, end) : end;
  }

  // Bytes that cannot be text are written in hex.
  std::string_view Text(std::string_view bytes) {
    if (std::ranges::all_of(bytes, [](unsigned char c) { return c != 0 && c < 0x80; })) {
      return bytes.empty() ? record_.text.substr(0, 0) : bytes;
    }
    return arena_.Copy(TextOfBytes(bytes));
  }

  const Record& record_;
  TextArena& arena_;
  KeyedRecord& out_;
};

}  // namespace

uint32_t MaskedCrc(std::string_view bytes) {
  // ISA-L only reads the buffer.
  auto* data = reinterpret_cast<unsigned char*>(const_cast<char*>(bytes.data()));
  return std::rotr(~crc32_iscsi(data, static_cast<int>(bytes.size()), ~0U), 15) + 0xa282ead8;
}

bool StartsWithFrame(std::string_view bytes) {
  return bytes.size() >= kFrameHeaderBytes && EndsWithItsCrc(bytes.substr(0, kFrameHeaderBytes));
}

std::string_view TakeFrame(std::string_view& bytes) {
  if (bytes.size() < kFrameHeaderBytes) return {};
  if (!StartsWithFrame(bytes)) throw DamagedStream("the TFRecord's length fails its checksum");
  const auto length = LoadBytes<uint64_t>(bytes.data());
  if (length > kMaxRecordBytes) {
    throw DamagedStream("the record is longer than {}, which is the limit",
                        FormatBytes(kMaxRecordBytes));
  }
  const size_t size = length + sizeof(uint32_t);
  if (bytes.size() - kFrameHeaderBytes < size) return {};
  const std::string_view frame = bytes.substr(kFrameHeaderBytes, size);
  bytes.remove_prefix(kFrameHeaderBytes + size);
  return frame;
}

void ParseTfExample(const Record& record, TextArena& arena, KeyedRecord& out) {
  if (!EndsWithItsCrc(record.text)) throw BadRecord(record, "the record fails its checksum");
  ExampleParser(record, arena, out)
      .Example(record.text.substr(0, record.text.size() - sizeof(uint32_t)));
}

}  // namespace rowmill
