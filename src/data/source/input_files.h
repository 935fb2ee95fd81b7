// Expands the user's paths into a list of files.
#pragma once

#include <cstdint>
#include <memory>
#include <string>
#include <vector>

namespace rowmill::io {
class ColumnarFile;
class ReadableFile;
}  // namespace rowmill::io

namespace rowmill::data {

struct InputFile {
  std::string path;  // "-" is standard input.
  bool is_pipe = false;
  uint64_t bytes = 0;  // 0 for a pipe.
  // The folders between the one that was named and this file, such as Spark's "day=5/hour=0".
  std::string subfolder;
  std::shared_ptr<io::ColumnarFile> frame;  // Set if the rows are not in a file at all.

  std::string name() const { return path == "-" ? "standard input" : path; }
  // For reads at any offset. Throws an InputError if the file has gone.
  std::unique_ptr<io::ReadableFile> Open() const;
};

// The files behind paths, URLs, globs, folders and the names of frames, in the order of the
// patterns, and within each by path. Folders are read recursively, passing over names that start
// with '_' or '.', and over what a model keeps in its folder. Throws an InputError for a pattern
// that yields nothing.
std::vector<InputFile> FindInputFiles(const std::vector<std::string>& patterns);

// Whether the files can be read a second time.
bool CanReread(const std::vector<InputFile>& files);
// Throws an InputError if it cannot.
void RequireRereadable(const InputFile& file);
// Whether one may never end. A frame's stream cannot be read again either, but has an end.
bool HasEndlessPipe(const std::vector<InputFile>& files);

// A quick guard against other input, for where it is not indexed: a hash of each file's size and
// both its ends. Names and dates play no part, so the files may move.
uint64_t FingerprintOfEnds(const std::vector<InputFile>& files);

}  // namespace rowmill::data
