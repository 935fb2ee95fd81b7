#include "cli/command_line.h"

#include <CLI/CLI.hpp>

#include <algorithm>
#include <charconv>
#include <cmath>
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

template <class T>
CLI::Option* Bind(CLI::App& app, const Option& option, T* target) {
  const auto set = [&option, target](const std::string& text) {
    Assign(option.name, text, *target);
  };
  return app.add_option_function<std::string>("--" + option.name, set, option.help)->take_last();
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

// Config files may write dense_lr for dense-lr.
class Config final : public CLI::ConfigTOML {
 public:
  explicit Config(const OptionList& options) : options_(options) {}

  std::vector<CLI::ConfigItem> from_config(std::istream& input) const override {
    std::vector<CLI::ConfigItem> entries = CLI::ConfigTOML::from_config(input);
    for (CLI::ConfigItem& item : entries) {
      if (item.name.starts_with("\xef\xbb\xbf")) item.name.erase(0, 3);
      if (std::ranges::count(options_, item.name, &Option::name) == 0)
        std::ranges::replace(item.name, '_', '-');
    }
    return entries;
  }

 private:
  const OptionList& options_;
};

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
  app.config_formatter(std::make_shared<Config>(options));
  app.set_config("--config", "", "Read any of these flags from a TOML file")->type_name("FILE");
  app.allow_config_extras(CLI::config_extras_mode::error);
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
  if (quiet) log::SetLevel(log::Level::kWarning);
  return value;
}

std::vector<std::string> CommandLine::Words() const {
  const std::vector<std::string_view> command = Split(command_, ' ');
  std::vector<std::string> words(command.begin(), command.end());
  words.insert(words.end(), arguments_.begin(), arguments_.end());
  return words;
}

void CommandLine::Print(const Json& json, std::string_view text) const {
  OutputFile out("-");
  json_ ? out.Write(Dump(json) + '\n') : out.Write(text);
  out.Finish();
}

}  // namespace rowmill
