#include "cli/commands.h"

namespace rowmill {

std::vector<Command> JobCommands() { return {}; }

}  // namespace rowmill
