// Finds the delimiters and the quotes in text.
#pragma once

#include <cstddef>
#include <cstdint>
#include <string_view>

namespace rowmill::kernels {

// How many bytes past a text's end, and entries past a result's, the scan may touch.
inline constexpr size_t kScanPadding = 64;

struct CellScan {
  size_t cells = 0;
  // No quote, control byte or byte above 127, the separator aside, and no space at either end of a
  // cell: cells need no cleaning.
  bool plain = true;
};

// Finds the cells of a line: cell i is [starts[i], starts[i + 1] - 1). Gives up once it has found
// more than `limit`. `starts` has room for limit + 1 + kScanPadding entries.
CellScan FindCells(std::string_view line, char separator, size_t limit, uint32_t* starts);

size_t CountByte(std::string_view text, char byte);

struct QuoteCount {
  size_t quotes = 0;
  // No control byte or byte above 127, the separator aside.
  bool printable = true;
};
QuoteCount CountQuotes(std::string_view line, char separator);

// True if each quote opens a cell, perhaps after one space, or closes it, or is doubled inside it,
// and if the last is closed. The line is then a whole record.
bool QuotesPairUp(std::string_view line, char separator);

// Sets bit i of `spaces` if byte i is a space or a control byte, and of `colons` if it is a colon.
// Each needs a word for every 64 bytes begun. Returns false if some byte is zero or above 127.
bool MarkWords(std::string_view text, uint64_t* spaces, uint64_t* colons);

}  // namespace rowmill::kernels
