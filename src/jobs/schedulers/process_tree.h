// This process's descendants. With AdoptOrphans, none can leave that set, even by starting a
// session or forking twice, and no privilege or cgroup is needed.
#pragma once

#include <sys/types.h>

#include <cstdint>
#include <vector>

namespace rowmill::jobs {

void AdoptOrphans();

struct Descendant {
  pid_t pid = 0;
  pid_t parent = 0;
  double cpu_seconds = 0;  // With that of the children that it has waited for.
  uint64_t resident_bytes = 0;
};

std::vector<Descendant> Descendants();

// Waits for the children that have ended, except `kept`.
void ReapOrphans(pid_t kept);
void SignalDescendants(int number);
// Kills them, and waits until they have gone or a few seconds have passed.
void KillDescendants();

}  // namespace rowmill::jobs
