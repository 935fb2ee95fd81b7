#pragma once

#include <cstdint>
#include <string>
#include <vector>

namespace rowmill {

struct InputFile {
  std::string path;  // "-" is standard input.
  bool is_pipe = false;
  uint64_t bytes = 0;  // 0 for a pipe.

  std::string name() const { return path == "-" ? "standard input" : path; }
};

// The files behind paths, globs and folders, sorted by path. Folders are read recursively, passing
// over names that start with '_' or '.'. Throws an InputError for a pattern that yields nothing.
std::vector<InputFile> FindInputFiles(const std::vector<std::string>& patterns);

// Whether the files can be read a second time.
bool CanReread(const std::vector<InputFile>& files);

// Throws an InputError if writing to `path` would destroy one of `files`.
void RequireNotAnInput(const std::string& path, const std::vector<InputFile>& files);

// A quick guard against resuming on other input: a hash of each file's size and both its ends.
// Names and dates play no part, so the files may move.
uint64_t Fingerprint(const std::vector<InputFile>& files);

}  // namespace rowmill
