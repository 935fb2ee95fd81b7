#include "cli/config_file.h"

#include <CLI/CLI.hpp>

#include <algorithm>
#include <cctype>
#include <filesystem>
#include <fstream>
#include <set>
#include <sstream>

#include "base/error.h"
#include "base/text.h"

namespace rowmill::cli {
namespace {

// The library's time grows with the file's size times its values, and its memory with the square
// of a table's name. docs/training.md states these limits.
std::string ReadBounded(const std::string& path) {
  std::ifstream input(path, std::ios::binary);
  if (!input || std::filesystem::is_directory(path))
    throw InputError("{}: cannot read this config file", path);
  constexpr size_t kMaxBytes = 1 << 20;
  constexpr size_t kMaxWords = 20'000;
  std::string text(kMaxBytes + 1, '\0');
  text.resize(static_cast<size_t>(input.read(text.data(), std::ssize(text)).gcount()));
  size_t words = 0;
  for (bool after_space = true; const unsigned char c : text) {
    const bool is_space = std::isspace(c) != 0;
    if (c == ',' || (after_space && !is_space)) ++words;
    after_space = is_space;
  }
  if (text.size() > kMaxBytes || words > kMaxWords) {
    throw InputError(
        "{}: a config file may have {}, and {} words and commas. Name many files by a glob", path,
        FormatBytes(kMaxBytes), FormatCount(kMaxWords));
  }

  if (text.starts_with("\xef\xbb\xbf")) text.erase(0, 3);
  for (size_t number = 1; const std::string_view each : Split(text, '\n')) {
    const std::string line = CLI::detail::trim_copy(std::string(each));
    if (line.starts_with('[') && line.ends_with(']')) {
      throw InputError("{}:{}: a config file has no tables, such as {}. Write FLAG = VALUE", path,
                       number, Printable(line));
    }
    ++number;
  }
  return text;
}

void SetFromItem(const Option& option, const std::vector<std::string>& texts) {
  if (!option.is_switch()) return option.AssignAll(texts);
  RequireOneValue(option.name, texts);
  if (!CLI::detail::lexical_cast(texts[0], *std::get<bool*>(option.target))) {
    throw InputError("--{} is '{}', but must be true or false", option.name, Printable(texts[0]));
  }
}

}  // namespace

void FillFromConfigFile(const std::string& path, const OptionList& options) {
  std::istringstream text(ReadBounded(path));
  CLI::ConfigTOML toml;
  toml.parentSeparator('\n');  // No key has parts, so a dot is a letter like any other.
  std::set<std::string> seen;
  for (CLI::ConfigItem& item : toml.from_config(text)) {
    const auto find = [&] { return std::ranges::find(options, item.name, &Option::name); };
    if (find() == options.end()) std::ranges::replace(item.name, '_', '-');
    const auto option = find();
    if (option == options.end()) {
      const std::string meant = Resembling(item.name, options);
      throw InputError("{}: '{}' is not a flag of this command{}", path, Printable(item.name),
                       meant.empty() ? "" : ". Try " + meant);
    }
    if (!seen.insert(item.name).second)
      throw InputError("{}: {} is given more than once. Keep one", path, item.name);
    if (!option->is_set()) SetFromItem(*option, item.inputs);
  }
}

std::string Resembling(std::string_view given, const OptionList& options) {
  const auto words = [](std::string_view name) {
    std::string text = fmt::format("-{}-", Lower(name));
    std::ranges::replace(text, '_', '-');
    return text == "-learning-rate-" ? "-lr-" : text;
  };
  const std::string wanted = words(given);
  std::string found;
  for (const Option& option : options) {
    const std::string own = words(option.name);
    if (own == wanted) return option.name;
    if (found.empty() && (wanted.find(own) != wanted.npos || own.find(wanted) != own.npos))
      found = option.name;
  }
  return found;
}

}  // namespace rowmill::cli
