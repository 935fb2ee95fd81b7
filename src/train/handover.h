// Carries a run across a change of its workers. store/handover.h says how.
#pragma once

#include <cstdint>
#include <optional>
#include <string>

#include "checkpoint/model_directory.h"
#include "store/worker.h"

namespace rowmill::train {

struct RunNote {
  std::string manifest;  // Of the checkpoint that the run would save now, but for its snapshot.
  uint64_t step = 0;
  uint64_t resumed_from_step = 0;  // As in TrainResult.
  uint64_t most_deltas = 0;

  // For the chief, between steps.
  void Post(store::Handover& handover) const;
};

struct HandedOver {
  uint64_t resumed_from_step = 0;
  // The save that the tables now equal. Nothing if the folder has a later checkpoint.
  std::optional<checkpoint::Snapshot> snapshot;
  uint64_t step = 0;
};

// Saves the tables as earlier workers have left them. Nothing if they have left nothing. One
// process calls it, before any other use of the tables. It may lock `out`.
std::optional<HandedOver> SaveHandedOver(store::Handover& handover,
                                         checkpoint::ModelDirectory& out);

// The same for a job that stops. Returns what to add to its last message.
std::string SaveBeforeStopping(store::Handover& handover, io::FileSystem& files,
                               const std::string& folder);

}  // namespace rowmill::train
