// The private folder through which the local launcher and its tasks talk. The launcher leaves the
// command and its options there. The tasks leave their addresses, and the job's result or failure.

#pragma once

#include <optional>
#include <string>

#include "api/results.h"
#include "base/json_fields.h"

namespace rowmill::api {

// A command and all that it was given, so that another process can be given the same.
struct Invocation {
  std::string command;  // "graph train"
  std::string operand;
  Json options = Json::object();  // By name, as ToJson gives them.
};
ROWMILL_JSON_FIELDS(Invocation, command, operand, options)

class MeetingPlace {
 public:
  static constexpr const char* kVariable = "ROWMILL_MEETING_PLACE";

  explicit MeetingPlace(std::string folder) : folder_(std::move(folder)) {}
  // Nothing unless the local launcher has started this process.
  static std::optional<MeetingPlace> OfThisTask();

  const std::string& folder() const { return folder_; }

  void WriteInvocation(const Invocation& invocation) const { Write("invocation", invocation); }
  Invocation ReadInvocation() const;

  void WriteResult(const CommandResult& result) const { Write("result", result); }
  std::optional<CommandResult> ReadResult() const;

  // Of several tasks' failures, the first is kept.
  void WriteFailure(bool is_bad_input, const std::string& message) const;
  // Throws it as an InputError or an Error, if there is one.
  void RethrowFailure() const;

 private:
  void Write(const char* name, const Json& value) const;
  // Null if there is no such file.
  Json Read(const char* name) const;

  std::string folder_;
};

}  // namespace rowmill::api
