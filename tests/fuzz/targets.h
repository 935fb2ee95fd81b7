#pragma once

#include <map>
#include <span>
#include <string>
#include <string_view>
#include <vector>

// Our parsers, each behind one function that takes any bytes. scripts/fuzz drives them.
namespace rowmill::fuzz {

struct Target {
  const char* name;
  // Inputs that `run` accepts.
  std::vector<std::string> (*seeds)();
  // Refuses an input with an Error. Any other exception is a finding.
  void (*run)(std::string_view input);
};

extern const Target kClicks, kCell, kGraph, kVectors, kJobFile, kModel, kHttp, kWire;
std::span<const Target* const> Targets();

// Several files in one input. Each starts with a line of @@ and its name.
using Files = std::map<std::string, std::string>;
std::string Bundle(const Files& files);
// Leaves out names that could lead out of a folder.
Files Unbundle(std::string_view input);

// Empties this process's scratch folder, writes the files there, and returns its path.
std::string WriteOut(const Files& files);

// The folder of the models that every release must open.
std::string StoredModels();

}  // namespace rowmill::fuzz
