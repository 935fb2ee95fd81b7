#include "cli/commands.h"

namespace rowmill {

std::vector<Command> GraphCommands() { return {}; }

}  // namespace rowmill
