#include "table/row_names.h"

#include <cstring>

namespace rowmill::table {

void RowNames::MarkGroup() {
  const size_t group = size_ / kGroup;
  starts_.Reserve((group + 1) * sizeof(size_t));
  starts_.as<size_t>()[group] = text_bytes_;
}

void RowNames::Get(size_t first, std::span<std::string_view> names) const {
  if (names.empty()) return;
  const char* at = text_.as<char>() + starts_.as<size_t>()[first / kGroup];
  for (size_t skipped = 0; skipped < first % kGroup; ++skipped) at += std::strlen(at) + 1;
  for (std::string_view& name : names) {
    name = at;
    at += name.size() + 1;
  }
}

void RowNames::Remove(const Removal& removal) {
  const char* at = text_.as<char>();
  text_bytes_ = size_ = 0;
  for (size_t row = 0; row < removal.rows_before(); ++row) {
    const size_t bytes = *at == '\0' ? 1 : std::strlen(at) + 1;
    if (!removal.takes(row)) {
      if (size_++ % kGroup == 0) MarkGroup();
      std::memmove(text_.as<char>() + text_bytes_, at, bytes);
      text_bytes_ += bytes;
    }
    at += bytes;
  }
  text_.Trim(text_bytes_);
}

}  // namespace rowmill::table
