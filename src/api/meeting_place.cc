#include "api/meeting_place.h"

#include <unistd.h>

#include <filesystem>

#include "base/os/plain_files.h"
#include "base/os/process.h"
#include "io/file_system.h"

namespace rowmill::api {

std::optional<MeetingPlace> MeetingPlace::OfThisTask() {
  const std::string folder = ProcessVariable(kVariable);
  return folder.empty() ? std::nullopt : std::optional(MeetingPlace(folder));
}

// The file is CBOR, since a path need not be UTF-8. It gets its name through a hard link, so that
// it appears whole and never replaces another task's.
void MeetingPlace::Write(const char* name, const Json& value) const {
  std::string bytes;
  Json::to_cbor(value, bytes);
  const std::string draft = io::JoinPath(folder_, fmt::format("{}-{}", name, getpid()));
  OpenForAppending(draft).Write(bytes, draft);
  std::error_code another_was_first;
  std::filesystem::create_hard_link(draft, io::JoinPath(folder_, name), another_was_first);
  std::filesystem::remove(draft);
}

Json MeetingPlace::Read(const char* name) const {
  const std::string bytes = ReadFrom(io::JoinPath(folder_, name));
  return bytes.empty() ? Json() : Json::from_cbor(bytes);
}

Invocation MeetingPlace::ReadInvocation() const {
  const Json json = Read("invocation");
  if (json.is_null()) throw Error("{}: the launcher has left no command here", folder_);
  return json.get<Invocation>();
}

std::optional<CommandResult> MeetingPlace::ReadResult() const {
  return Read("result").get<std::optional<CommandResult>>();
}

void MeetingPlace::WriteFailure(bool is_bad_input, const std::string& message) const {
  Write("failure", {{"is_bad_input", is_bad_input}, {"message", message}});
}

void MeetingPlace::RethrowFailure() const {
  const Json json = Read("failure");
  if (json.is_null()) return;
  const std::string message = json.at("message");
  if (json.at("is_bad_input")) throw InputError("{}", message);
  throw Error("{}", message);
}

}  // namespace rowmill::api
