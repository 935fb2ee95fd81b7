#include "cli/command_line.h"

#include <CLI/CLI.hpp>

#include <algorithm>
#include <fstream>
#include <utility>

#include "base/error.h"
#include "base/log.h"
#include "base/os/process.h"
#include "base/text.h"
#include "cli/config_file.h"
#include "io/output_file.h"
#include "jobs/spec/job_spec.h"

namespace rowmill::cli {
namespace {

CLI::Option* Bind(CLI::App& app, const Option& option) {
  const std::string flag = "--" + option.name;
  if (option.is_switch()) return app.add_flag(flag, *std::get<bool*>(option.target), option.help);
  const auto set = [&option](const std::vector<std::string>& texts) {
    option.AssignAll(texts);
    return true;
  };
  if (!option.is_list()) return app.add_option(flag, CLI::callback_t(set), option.help)->take_all();
  // A word is another program's flag, so there is just one, whatever it looks like.
  return app.add_option_function<std::vector<std::string>>(flag, set, option.help)
      ->allow_extra_args(option.items != Option::kWords);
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

CommandLine::CommandLine(api::Invocation given, std::string summary,
                         std::vector<std::string> arguments, api::FrontEnd front_end)
    : invocation_(std::move(given)),
      summary_(std::move(summary)),
      arguments_(std::move(arguments)),
      front_end_(std::move(front_end)) {}

std::string CommandLine::Parse(OptionList options, const std::string& operand) {
  bool quiet = false;
  Append(options, "",
         {{"json", &json_, "", "Print the result as one JSON object"},
          {"quiet", &quiet, "", "Print no progress, only warnings and errors"}});
  CLI::App app(summary_, "rowmill " + command());
  app.formatter(std::make_shared<Help>(fmt::format("Usage: rowmill {}{}{} [FLAGS]\n", command(),
                                                   operand.empty() ? "" : " ", operand)));
  std::string config;
  const Option config_flag{"config", &config, "FILE", "Read any of these flags from a TOML file"};
  Bind(app, config_flag)->type_name(config_flag.placeholder);
  if (!operand.empty() && invocation_.operand.empty())
    app.add_option(operand, invocation_.operand)->required()->group("");
  for (const Option& option : options) {
    CLI::Option* flag = Bind(app, option)->type_name(option.placeholder);
    if (!option.group.empty()) flag->group(option.group);
  }

  try {
    std::vector<std::string> reversed(arguments_.rbegin(), arguments_.rend());
    app.parse(reversed);
  } catch (const CLI::CallForHelp&) {
    fmt::print("{}", app.help());
    throw Exit();
  } catch (const CLI::ExtrasError&) {
    throw InputError("{}. See: rowmill {} --help", Complaint(app.remaining(), options), command());
  } catch (const CLI::RequiredError&) {
    throw InputError("{1} is required: rowmill {0} {1} [FLAGS]", command(), operand);
  } catch (const CLI::ParseError& error) {
    throw InputError("{}. See: rowmill {} --help", error.what(), command());
  }
  if (!config.empty()) FillFromConfigFile(config, options);
  FillUnset(options, invocation_.options);
  Validate(options);
  if (quiet) log::SetLevel(log::Level::kWarning);
  invocation_.options = ToJson(options);
  return invocation_.operand;
}

void CommandLine::Print(const std::optional<api::CommandResult>& result) const {
  if (!result || !result->is_chiefs) return;
  if (const auto meeting_place = api::MeetingPlace::OfThisTask())
    return meeting_place->WriteResult(*result);
  Print(result->json, result->text);
  const std::string path = ProcessVariable(jobs::kResultFileVariable);
  // In place, since a pod's file is a mount point and cannot be replaced.
  if (!path.empty() && !(std::ofstream(path) << Dump(result->json) << '\n' << std::flush))
    throw Error("{}: cannot write the job's result: {}", path, SystemMessage(errno));
}

void CommandLine::Print(const Json& json, std::string_view text) const {
  io::OutputFile out("-");
  json_ ? out.Write(Dump(json) + '\n') : out.Write(text);
  out.Finish();
}

}  // namespace rowmill::cli
