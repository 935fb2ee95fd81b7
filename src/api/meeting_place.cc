#include "api/meeting_place.h"

#include <unistd.h>

#include <filesystem>

#include "base/os/plain_files.h"
#include "cluster/membership/discovery.h"
#include "io/file_system.h"

namespace rowmill {

std::optional<MeetingPlace> MeetingPlace::OfThisTask() {
  const std::string folder = ProcessVariable(kVariable);
  return folder.empty() ? std::nullopt : std::optional(MeetingPlace(folder));
}

// As CBOR, since a path need not be UTF-8. A link makes the file whole at once, and only if it is
// new.
void MeetingPlace::Write(const char* name, const Json& value) const {
  std::string bytes;
  Json::to_cbor(value, bytes);
  const std::string draft = JoinPath(folder_, fmt::format("{}-{}", name, getpid()));
  OpenForAppending(draft).Write(bytes, draft);
  std::error_code another_was_first;
  std::filesystem::create_hard_link(draft, JoinPath(folder_, name), another_was_first);
  std::filesystem::remove(draft);
}

std::optional<Json> MeetingPlace::Read(const char* name) const {
  const std::string bytes = ReadFrom(JoinPath(folder_, name));
  if (bytes.empty()) return std::nullopt;
  return std::make_optional<Json>(Json::from_cbor(bytes));
}

void MeetingPlace::WriteInvocation(const Invocation& invocation) const {
  Write("invocation", {{"command", invocation.command},
                       {"operand", invocation.operand},
                       {"options", invocation.options}});
}

Invocation MeetingPlace::ReadInvocation() const {
  const std::optional<Json> json = Read("invocation");
  if (!json) throw Error("{}: the launcher has left no command here", folder_);
  return {.command = json->at("command"),
          .operand = json->at("operand"),
          .options = json->at("options")};
}

void MeetingPlace::WriteResult(const CommandResult& result) const {
  Write("result", {{"json", result.json}, {"text", result.text}});
}

std::optional<CommandResult> MeetingPlace::ReadResult() const {
  const std::optional<Json> json = Read("result");
  if (!json) return std::nullopt;
  return CommandResult{.json = json->at("json"), .text = json->at("text")};
}

void MeetingPlace::WriteFailure(bool is_bad_input, const std::string& message) const {
  Write("failure", {{"is_bad_input", is_bad_input}, {"message", message}});
}

void MeetingPlace::RethrowFailure() const {
  const std::optional<Json> json = Read("failure");
  if (!json) return;
  const std::string message = json->at("message");
  if (json->at("is_bad_input")) throw InputError("{}", message);
  throw Error("{}", message);
}

}  // namespace rowmill
