#include "cli/program.h"

#include <algorithm>
#include <array>
#include <csignal>
#include <new>
#include <utility>

#include "base/build_info.h"
#include "base/error.h"
#include "base/log.h"
#include "base/os/interrupt.h"
#include "base/os/machine.h"
#include "base/text.h"
#include "cli/commands.h"

namespace rowmill::cli {
namespace {

constexpr std::array kCommands = {
    Command{"train", "Train a click model from raw files", TrainCommand},
    Command{"predict", "Print what the model in DIR predicts for each row, in input order",
            PredictCommand},
    Command{"evaluate",
            "Score the model in DIR on labelled rows: AUC and log-loss, or its task's metrics",
            EvaluateCommand},
    Command{"explain", "Say which columns matter to the model in DIR, on labelled rows",
            ExplainCommand},
    Command{"inspect", "Verify and describe a model, or show how a data file would be read",
            InspectCommand},
    Command{"export", "Write the rows of the model in DIR, or its dense layers, for other programs",
            ExportCommand},
    Command{"serve",
            "Answer HTTP requests for predictions, lists and embeddings from the model in DIR",
            ServeCommand},
    Command{"compact", "Merge the deltas of the model in DIR into one whole save", CompactCommand},
    Command{"rollback", "Put an earlier model that DIR has kept back in use", RollbackCommand},
    Command{"generate clicks", "Write a synthetic click log in Criteo's layout",
            GenerateClicksCommand},
    Command{"server", "Run a table server that outlives jobs, saving to and restoring from --dir",
            ServerCommand},
    Command{"doctor", "Check that this build and machine are fast, and say how to cure them if not",
            DoctorCommand},
};

std::vector<Command> AllCommands() {
  std::vector<Command> all(kCommands.begin(), kCommands.end());
  for (const std::vector<Command>& family : {RecommendCommands(), GraphCommands(), JobCommands()})
    all.insert(all.end(), family.begin(), family.end());
  return all;
}

// Lists the commands whose names start with `family`.
std::string Usage(std::string_view family = "") {
  std::string text = "Usage: rowmill COMMAND [FLAGS]\n\n";
  for (const Command& command : AllCommands()) {
    if (command.name.starts_with(family) && !command.summary.starts_with("(internal)"))
      text += fmt::format("  {:<18} {}\n", command.name, command.summary);
  }
  return text +
         "\nTo start: rowmill train --data FILE --label COLUMN --out DIR\nFor a command's flags: "
         "rowmill COMMAND --help\n";
}

// `rowmill task`, which is how the local launcher starts its tasks.
void RunLocalTask(const api::MeetingPlace& meeting_place, std::vector<std::string> arguments,
                  const api::FrontEnd& front_end) {
  const api::Invocation invocation = meeting_place.ReadInvocation();
  CommandLine line(invocation, "", std::move(arguments), front_end);
  for (const Command& command : AllCommands()) {
    if (command.name == invocation.command) command.run(line);
  }
}

void Dispatch(std::vector<std::string> arguments, const api::FrontEnd& front_end) {
  if (arguments.empty()) throw InputError("no command given\n{}", Trim(Usage()));
  if (arguments[0] == "--version") return fmt::print("rowmill {}\n", Version());
  if (const auto meeting_place = api::MeetingPlace::OfThisTask();
      meeting_place && arguments[0] == "task")
    return RunLocalTask(*meeting_place, {arguments.begin() + 1, arguments.end()}, front_end);
  if (arguments[0] == "help") {
    arguments.erase(arguments.begin());
    arguments.emplace_back("--help");
  }
  for (const Command& command : AllCommands()) {
    const std::vector<std::string_view> words = Split(command.name, ' ');
    if (words.size() > arguments.size() ||
        !std::equal(words.begin(), words.end(), arguments.begin()))
      continue;
    arguments.erase(arguments.begin(), arguments.begin() + std::ssize(words));
    CommandLine line({.command = std::string(command.name)}, std::string(command.summary),
                     std::move(arguments), front_end);
    return command.run(line);
  }
  const std::string family = arguments[0] + ' ';
  const bool is_family = std::ranges::any_of(
      AllCommands(), [&](const Command& command) { return command.name.starts_with(family); });
  if (arguments.back() == "--help" || arguments.back() == "-h")
    return fmt::print("{}", Usage(is_family ? family : ""));
  if (is_family) {
    throw InputError("'{}' needs a second word from this list\n{}", arguments[0],
                     Trim(Usage(family)));
  }
  throw InputError("'{}' is not a command\n{}", Printable(arguments[0]), Trim(Usage()));
}

int Fail(int status, const std::string& message) {
  try {
    if (const auto meeting_place = api::MeetingPlace::OfThisTask()) {
      meeting_place->WriteFailure(status == 2, message);
      return status;
    }
  } catch (const std::exception&) {
    // The disk may be full, so the message is printed after all.
  }
  log::Write(log::Level::kError, message);
  return status;
}

}  // namespace

int RunProgram(std::vector<std::string> arguments, const api::FrontEnd& front_end) {
  CatchInterrupts();
  OutliveWarningSignals();
  std::signal(SIGXFSZ, SIG_IGN);  // A file size limit is then an error like a full disk.
  std::signal(SIGCHLD, SIG_DFL);  // If a parent left it ignored, no child could be waited for.
  try {
    Dispatch(std::move(arguments), front_end);
  } catch (const CommandLine::Exit& exit) {
    return exit.status;
  } catch (const InputError& error) {
    return Fail(2, error.what());
  } catch (const Displaced& reason) {
    log::Warning("{}", reason.what());
    return Displaced::kExitStatus;
  } catch (const std::bad_alloc&) {
    return Fail(
        1, fmt::format("out of memory: this process may use {}. See --memory-limit and --spill",
                       FormatBytes(UsableMemoryBytes())));
  } catch (const std::exception& error) {
    return Fail(1, error.what());
  }
  return 0;
}

}  // namespace rowmill::cli
