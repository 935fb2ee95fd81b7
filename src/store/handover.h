// What a job needs if workers may join and leave it during a run.
//
// The chief keeps a note on the servers of where the run stands, and they log each step after it.
// When the workers change, the note, the log and the tables together are a checkpoint of the last
// whole step, whichever workers are left.

#pragma once

#include <optional>
#include <string>
#include <vector>

#include "store/table_store.h"

namespace rowmill::store {

// What earlier workers have left on the servers.
struct RunRecord {
  std::string note;  // Empty if the tables cannot be gone on from.
  std::vector<StepStats> steps;
  TableStatus status;  // Just after the last of those.
};

class Handover {
 public:
  virtual ~Handover() = default;

  // Whether a worker waits to join, or this one has been told to stop.
  virtual bool is_due() const = 0;
  // Throws what makes the workers meet again. They all call it after the same step.
  [[noreturn]] virtual void Regroup() = 0;

  // These are for the chief.

  // Replaces the note, and empties the log.
  virtual void Post(const std::string& note) = 0;
  // Comes first. It completes a step that only some of the servers have taken.
  virtual RunRecord Collect() = 0;
  virtual TableStore& store() = 0;
};

}  // namespace rowmill::store
