#include "cli/command_line.h"

#include <CLI/CLI.hpp>

#include <algorithm>
#include <cctype>
#include <charconv>
#include <cmath>
#include <set>
#include <sstream>
#include <utility>

#include "base/error.h"
#include "base/log.h"
#include "base/output_file.h"
#include "base/text.h"
#include "data/values.h"

namespace rowmill {
namespace {

void Assign(const std::string& /*flag*/, const std::string& text, std::string& target) {
  target = text;
}

void Assign(const std::string& flag, const std::string& text, double& target) {
  const std::optional<double> value = ParseNumber(text);
  if (!value) throw InputError("--{} is '{}', but must be a number", flag, Printable(text));
  target = *value;
}

// Also takes 1e6 and 1_000_000.
void Assign(const std::string& flag, std::string text, int64_t& target) {
  std::erase(text, '_');
  const char* end = text.data() + text.size();
  if (const auto [stop, error] = std::from_chars(text.data(), end, target);
      error == std::errc() && stop == end)
    return;
  const double value = ParseNumber(text).value_or(0.5);
  if (value != std::floor(value) || std::abs(value) > 0x1p53) {
    throw InputError("--{} is '{}', but must be a whole number", flag, Printable(text));
  }
  target = static_cast<int64_t>(value);
}

template <class T>
void Assign(const std::string& flag, const std::string& text, std::optional<T>& target) {
  Assign(flag, text, target.emplace());
}

CLI::Option* Bind(CLI::App& app, const Option& option, bool* target) {
  return app.add_flag("--" + option.name, *target, option.help);
}

// To keep one of several values would drop the others without a word.
void RequireOneValue(const std::string& flag, const std::vector<std::string>& texts) {
  if (texts.size() == 1) return;
  if (texts.empty()) throw InputError("--{} takes one value, but is given none", flag);
  throw InputError("--{} takes one value, but is given more than once: '{}' and '{}'. Keep one",
                   flag, Printable(texts[0]), Printable(texts[1]));
}

template <class T>
CLI::Option* Bind(CLI::App& app, const Option& option, T* target) {
  const auto set = [&option, target](const std::vector<std::string>& texts) {
    RequireOneValue(option.name, texts);
    Assign(option.name, texts[0], *target);
    return true;
  };
  return app.add_option("--" + option.name, CLI::callback_t(set), option.help)->take_all();
}

template <class T>
CLI::Option* Bind(CLI::App& app, const Option& option, std::vector<T>* target) {
  // An ARG is another program's flag: one word, whatever it looks like.
  const bool is_word = option.placeholder == "ARG";
  const auto set = [&option, target, is_word](const std::vector<std::string>& texts) {
    for (const std::string& text : texts) {
      const std::vector<std::string_view> items = is_word || option.placeholder == "FILES"
                                                      ? std::vector<std::string_view>{text}
                                                      : Split(text, ',');
      for (const std::string_view item : items)
        Assign(option.name, std::string(Trim(item)), target->emplace_back());
    }
  };
  CLI::Option* bound =
      app.add_option_function<std::vector<std::string>>("--" + option.name, set, option.help);
  return is_word ? bound->allow_extra_args(false) : bound;
}

class Help final : public CLI::Formatter {
 public:
  explicit Help(std::string usage) : usage_(std::move(usage)) { column_width(28); }
  std::string make_usage(const CLI::App* /*app*/, std::string /*name*/) const override {
    return usage_;
  }
  std::string make_option_opts(const CLI::Option* option) const override {
    return option->get_type_name().empty() || option->get_positional()
               ? ""
               : " " + option->get_type_name();
  }

 private:
  std::string usage_;
};

// The flag that a user may have meant: the same words in another spelling, or more or fewer of
// them.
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

// A TOML file of flags, each at most once and at the top level. It may write dense_lr for dense-lr.
class Config final : public CLI::ConfigTOML {
 public:
  Config(const CLI::App& app, const OptionList& options) : app_(app), options_(options) {
    parentSeparator('\n');  // No key has parts, so a dot is a letter like any other.
  }

  std::vector<CLI::ConfigItem> from_config(std::istream& input) const override {
    const std::vector<std::string>& paths = app_.get_config_ptr()->results();
    RequireOneValue("config", paths);
    const std::string& path = paths[0];
    std::istringstream text(ReadBounded(input, path));
    std::vector<CLI::ConfigItem> entries = CLI::ConfigTOML::from_config(text);
    std::set<std::string> seen;
    for (CLI::ConfigItem& item : entries) {
      if (!IsFlag(item.name)) std::ranges::replace(item.name, '_', '-');
      if (!IsFlag(item.name)) {
        const std::string meant = Resembling(item.name, options_);
        throw InputError("{}: '{}' is not a flag of this command{}", path, Printable(item.name),
                         meant.empty() ? "" : ". Try " + meant);
      }
      if (!seen.insert(item.name).second)
        throw InputError("{}: {} is given more than once. Keep one", path, item.name);
    }
    return entries;
  }

 private:
  // The library's time grows with the file's size times its values, and its memory with the square
  // of a table's name. docs/training.md states these limits.
  static std::string ReadBounded(std::istream& input, const std::string& path) {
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

  bool IsFlag(const std::string& name) const {
    return std::ranges::count(options_, name, &Option::name) != 0;
  }

  const CLI::App& app_;
  const OptionList& options_;
};

// What to say about the words that no flag has taken.
std::string Complaint(const std::vector<std::string>& words, const OptionList& options) {
  const auto has = [&](std::string_view name) {
    return std::ranges::count(options, name, &Option::name) != 0;
  };
  const std::string input = has("data") ? "data" : has("edges") ? "edges" : "";
  const auto is_flag = [](const std::string& word) { return word.size() > 1 && word[0] == '-'; };
  const auto flag = std::ranges::find_if(words, is_flag);
  if (flag == words.end()) {
    return fmt::format("'{}' belongs to no flag{}", Printable(words.front()),
                       input.empty() ? "" : ". Give the input with --" + input);
  }
  const std::string typed = flag->substr(0, flag->find('='));
  const std::string name = typed.substr(std::min(typed.find_first_not_of('-'), typed.size()));
  const std::string meant = name == "data" ? input : Resembling(name, options);
  return fmt::format("there is no flag {}{}", Printable(typed),
                     !meant.empty()    ? ". Try --" + meant
                     : name == "edges" ? ". Graphs have their own commands, such as graph train"
                                       : "");
}

}  // namespace

CommandLine::CommandLine(std::string command, std::string summary,
                         std::vector<std::string> arguments)
    : command_(std::move(command)),
      summary_(std::move(summary)),
      arguments_(std::move(arguments)) {}

std::string CommandLine::Parse(OptionList options, const std::string& operand) {
  bool quiet = false;
  Append(options, "Options",
         {{"json", &json_, "", "Print the result as one JSON object"},
          {"quiet", &quiet, "", "Print no progress, only warnings and errors"}});
  CLI::App app(summary_, "rowmill " + command_);
  app.formatter(std::make_shared<Help>(fmt::format("Usage: rowmill {}{}{} [FLAGS]\n", command_,
                                                   operand.empty() ? "" : " ", operand)));
  app.config_formatter(std::make_shared<Config>(app, options));
  app.set_config("--config", "", "Read any of these flags from a TOML file")
      ->type_name("FILE")
      ->take_all();
  std::string value;
  if (!operand.empty()) app.add_option(operand, value)->required()->group("");
  for (const Option& option : options) {
    std::visit(
        [&](auto* target) {
          Bind(app, option, target)->type_name(option.placeholder)->group(option.group);
        },
        option.target);
  }

  try {
    std::vector<std::string> reversed(arguments_.rbegin(), arguments_.rend());
    app.parse(reversed);
  } catch (const CLI::CallForHelp&) {
    fmt::print("{}", app.help());
    throw Exit();
  } catch (const CLI::ExtrasError&) {
    throw InputError("{}. See: rowmill {} --help", Complaint(app.remaining(), options), command_);
  } catch (const CLI::RequiredError&) {
    throw InputError("{1} is required: rowmill {0} {1} [FLAGS]", command_, operand);
  } catch (const CLI::ParseError& error) {
    throw InputError("{}. See: rowmill {} --help", error.what(), command_);
  }
  Validate(options);
  for (const Option& option : options) {
    const auto* text = std::get_if<std::string*>(&option.target);
    if (text != nullptr) texts_[option.name] = **text;
  }
  if (quiet) log::SetLevel(log::Level::kWarning);
  return value;
}

std::vector<std::string> CommandLine::WordsWith(const Values& values) const {
  const std::vector<std::string_view> command = Split(command_, ' ');
  std::vector<std::string> words(command.begin(), command.end());
  for (size_t i = 0; i < arguments_.size(); ++i) {
    const std::string& word = arguments_[i];
    const size_t equals = word.find('=');
    if (!word.starts_with("--") || !values.contains(word.substr(0, equals).substr(2))) {
      words.push_back(word);
    } else if (equals == std::string::npos) {
      ++i;  // Its value is the next word.
    }
  }
  for (const auto& [flag, value] : values) words.insert(words.end(), {"--" + flag, value});
  return words;
}

std::string CommandLine::TextOf(const std::string& flag) const {
  const auto found = texts_.find(flag);
  return found != texts_.end() ? found->second : "";
}

void CommandLine::Print(const Json& json, std::string_view text) const {
  OutputFile out("-");
  json_ ? out.Write(Dump(json) + '\n') : out.Write(text);
  out.Finish();
}

}  // namespace rowmill
