// How the workers of a job share what each of them has found.

#pragma once

#include <cstdint>
#include <string>
#include <utility>
#include <vector>

namespace rowmill {

// Every worker makes the same calls in the same order. This class itself is one worker alone.
class Collective {
 public:
  virtual ~Collective() = default;

  virtual uint32_t rank() const { return 0; }
  virtual uint32_t size() const { return 1; }
  // Worker 0, the chief, writes the manifest and talks to the user.
  bool is_chief() const { return rank() == 0; }

  // Every worker's contribution, by rank.
  virtual std::vector<std::string> AllGather(std::string mine) { return {std::move(mine)}; }
  // The same for the chief. The others may get empty ones.
  virtual std::vector<std::string> Gather(std::string mine) { return AllGather(std::move(mine)); }

  static Collective& Alone() {
    static Collective alone;
    return alone;
  }
};

}  // namespace rowmill
