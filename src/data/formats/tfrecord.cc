#include "data/formats/tfrecord.h"

#include <fmt/compile.h>
#include <isa-l/crc.h>

#include <algorithm>
#include <array>
#include <bit>

#include "base/bytes.h"
#include "base/text.h"
#include "data/formats/keyed_record.h"
#include "data/text/byte_stream.h"
#include "data/text/delimited.h"

// tf.train.Example has six fields in all, and generated code would copy each into a map of strings.
namespace rowmill::data {
namespace {

bool EndsWithItsCrc(std::string_view bytes) {
  const size_t size = bytes.size() - sizeof(uint32_t);
  return MaskedCrc(bytes.substr(0, size)) == LoadBytes<uint32_t>(bytes.data() + size);
}

[[noreturn]] void RefuseExample() { throw BadValue("the record is not a tf.train.Example"); }

std::string_view TakeBytes(std::string_view& rest, uint64_t size) {
  if (size > rest.size()) RefuseExample();
  const std::string_view taken = rest.substr(0, size);
  rest.remove_prefix(size);
  return taken;
}

uint64_t TakeVarint(std::string_view& rest) {
  uint64_t value = 0;
  for (int shift = 0; shift < 64; shift += 7) {
    const auto byte = static_cast<unsigned char>(TakeBytes(rest, 1)[0]);
    value |= uint64_t{byte & 0x7fU} << shift;
    if (byte < 0x80) return value;
  }
  RefuseExample();
}

// The bytes of a field's value, whatever its wire type. A packed list is therefore read like a
// single element.
std::string_view TakeContents(std::string_view& rest, uint64_t wire_type) {
  enum WireType : uint64_t { kVarint = 0, kFixed64 = 1, kWithLength = 2, kFixed32 = 5 };
  if (wire_type == kWithLength) return TakeBytes(rest, TakeVarint(rest));
  if (wire_type == kFixed32) return TakeBytes(rest, 4);
  if (wire_type == kFixed64) return TakeBytes(rest, 8);
  if (wire_type != kVarint) RefuseExample();
  const char* const start = rest.data();
  TakeVarint(rest);
  return {start, rest.data()};
}

// Calls visit(number, contents) for each field of a protocol buffer message.
template <class Visit>
void ForEachField(std::string_view message, const Visit& visit) {
  while (!message.empty()) {
    const uint64_t tag = TakeVarint(message);
    visit(tag >> 3, TakeContents(message, tag & 7));
  }
}

// The shortest text that gives the float, as it stood in the table that it came from. The point
// tells a list of floats from one of ids.
const char* FormatFloat(float value, char* text) {
  char* end = fmt::format_to(text, FMT_COMPILE("{}"), value);
  const bool whole = std::all_of(text, end, [](char c) { return IsDigit(c) || c == '-'; });
  return whole ? std::copy_n(".0", 2, end) : end;
}

// Bytes that cannot be text are written in hex. An empty cell is in the arena too, for its padding.
std::string_view CellOfBytes(std::string_view bytes, TextArena& arena) {
  const bool is_ascii =
      std::ranges::all_of(bytes, [](unsigned char c) { return c != 0 && c < 0x80; });
  return is_ascii && !bytes.empty() ? bytes : arena.Copy(TextOfBytes(bytes));
}

void AddFeatureValues(uint64_t kind, std::string_view bytes, TextArena& arena, KeyedRecord& out) {
  enum Kind : uint64_t { kBytesList = 1, kFloatList = 2, kInt64List = 3 };
  if (kind == kBytesList) return out.Add(Item::Of(Trim(CellOfBytes(bytes, arena))));
  if (kind != kFloatList && kind != kInt64List) RefuseExample();
  while (!bytes.empty()) {
    std::array<char, 32> text{};
    const char* end =
        kind == kInt64List
            ? fmt::format_to(text.data(), FMT_COMPILE("{}"),
                             static_cast<int64_t>(TakeVarint(bytes)))
            : FormatFloat(LoadBytes<float>(TakeBytes(bytes, sizeof(float)).data()), text.data());
    out.Add(Item::Of(arena.Copy({text.data(), end})));
  }
}

// One entry of the map from names to features.
void AddFeature(std::string_view entry, TextArena& arena, KeyedRecord& out) {
  std::string_view name;
  std::string_view feature;
  ForEachField(entry, [&](uint64_t number, std::string_view contents) {
    (number == 1 ? name : feature) = contents;
  });
  out.Open(CellOfBytes(name, arena));
  ForEachField(feature, [&](uint64_t kind, std::string_view list) {
    ForEachField(list, [&](uint64_t /*number*/, std::string_view values) {
      AddFeatureValues(kind, values, arena, out);
    });
  });
}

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

void ParseTfExample(const Record& record, TextArena& arena, KeyedRecord& out) try {
  if (!EndsWithItsCrc(record.text)) throw BadValue("the record fails its checksum");
  const std::string_view example = record.text.substr(0, record.text.size() - sizeof(uint32_t));
  ForEachField(example, [&](uint64_t number, std::string_view features) {
    // A SequenceExample has its lists in field 2, and they must not be lost in silence.
    if (number != 1) RefuseExample();
    ForEachField(features, [&](uint64_t /*number*/, std::string_view entry) {
      AddFeature(entry, arena, out);
    });
  });
} catch (const BadValue& fault) {
  throw BadRecord(record, fault.what());
}

}  // namespace rowmill::data
