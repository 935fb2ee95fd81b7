// The job page. Its markup, style and script are in page/, and are built into the program.
#pragma once

#include <string>
#include <vector>

#include "jobs/job_folder.h"
#include "jobs/job_status.h"

namespace rowmill::jobs {

// A file of the job's folder that the page may show.
struct PageFile {
  std::string name;
  std::string path;
  size_t limit;  // Of a longer file, only the end is shown.
};

std::vector<PageFile> PageFiles(const JobFolder& folder, const JobStatus& status);

// The status and those files, as JSON.
std::string PageSnapshot(const JobFolder& folder, const JobStatus& status);

// One HTML file that needs nothing else. Without a snapshot, it asks its server as the job goes.
std::string JobPage(const std::string& snapshot = "null");

}  // namespace rowmill::jobs
