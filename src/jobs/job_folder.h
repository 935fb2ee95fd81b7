// The files in which a job keeps its status and its logs.
#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "base/os/descriptor.h"
#include "jobs/job_status.h"
#include "jobs/spec/job_spec.h"

namespace rowmill::jobs {

enum class Stream { kOutput, kErrors };

struct LogFile {
  std::string task;  // Empty for the job's events.
  Stream stream;
  std::string path;
};

// The folder that --logs names. The job's supervisor writes it, and all that shows the job reads
// it, so nothing needs a connection to the cluster or to the launcher.
class JobFolder {
 public:
  explicit JobFolder(const std::string& path);

  // Makes it the folder of this job, in place of one that is over, and stages the job's code:
  // `packed_code` if there is any, else a copy. The logs of a job with secrets are for its owner
  // alone. Throws an InputError rather than write to a file that is not from a job.
  void Create(const JobSpec& job, const std::string& packed_code = "") const;
  // Lets a job that is over have another attempt, and keeps its logs.
  void Reopen() const;
  bool HasJob() const;
  // These throw an InputError if it holds no job.
  JobSpec ReadSpec() const;
  JobStatus ReadStatus() const;
  void WriteStatus(const JobStatus& status) const;
  void WritePage(std::string_view page) const;
  void WriteResult(std::string_view json) const;

  // Kept apart from the status, since the launcher learns it when the supervisor may have started.
  void WriteSchedulerId(const std::string& id) const;
  void RequestStop() const;
  bool IsStopRequested() const;
  // Opens and locks the job's description. The lock lasts while any process holds the descriptor.
  // Empty if the file is locked already.
  Descriptor TryLockSpec() const;

  const std::string& path() const { return path_; }
  // The events, and then every task's streams.
  std::vector<LogFile> Logs(const JobStatus& status) const;
  std::string LogPath(const std::string& task, Stream stream) const;
  // What the supervisor and the scheduler have said.
  std::string EventsPath() const;
  std::string UsagePath() const;
  // See kResultFileVariable.
  std::string ResultPath() const;
  std::string PagePath() const;
  std::string CodePath() const;
  // The same as one file, for tasks that cannot see this folder.
  std::string PackedCodePath() const;

 private:
  void RequireOwnNamesFree(const JobSpec& job) const;
  std::string Private(const std::string& name) const;
  std::string ReadPrivate(const std::string& name) const;

  std::string path_;  // Absolute.
};

}  // namespace rowmill::jobs
