// Copies or packs a job's codeDir at the launch. Version control and logs are left out: any `.git`,
// `rowmill-logs`, and the folder `logs`.
#pragma once

#include <string>

namespace rowmill::jobs {

inline constexpr const char* kDefaultLogsFolder = "rowmill-logs";

// Files that `to` already holds stay, since tasks may have written their results there.
void CopyCode(const std::string& from, const std::string& to, const std::string& logs);

// As a gzipped tar file.
std::string PackCode(const std::string& from, const std::string& logs);

// OpenPAI starts tasks beside the folder, so commands say `code/train.py`; other launchers start
// them inside it. A link of this name, from the copy to itself, serves both. Empty if it is taken.
std::string SelfLinkName(const std::string& from);

}  // namespace rowmill::jobs
