#pragma once

#include <array>
#include <cstddef>
#include <string>

namespace rowmill {

inline void AppendUtf8(char32_t point, std::string& out) {
  constexpr std::array<char32_t, 4> kLeads = {0, 0xc0, 0xe0, 0xf0};
  size_t more = point < 0x80 ? 0 : point < 0x800 ? 1 : point < 0x10000 ? 2 : 3;
  out += static_cast<char>(kLeads[more] | point >> 6 * more);
  while (more-- > 0) out += static_cast<char>(0x80 | (point >> 6 * more & 0x3f));
}

}  // namespace rowmill
