#pragma once

#include <cstdint>
#include <memory>
#include <string>
#include <vector>

namespace rowmill {

class Frame;

struct InputFile {
  std::string path;  // "-" is standard input.
  bool is_pipe = false;
  uint64_t bytes = 0;  // 0 for a pipe.
  // The folders between the one that was named and this file, such as Spark's "day=5/hour=0".
  std::string subfolder;
  std::shared_ptr<Frame> frame;  // Set if the rows are not in a file at all.

  std::string name() const { return path == "-" ? "standard input" : path; }
};

// The files behind paths, globs, folders and the names of frames, sorted by path. Folders are read
// recursively, passing over names that start with '_' or '.'. Throws an InputError for a pattern
// that yields nothing.
std::vector<InputFile> FindInputFiles(const std::vector<std::string>& patterns);

// Whether the files can be read a second time.
bool CanReread(const std::vector<InputFile>& files);
// Whether one may never end. A frame's stream cannot be read again either, but has an end.
bool HasEndlessPipe(const std::vector<InputFile>& files);

// A quick guard against resuming on other input: a hash of each file's size and both its ends.
// Names and dates play no part, so the files may move.
uint64_t Fingerprint(const std::vector<InputFile>& files);

}  // namespace rowmill
