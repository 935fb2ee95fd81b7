// Messages for a person, on standard error. Thread-safe.
#pragma once

#include <fmt/format.h>

#include <string>
#include <string_view>
#include <utility>

namespace rowmill::log {

enum class Level { kInfo, kWarning, kError };

// Drops messages below `level`.
void SetLevel(Level level);
bool IsQuiet();
void Write(Level level, std::string_view message);
// For what every pass over a file would say again.
void InfoOnce(const std::string& message);

bool IsTerminal();
// The terminal's width in characters.
int Columns();
// Shows `line` below the messages until the next call. An empty line removes it. Terminals only.
void SetStatusLine(std::string_view line);

template <class... Args>
void Info(fmt::format_string<Args...> format, Args&&... args) {
  Write(Level::kInfo, fmt::format(format, std::forward<Args>(args)...));
}

template <class... Args>
void Warning(fmt::format_string<Args...> format, Args&&... args) {
  Write(Level::kWarning, fmt::format(format, std::forward<Args>(args)...));
}

}  // namespace rowmill::log
