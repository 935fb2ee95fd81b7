#include "cli/job.h"

#include "base/log.h"
#include "kernels/isa.h"
#include "train/doctor.h"
#include "train/solo_team.h"

namespace rowmill {

OptionList Job::List() {
  OptionList list;
  Append(list, "Machine", machine_.List());
  return list;
}

void Job::Run(const std::string& /*folder*/,
              const std::vector<std::vector<std::string>>& /*inputs*/, const OptionList& /*shared*/,
              Work work) {
  PinIsa(machine_.isa);
  ThreadPool pool(machine_.ThreadCount());
  if (kind_ == kTraining) {
    for (const std::string& warning : Warnings(Setup::Current(), pool.size()))
      log::Warning("{}", warning);
  }
  SoloTeam team(LocalFileSystem(), pool);
  work(team, pool, 0);
}

}  // namespace rowmill
