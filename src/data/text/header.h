// Tells a table's header from its first row.

#pragma once

#include <span>
#include <string>
#include <string_view>

#include "data/text/table_layout.h"

namespace rowmill::data {

// `body` is the rows that follow `first`.
bool IsHeader(const TextRow& first, std::span<const TextRow> body, const TableHints& hints);

// Whether every cell is a name with a type, such as user_id:token.
bool DeclaresTypes(const TextRow& row);

// Whether a cell is a number, as a program or a spreadsheet in any country would write it.
bool IsAnyNumber(std::string_view cell);

// Only the letters and digits of a name, in lower case.
std::string Squeezed(std::string_view name);

}  // namespace rowmill::data
