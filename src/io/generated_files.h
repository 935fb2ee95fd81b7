// Remembers which files in a folder rowmill wrote.
#pragma once

#include <string>
#include <vector>

namespace rowmill::io {

// Files that a command names by itself, in a folder that the user named. A hidden list in the
// folder tells those that rowmill wrote, and that nobody has changed since, from the user's own.
class GeneratedFiles {
 public:
  // Throws an InputError if writing one of `names` would replace a file of the user's.
  GeneratedFiles(std::string folder, std::vector<std::string> names);

  // Once they are all written.
  void Record() const;

 private:
  std::string LineOf(const std::string& name) const;

  std::string folder_;
  std::vector<std::string> names_;
};

}  // namespace rowmill::io
