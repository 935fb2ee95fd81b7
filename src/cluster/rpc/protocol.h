// What tasks say to each other. docs/internals.md tells how it fits together.
#pragma once

#include <cstdint>
#include <functional>
#include <map>
#include <optional>
#include <string>
#include <vector>

#include "base/error.h"
#include "base/wire/wire.h"
#include "cluster/task.h"

namespace rowmill::cluster {

inline constexpr uint32_t kProtocol = 0x726d0007;
inline constexpr uint32_t kMaxWorkers = 4096;

// The first byte of a request, after the protocol's number.
enum class Op : uint8_t {
  kHeartbeat,        // To the coordinator.
  kClientHeartbeat,  // To every server, from a program that runs its own loop. See ClientJobs.
  kCall,             // A ticket, a CallOp and its body.
};

enum class CallOp : uint8_t {
  kJoin,      // A JoinRequest.
  kGather,    // A GatherRequest.
  kMarkAway,  // No step is to wait for this worker.
  kLeave,     // A client's Outcome.
  kStep,      // An exchange with a step.
  kPull,      // One without.
  kPrefetch,
  kTables,  // A TableOp.
  kGraphs,  // A request for the GraphRegistry.
  kReport,  // Asks for the server's TaskReport.
  // A step in two calls, so that either all servers can take it or none has.
  kStage,
  kCommit,
  kHandover,  // A HandoverOp.
  kPoll,      // Asks again for the result of the ticket's call, which was answered "pending".
};

// The first byte of every reply. The last two are followed by their text.
enum class Status : uint8_t { kOk, kPending, kSessionOver, kInputError, kError };

// A task has been replaced. The workers must meet again, and go back to their last checkpoint.
class SessionOver : public Error {
 public:
  SessionOver() : Error("a task was restarted") {}
};

// Starts every request but a heartbeat. A worker has one request under way at each server, and
// numbers them, so that one that is sent again is carried out once.
struct Ticket {
  uint64_t session = 0;  // A client, which has no coordinator, gives a random number of its own.
  // A server that has restarted, and so lost its rows, refuses the request. 0 for a client.
  uint64_t server_incarnation = 0;
  uint32_t rank = 0;
  uint64_t epoch = 0;  // Rises when another process takes the rank.
  uint64_t sequence = 0;
};

// How a job ended.
struct Outcome {
  enum Kind : uint8_t {
    kNone,
    kDone,
    kBadInput,
    kFailed,
    kDisrupted,  // A task was lost or told to stop.
    kNeverMet,   // A task did not turn up.
    kLeft,       // The end of one worker's part, in a job that resizes.
  };

  Kind kind = kNone;
  std::string message;
  TaskName reporter;

  // The failure that an exception stands for.
  static Outcome Of(const std::exception& error);
};

// One run of a job with an unchanged set of tasks.
struct Session {
  uint64_t number = 0;  // 0 for none.
  uint64_t job = 0;
  std::string isa;
  std::vector<uint64_t> server_incarnations;
  uint32_t workers = 1;
  // For the worker that is told.
  uint32_t rank = 0;
  uint64_t epoch = 0;
  bool joins_late = false;
};

// A task's whole state, which it keeps sending to the coordinator.
struct Heartbeat {
  TaskName name;
  uint32_t workers = 0;
  bool resizes = false;
  uint64_t incarnation = 0;
  uint64_t count = 0;
  std::map<std::string, std::string> config_fingerprint;
  std::string isa;
  uint64_t job = 0;
  uint64_t last_session = 0;
  bool wants_session = false;
  bool is_told_to_stop = false;  // For a server of a job that resizes.
  Outcome outcome;
  // The version of the last HeartbeatReply. The reply is held back while that is current.
  uint64_t version_seen = 0;
};

struct HeartbeatReply {
  uint64_t version = 0;
  Session session;
  bool has_newcomers = false;  // Workers that wait for the session to end.
  Outcome outcome;
  std::string refusal;  // Why this task may not take part.
};

// A worker's first call to each server.
struct JoinRequest {
  std::string job;  // Tells a client's job from others that use the same server.
  uint32_t workers = 1;
  double timeout = 0;
  table::BucketRange buckets;         // What the job takes this server to hold.
  std::optional<uint64_t> staleness;  // As in TaskConfig.
  std::string isa;                    // If all tasks must compute alike.
};

struct GatherRequest {
  std::string part;
  bool wants_parts = true;    // Or else it is given empty ones.
  bool can_catch_up = false;  // See Worker::AwaitOthers.
};

// Sends bodies[i] to server i, all at once, and returns the replies. `reply_bytes` is a guess at
// their size, which lengthens the deadline.
using ServerCall = std::function<std::vector<Reader>(CallOp op, const std::vector<Message>& bodies,
                                                     size_t reply_bytes)>;

inline Message MakeRequest(Op op, const Message& body) { return ToMessage(kProtocol, op, body); }
inline Message MakeReply(Status status, const Message& body = {}) {
  return ToMessage(status, body);
}
// For the exception that is being handled.
Message ErrorReply();
// Reads a reply's status. Throws what the server reported, unless it is kOk or kPending.
Status CheckReply(Reader& reply, const std::string& server);

}  // namespace rowmill::cluster
