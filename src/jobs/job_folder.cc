#include "jobs/job_folder.h"

#include <fcntl.h>
#include <sys/file.h>
#include <unistd.h>

#include <cerrno>
#include <filesystem>

#include "base/error.h"
#include "base/os/plain_files.h"
#include "io/file_system.h"
#include "io/output_file.h"
#include "jobs/spec/code_folder.h"

namespace rowmill::jobs {
namespace {

namespace fs = std::filesystem;

constexpr const char* kPrivateFolder = ".rowmill";
constexpr const char* kSpec = "job.json";
constexpr const char* kStatus = "status.json";
constexpr const char* kSchedulerId = "scheduler-id";
constexpr const char* kStop = "stop";

void Replace(const std::string& path, std::string_view contents) {
  io::OutputFile file(path);
  file.Write(contents);
  file.Finish();
}

// The file is new, so no one else can have opened it earlier.
void CreateForOwner(const std::string& path) {
  fs::remove(path);
  const Descriptor file(open(path.c_str(), O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0600));
  if (!file) throw InputError("{}: cannot write the job's logs: {}", path, SystemMessage(errno));
}

}  // namespace

JobFolder::JobFolder(const std::string& path) : path_(fs::weakly_canonical(fs::absolute(path))) {
  if (path_.size() > 1 && path_.ends_with('/')) path_.pop_back();
}

void JobFolder::Create(const JobSpec& job, const std::string& packed_code) const try {
  const std::string spec = Serialize(job);
  const JobStatus status = JobStatus::Of(job);
  if (!fs::exists(Private(""))) RequireOwnNamesFree(job);
  if (HasJob()) {
    for (const LogFile& log : Logs(ReadStatus())) fs::remove(log.path);
    fs::remove(PagePath());
  }
  fs::remove_all(Private(""));
  fs::create_directories(Private(""));
  fs::permissions(Private(""), fs::perms::owner_all);  // Commands may hold secrets.
  if (job.commands_are_secret) {
    // A shell prints the command that it cannot run, and a task may print anything.
    for (const LogFile& log : Logs(status)) CreateForOwner(log.path);
  }
  if (!packed_code.empty()) {
    Replace(PackedCodePath(), packed_code);
  } else if (!job.code_folder.empty()) {
    CopyCode(job.code_folder, CodePath(), path_);
  }
  WriteStatus(status);
  Replace(Private(kSpec), spec);
} catch (const fs::filesystem_error& error) {
  throw InputError("{}: cannot write the job's logs: {}", error.path1().string(),
                   error.code().message());
}

void JobFolder::RequireOwnNamesFree(const JobSpec& job) const {
  std::vector<std::string> paths;
  for (const LogFile& log : Logs(JobStatus::Of(job))) paths.push_back(log.path);
  paths.push_back(PagePath());
  if (!job.code_folder.empty()) paths.push_back(CodePath());
  for (const std::string& path : paths) {
    if (!fs::exists(fs::symlink_status(path))) continue;
    throw InputError("{} is not from a job, and this job would write to it. Give another --logs",
                     path);
  }
}

void JobFolder::Reopen() const {
  for (const std::string& path : {Private(kStop), Private(kSchedulerId), PagePath()})
    fs::remove(path);
}

bool JobFolder::HasJob() const { return SizeOf(Private(kSpec)) != 0; }

std::string JobFolder::ReadPrivate(const std::string& name) const {
  // Over NFS, opening the folder refreshes its names, and a file can still go stale as it is read.
  const Descriptor folder(open(Private("").c_str(), O_RDONLY | O_DIRECTORY | O_CLOEXEC));
  std::string text = ReadFrom(Private(name));
  if (text.empty()) text = ReadFrom(Private(name));
  if (text.empty())
    throw InputError("{} holds no job of yours. Name the folder that its logs went to", path_);
  return text;
}

JobSpec JobFolder::ReadSpec() const { return ParseJobSpec(ReadPrivate(kSpec), Private(kSpec)); }

JobStatus JobFolder::ReadStatus() const try {
  auto status = ParseShallow(ReadPrivate(kStatus)).get<JobStatus>();
  status.scheduler_id = ReadFrom(Private(kSchedulerId));
  return status;
} catch (const Json::exception& error) {
  throw InputError("{} is damaged: {}", Private(kStatus), error.what());
}

void JobFolder::WriteStatus(const JobStatus& status) const {
  Replace(Private(kStatus), Dump(status));
}

void JobFolder::WritePage(std::string_view page) const try {
  // The page holds the logs, so it is written in the private folder and gets their permissions.
  const std::string draft = Private(fmt::format("page-{}.html", getpid()));
  Replace(draft, page);
  if (ReadSpec().commands_are_secret)
    fs::permissions(draft, fs::perms::owner_read | fs::perms::owner_write);
  fs::rename(draft, PagePath());
} catch (const fs::filesystem_error& error) {
  throw Error("{}: cannot write: {}", PagePath(), error.code().message());
}

void JobFolder::WriteResult(std::string_view json) const { Replace(ResultPath(), json); }

void JobFolder::WriteSchedulerId(const std::string& id) const {
  Replace(Private(kSchedulerId), id);
}

void JobFolder::RequestStop() const { Replace(Private(kStop), "\n"); }

bool JobFolder::IsStopRequested() const { return SizeOf(Private(kStop)) != 0; }

Descriptor JobFolder::TryLockSpec() const {
  Descriptor file(open(Private(kSpec).c_str(), O_RDWR | O_CLOEXEC));
  if (file && flock(file.get(), LOCK_EX | LOCK_NB) == 0) return file;
  if (errno == EWOULDBLOCK) return Descriptor();
  throw Error("{}: cannot lock: {}", Private(kSpec), SystemMessage(errno));
}

std::string JobFolder::LogPath(const std::string& task, Stream stream) const {
  return io::JoinPath(path_, task + (stream == Stream::kOutput ? ".stdout" : ".stderr"));
}

std::vector<LogFile> JobFolder::Logs(const JobStatus& status) const {
  std::vector<LogFile> logs = {{.stream = Stream::kErrors, .path = EventsPath()}};
  for (const TaskStatus& task : status.tasks) {
    for (const Stream stream : {Stream::kOutput, Stream::kErrors})
      logs.push_back({.task = task.name, .stream = stream, .path = LogPath(task.name, stream)});
  }
  return logs;
}

std::string JobFolder::EventsPath() const { return io::JoinPath(path_, "job-events.log"); }
std::string JobFolder::UsagePath() const { return Private("usage.jsonl"); }
std::string JobFolder::ResultPath() const { return Private("result.json"); }
std::string JobFolder::PagePath() const { return io::JoinPath(path_, "job.html"); }
std::string JobFolder::CodePath() const { return io::JoinPath(path_, "staged-code"); }

std::string JobFolder::PackedCodePath() const { return Private("code.tar.gz"); }

std::string JobFolder::Private(const std::string& name) const {
  return fs::path(path_) / kPrivateFolder / name;
}

}  // namespace rowmill::jobs
