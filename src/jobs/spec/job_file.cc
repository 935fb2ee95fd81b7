#include "jobs/spec/job_file.h"

#include <nlohmann/json.hpp>

#include <algorithm>
#include <cctype>
#include <filesystem>

#include "base/text.h"
#include "data/text/text_reader.h"
#include "jobs/spec/document.h"
#include "jobs/spec/yaml_writer.h"

namespace rowmill::jobs {
namespace {

namespace fs = std::filesystem;

constexpr int64_t kMaxCount = 1 << 20;
constexpr int64_t kMaxMegabytes = int64_t{1} << 32;
constexpr int64_t kMaxPorts = 1000;  // Of one task.

// Names end up in the names of files and variables.
const std::string& CheckName(const Field& field, const std::string& name, std::string_view marks) {
  constexpr size_t kMaxLength = 200;
  const auto is_allowed = [&](char c) {
    return std::isalnum(static_cast<unsigned char>(c)) != 0 || marks.find(c) != marks.npos;
  };
  if (name.empty() || name.size() > kMaxLength || !std::ranges::all_of(name, is_allowed)) {
    field.Fail("is '{}', but a name must be 1 to {} letters, digits or any of {}", Printable(name),
               kMaxLength, marks);
  }
  return name;
}

const std::string& NameIn(const Field& field, std::string_view marks) {
  return CheckName(field, field.Text(), marks);
}

// What the versions have in common.
class Reader {
 public:
  explicit Reader(const Field& root) : root_(root) {}

  JobFile Finish(const Field& roles) {
    if (job_.roles.empty()) roles.Fail("is empty, but a job needs a role");
    if (const Field* extras = root_.Given("extras")) {
      extras->Entries();  // With `extras` itself read, the warning names each unused key in it.
      if (job_.queue.empty()) job_.queue = QueueIn(extras->Given("virtualGroup"));
      if (job_.gpu_type.empty()) job_.gpu_type = TextIn(extras->Given("gpuType"));
    }
    return {.job = std::move(job_),
            .unused = root_.Unread(),
            .for_containers = std::move(for_containers_)};
  }

 protected:
  static std::string TextIn(const Field* field) {
    return field == nullptr || field->Text().empty() ? "" : NameIn(*field, "-._");
  }

  static std::string QueueIn(const Field* field) {
    return TextIn(field) == "default" ? "" : TextIn(field);
  }

  void AddRole(const Field& field, RoleSpec role) {
    if (std::ranges::count(job_.roles, role.name, &RoleSpec::name) != 0)
      field.Fail("is a second role named '{}'", role.name);
    if (Trim(role.command).empty()) field.Fail("has an empty command");
    tasks_ += role.count;
    if (tasks_ > JobSpec::kMaxTasks)
      field.Fail("brings the job to {} tasks, but the most is {}", tasks_, JobSpec::kMaxTasks);
    role.AddStandardPorts();
    job_.roles.push_back(std::move(role));
  }

  static void AddPorts(const Field& field, PortRequest request, RoleSpec& role) {
    if (std::ranges::count(role.ports, request.label, &PortRequest::label) != 0)
      field.Fail("is a second port labelled '{}'", request.label);
    role.ports.push_back(std::move(request));
    int64_t total = 0;
    for (const PortRequest& each : role.ports) total += each.count;
    if (total > kMaxPorts)
      field.Fail("brings each task to {} ports, but the most is {}", total, kMaxPorts);
  }

  // For a field that only a container heeds.
  const Field* ForContainers(const Field& map, const std::string& key) {
    const Field* field = map.Given(key);
    if (field != nullptr && std::ranges::count(for_containers_, key) == 0)
      for_containers_.push_back(key);
    return field;
  }

  const Field& root_;
  JobSpec job_;

 private:
  std::vector<std::string> for_containers_;
  int64_t tasks_ = 0;
};

class VersionOne : public Reader {
 public:
  using Reader::Reader;

  JobFile Read(const fs::path& folder) {
    job_.name = NameIn(root_.Required("jobName"), "-._~");
    job_.retries = root_.IntegerOr("retryCount", 0, JobSpec::kRerunForever, kMaxCount);
    if (const Field* variables = root_.Given("jobEnvs")) {
      for (const Field& entry : variables->Entries())
        job_.variables[CheckName(entry, entry.key(), "_.-")] = entry.is_null() ? "" : entry.Text();
    }
    for (const auto& [key, name] :
         {std::pair{"dataDir", "PAI_DATA_DIR"}, {"outputDir", "PAI_OUTPUT_DIR"}})
      job_.variables.emplace(name, root_.TextOr(key, ""));
    job_.queue = QueueIn(root_.Given("virtualCluster"));
    job_.gpu_type = TextIn(root_.Given("gpuType"));
    const Field* code = root_.Given("codeDir");
    const bool is_remote = code != nullptr && !ReadCodeFolder(*code, folder);

    const Field& roles = root_.Required("taskRoles");
    for (const Field& role : roles.Items()) AddRole(role, ReadRole(role));
    JobFile file = Finish(roles);
    if (is_remote) file.unused.emplace_back("codeDir (only a local folder can be staged)");
    return file;
  }

 private:
  // False if it is in a store such as HDFS.
  bool ReadCodeFolder(const Field& field, const fs::path& base) {
    std::string_view text = field.Text();
    if (text.empty()) return true;
    if (text.starts_with("file://")) text.remove_prefix(7);
    if (text.starts_with("$PAI_DEFAULT_FS_URI") || text.find("://") != text.npos) {
      job_.variables.emplace("PAI_CODE_DIR", text);
      return false;
    }
    std::error_code ignored;
    if (!fs::is_directory(base / text, ignored))
      field.Fail("is '{}', but there is no such folder", Printable((base / text).string(), 200));
    job_.code_folder = fs::canonical(base / text);
    return true;
  }

  RoleSpec ReadRole(const Field& field) {
    RoleSpec role;
    role.name = NameIn(field.Required("name"), "._~");
    role.count = field.IntegerOr("taskNumber", 1, 1, JobSpec::kMaxTasks);
    role.command = field.Required("command").Text();
    if (const Field* image = ForContainers(root_, "image")) role.image = image->Text();

    Resources& resources = role.resources;
    resources.cpus = field.IntegerOr("cpuNumber", resources.cpus, 1, kMaxCount);
    resources.memory_mb = field.IntegerOr("memoryMB", resources.memory_mb, 1, kMaxMegabytes);
    resources.gpus = field.IntegerOr("gpuNumber", resources.gpus, 0, kMaxCount);
    if (const Field* shared = ForContainers(field, "shmMB"))
      resources.shared_memory_mb = shared->Integer(1, resources.memory_mb);

    const auto threshold = [&](const char* key, std::optional<int64_t>& value) {
      const Field* given = field.Find(key);
      if (given == nullptr) return;
      value = given->is_null() ? std::nullopt : std::optional(given->Integer(1, role.count));
    };
    threshold("minFailedTaskCount", role.failures_to_fail);
    threshold("minSucceededTaskCount", role.successes_to_succeed);

    if (const Field* ports = field.Given("portList")) {
      for (const Field& port : ports->Items()) {
        const int64_t count = port.IntegerOr("portNumber", 1, 1, kMaxPorts);
        AddPorts(port,
                 {.label = NameIn(port.Required("label"), "._~"),
                  .count = count,
                  .first = port.IntegerOr("beginAt", 0, 0, 65536 - count)},
                 role);
      }
    }
    return role;
  }
};

class VersionTwo : public Reader {
 public:
  VersionTwo(const Field& root, Secrets secrets) : Reader(root), secrets_(secrets) {}

  JobFile Read() {
    root_.Required("protocolVersion").Integer(2, 2);
    if (const Field* type = root_.Given("type"); type != nullptr && type->Text() != "job")
      type->Fail("is '{}', but must be job", Printable(type->Text()));
    job_.name = NameIn(root_.Required("name"), "-._~");
    job_.retries = root_.IntegerOr("jobRetryCount", 0, JobSpec::kRerunForever, kMaxCount);
    for (const char* key :
         {"version", "contributor", "description", "parameters", "secrets", "deployments"}) {
      if (const Field* field = root_.Given(key)) field->Accept();
    }
    if (const Field* prerequisites = root_.Given("prerequisites")) {
      for (const Field& item : prerequisites->Items()) {
        for (const Field& entry : item.Entries()) {
          if (entry.key() != "auth") entry.Accept();
        }
      }
    }
    job_.queue = QueueIn(Below(&root_, {"defaults", "virtualCluster"}));
    const Field& roles = root_.Required("taskRoles");
    for (const Field& role : roles.Entries()) AddRole(role, ReadRole(role));
    return Finish(roles);
  }

 private:
  // The value at the end of a path of keys, if all are given.
  static const Field* Below(const Field* field, std::initializer_list<std::string_view> keys) {
    for (const std::string_view key : keys) field = field == nullptr ? nullptr : field->Given(key);
    return field;
  }

  // The item of a top-level list that `name` names, and that is of `type` if there is one.
  const Field& Named(const char* list, const Field& name, const std::string& type = "") const {
    if (const Field* items = root_.Given(list)) {
      for (const Field& item : items->Items()) {
        if (item.TextOr("type", "") == type && item.Required("name").Text() == name.Text())
          return item;
      }
    }
    name.Fail("is '{}', but {} has no {} of that name", Printable(name.Text()), list,
              type.empty() ? "item" : type);
  }

  RoleSpec ReadRole(const Field& field) {
    RoleSpec role;
    role.name = CheckName(field, field.key(), "_");
    role.count = field.IntegerOr("instances", 1, 1, JobSpec::kMaxTasks);
    role.command = ReadCommands(field);
    if (const Field* image = ForContainers(field, "dockerImage"))
      role.image = Named("prerequisites", *image, "dockerimage").Required("uri").Text();

    const Field& resources = field.Required("resourcePerInstance");
    role.resources = {.cpus = resources.Required("cpu").Integer(1, kMaxCount),
                      .memory_mb = resources.Required("memoryMB").Integer(1, kMaxMegabytes),
                      .gpus = resources.IntegerOr("gpu", 0, 0, kMaxCount),
                      .shared_memory_mb = 512};
    if (const Field* options = field.Given("extraContainerOptions")) {
      if (const Field* shared = ForContainers(*options, "shmMB"))
        role.resources.shared_memory_mb = shared->Integer(1, kMaxMegabytes);
    }
    if (const Field* ports = resources.Given("ports")) {
      for (const Field& port : ports->Entries())
        AddPorts(port, {CheckName(port, port.key(), "_"), port.Integer(1, kMaxPorts)}, role);
    }

    const auto threshold = [&](const char* key, int64_t fallback) -> std::optional<int64_t> {
      const Field* given = Below(&field, {"completion", key});
      if (given == nullptr) return fallback;
      if (given->Text() == "-1") return std::nullopt;
      return given->Integer(1, role.count);
    };
    role.failures_to_fail = threshold("minFailedInstances", 1);
    role.successes_to_succeed = threshold("minSucceededInstances", role.count);

    // As in OpenPAI, the tasks of a gang restart together or not at all.
    const Field* gang = Below(&root_, {"extras", "gangAllocation"});
    if ((gang != nullptr && !gang->Boolean()) || IsZero(field.Given("taskRetryCount")))
      role.task_retries = field.IntegerOr("taskRetryCount", 0, 0, kMaxCount);
    return role;
  }

  static bool IsZero(const Field* field) {
    return field != nullptr && Field(*field).Integer(0, kMaxCount) == 0;  // A copy stays unread.
  }

  std::string ReadCommands(const Field& role) {
    const Field* deployment = Below(&root_, {"defaults", "deployment"});
    if (deployment != nullptr)
      deployment = Below(&Named("deployments", *deployment), {"taskRoles", role.key()});
    std::string script;
    for (const Field* list : {Below(deployment, {"preCommands"}), &role.Required("commands"),
                              Below(deployment, {"postCommands"})}) {
      if (list == nullptr) continue;
      for (const Field& line : list->Items()) script += Render(line, role) + '\n';
    }
    return Trim(script).empty() ? "" : "set -euo pipefail\n" + script;
  }

  // Fills in each <% $name.key[0] %>.
  std::string Render(const Field& line, const Field& role) {
    std::string result;
    std::string_view rest = Trim(line.Text());
    for (size_t open = rest.find("<%"); open != rest.npos; open = rest.find("<%")) {
      const size_t close = rest.find("%>", open + 2);
      if (close == rest.npos) line.Fail("has <% without %>");
      const std::string_view name = Trim(rest.substr(open + 2, close - open - 2));
      const Field* value = Resolve(name, role);
      if (value == nullptr) line.Fail("uses {}, which the file does not define", Printable(name));
      const std::string& text = value->Text();
      if (secrets_ == Secrets::kHidden && name.starts_with("$secrets")) {
        result.append(rest.substr(0, close + 2));
      } else {
        result.append(rest.substr(0, open)).append(text);
      }
      if (result.size() > kMaxCount) line.Fail("is too long once it is filled in");
      rest.remove_prefix(close + 2);
    }
    return result.append(rest);
  }

  const Field* Resolve(std::string_view name, const Field& role) {
    std::string path(name);
    std::ranges::replace(path, '[', '.');
    std::erase(path, ']');
    const std::vector<std::string_view> keys = Split(path, '.');
    const Field* field = nullptr;
    if (keys[0] == "$parameters" || keys[0] == "$secrets") {
      field = root_.Given(keys[0].substr(1));
      job_.commands_are_secret |= keys[0] == "$secrets";
    } else if (keys[0] == "$data" || keys[0] == "$output" || keys[0] == "$script") {
      const std::string type(keys[0].substr(1));
      if (const Field* chosen = role.Given(type)) field = &Named("prerequisites", *chosen, type);
    }
    for (size_t i = 1; i < keys.size() && field != nullptr; ++i) field = Child(*field, keys[i]);
    return field;
  }

  static const Field* Child(const Field& field, std::string_view key) {
    if (field.is_map()) return field.Given(key);
    if (!field.is_list()) return nullptr;
    field.Accept();
    for (size_t i = 0; i < field.Items().size(); ++i) {
      if (std::to_string(i) == key) return &field.Items()[i];
    }
    return nullptr;
  }

  Secrets secrets_;
};

}  // namespace

JobFile ParseJobFile(const std::string& text, const std::string& path, Secrets secrets) {
  const Field root = Field::Parse(text, path);
  const Field* roles = root.Find("taskRoles");
  if (root.Find("protocolVersion") != nullptr || (roles != nullptr && roles->is_map()))
    return VersionTwo(root, secrets).Read();
  return VersionOne(root).Read(fs::path(path).parent_path());
}

JobFile ReadJobFile(const std::string& path, Secrets secrets) {
  constexpr size_t kMaxBytes = 1 << 20;
  std::error_code ignored;
  if (fs::is_directory(path, ignored)) throw InputError("{} is a folder, not a job file", path);
  const data::InputFile file = data::FindInputFiles({path}).front();
  const std::string text = data::TextReader(file, "").ReadAll(kMaxBytes);
  return ParseJobFile(text, file.name(), secrets);
}

std::string WriteJobFile(const JobSpec& job) {
  Json file = {{"protocolVersion", 2},
               {"name", job.name},
               {"type", "job"},
               {"jobRetryCount", job.retries},
               {"prerequisites", Json::array()}};
  std::vector<std::string> images;
  for (const RoleSpec& role : job.roles) {
    const auto number = std::ranges::find(images, role.image) - images.begin();
    const std::string image = fmt::format("image{}", number);
    if (number == std::ssize(images)) {
      images.push_back(role.image);
      file["prerequisites"].push_back(
          {{"name", image}, {"type", "dockerimage"}, {"uri", role.image}});
    }
    Json ports = Json::object();
    for (const PortRequest& request : role.ports) ports[request.label] = request.count;
    file["taskRoles"][role.name] = {
        {"instances", role.count},
        {"dockerImage", image},
        {"completion",
         {{"minFailedInstances", role.may_leave ? -1 : role.failures_to_fail.value_or(-1)},
          {"minSucceededInstances", role.successes_to_succeed.value_or(-1)}}},
        {"resourcePerInstance",
         {{"cpu", role.resources.cpus},
          {"memoryMB", role.resources.memory_mb},
          {"gpu", role.resources.gpus},
          {"ports", std::move(ports)}}},
        {"commands", Json::array({role.command})}};
  }
  return ToYaml(file);
}

}  // namespace rowmill::jobs
