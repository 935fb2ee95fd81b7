#include "data/source/input_files.h"

#include <fnmatch.h>
#include <glob.h>

#include <algorithm>
#include <array>
#include <filesystem>
#include <iterator>
#include <set>
#include <span>

#include "base/error.h"
#include "base/hash.h"
#include "base/text.h"
#include "data/columnar/frame.h"
#include "io/arrow_library.h"
#include "io/file_system.h"

namespace rowmill::data {
namespace {

namespace fs = std::filesystem;

bool IsHidden(std::string_view name) { return name.starts_with('_') || name.starts_with('.'); }

bool Matches(const char* pattern, const std::string& name) {
  return fnmatch(pattern, name.c_str(), 0) == 0;
}

// A model may be kept among its data, as in --data logs --out logs/model.
void DropModelFiles(std::vector<InputFile>& files) {
  constexpr std::array kOnlyOurs = {"weights-[0-9]*.safetensors", "events.out.tfevents.*.rowmill",
                                    "job.key", "*.rowmill-partial"};
  constexpr std::array kBesideThose = {"manifest.json", "unfinished.json", "checkpoint-[0-9]*.json",
                                       "report.html", "rowmill-report.html"};
  const auto is_among = [](const auto& patterns, const InputFile& file) {
    const std::string name = fs::path(file.path).filename();
    return std::ranges::any_of(patterns, [&](const char* each) { return Matches(each, name); });
  };
  std::set<fs::path> models;
  for (const InputFile& file : files) {
    if (is_among(kOnlyOurs, file)) models.insert(fs::path(file.path).parent_path());
  }
  std::erase_if(files, [&](const InputFile& file) {
    return !models.empty() && models.contains(fs::path(file.path).parent_path()) &&
           (is_among(kOnlyOurs, file) || is_among(kBesideThose, file));
  });
}

// `below` is the end of `path`, below the folder that was named.
void AddPath(const fs::path& path, std::vector<InputFile>& files, const fs::path& below = {}) {
  const fs::file_status status = fs::status(path);
  if (!fs::exists(status)) throw InputError("{}: no such file or folder", path.string());
  if (!fs::is_directory(status)) {
    const bool regular = fs::is_regular_file(status);
    files.push_back({.path = path,
                     .is_pipe = !regular,
                     .bytes = regular ? fs::file_size(path) : 0,
                     .subfolder = below.parent_path()});
    return;
  }
  for (const fs::directory_entry& entry : fs::directory_iterator(path)) {
    const std::string name = entry.path().filename();
    if (!IsHidden(name)) AddPath(entry.path(), files, below / name);
  }
}

// A glob is matched against all that lies below its last fixed folder.
void AddObjects(const std::string& url, std::vector<InputFile>& files) {
  io::ObjectStore& store = io::StoreOf(url);
  const std::optional<io::ObjectStore::Entry> named = store.Find(url);
  if (named && !named->is_folder) return files.push_back({.path = url, .bytes = named->bytes});
  const size_t wildcard = url.find_first_of("*?[");
  if (!named && wildcard == url.npos) throw InputError("{}: no such object or folder", url);

  const std::string folder = named ? named->url : url.substr(0, url.rfind('/', wildcard));
  const std::string pattern = named ? "" : url.substr(0, url.find_last_not_of('/') + 1);
  const auto depth = static_cast<size_t>(std::ranges::count(named ? folder : pattern, '/'));
  for (const io::ObjectStore::Entry& entry : store.List(folder, true)) {
    if (entry.is_folder || (!named && fnmatch(pattern.c_str(), entry.url.c_str(),
                                              FNM_PATHNAME | FNM_PERIOD | FNM_LEADING_DIR) != 0)) {
      continue;
    }
    const std::vector<std::string_view> parts = Split(entry.url, '/');
    const auto below = std::span(parts).subspan(std::min(depth + 1, parts.size()));
    if (std::ranges::any_of(below, IsHidden)) continue;
    fs::path subfolder;
    for (const std::string_view part : below) subfolder /= part;
    files.push_back(
        {.path = entry.url, .bytes = entry.bytes, .subfolder = subfolder.parent_path()});
  }
}

std::vector<std::string> Glob(const std::string& pattern) {
  glob_t found{};
  glob(pattern.c_str(), GLOB_BRACE, nullptr, &found);
  std::vector<std::string> paths(found.gl_pathv, found.gl_pathv + found.gl_pathc);
  globfree(&found);
  return paths;
}

void AddPattern(const std::string& pattern, std::vector<InputFile>& files) {
  if (pattern == "-") return files.push_back({pattern, true});
  if (const auto frame = Frame::Find(pattern)) return files.push_back(*frame);
  std::vector<InputFile> found;
  const bool is_path = !io::IsUrl(pattern) && fs::exists(pattern);
  const std::vector<std::string> paths = is_path ? std::vector{pattern} : Glob(pattern);
  for (const std::string& path : paths) AddPath(path, found);
  const bool is_objects = io::IsUrl(pattern) && pattern.find("://") == pattern.rfind("://");
  if (is_objects) AddObjects(pattern, found);
  if (found.size() > 1) DropModelFiles(found);
  std::ranges::sort(found, {}, &InputFile::path);
  std::ranges::move(found, std::back_inserter(files));
  if (is_objects || !paths.empty()) return;

  const std::vector<std::string_view> parts = Split(pattern, ',');
  if (parts.size() == 1 && pattern.find("://") != std::string::npos) {
    throw InputError(
        "{}: rowmill reads paths, s3:// and gs://, and no other addresses. Mount it, copy it, or "
        "pipe it in as -",
        pattern);
  }
  if (parts.size() == 1) throw InputError("{}: no such file or folder", pattern);
  for (const std::string_view part : parts) AddPattern(std::string(part), files);
}

}  // namespace

std::unique_ptr<io::ReadableFile> InputFile::Open() const {
  std::unique_ptr<io::ReadableFile> file = io::SystemFiles().Open(path);
  if (file == nullptr) throw InputError("{}: no such file", path);
  return file;
}

std::vector<InputFile> FindInputFiles(const std::vector<std::string>& patterns) {
  std::vector<InputFile> files;
  for (const std::string& pattern : patterns) {
    const size_t before = files.size();
    try {
      AddPattern(pattern, files);
    } catch (const fs::filesystem_error& error) {
      throw InputError("{}: cannot read: {}", error.path1().string(), error.code().message());
    }
    if (files.size() == before) throw InputError("{}: the folder holds no files", pattern);
  }
  return files;
}

bool CanReread(const std::vector<InputFile>& files) {
  return std::ranges::none_of(files, &InputFile::is_pipe);
}

void RequireRereadable(const InputFile& file) {
  if (!CanReread({file}))
    throw InputError("{}: a pipe will not do. Save it to a file", file.name());
}

bool HasEndlessPipe(const std::vector<InputFile>& files) {
  return std::ranges::any_of(
      files, [](const InputFile& file) { return file.is_pipe && file.frame == nullptr; });
}

uint64_t FingerprintOfEnds(const std::vector<InputFile>& files) {
  constexpr uint64_t kEndBytes = 4096;
  Checksum checksum;
  for (const InputFile& input : files) {
    checksum.Add(&input.bytes, sizeof input.bytes);
    if (input.is_pipe || input.frame != nullptr) continue;
    const auto file = input.Open();
    std::string end(std::min(file->size(), kEndBytes), '\0');
    for (const uint64_t offset : {uint64_t{0}, file->size() - end.size()}) {
      file->Read(offset, end.size(), end.data());
      checksum.Add(end.data(), end.size());
    }
  }
  return checksum.value();
}

}  // namespace rowmill::data
