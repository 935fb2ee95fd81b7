#include <numeric>

#include "base/os/plain_files.h"
#include "base/os/process.h"
#include "cluster/task_metrics.h"
#include "jobs/monitor/pod_probe.h"
#include "jobs/monitor/usage_history.h"
#include "jobs/schedulers/slurm/slurm_script.h"
#include "jobs/spec/job_file.h"
#include "jobs/task_events.h"
#include "support.h"

namespace rowmill {
namespace {

using testing::DoubleEq;
using testing::ElementsAre;
using testing::HasSubstr;
using testing::Not;
using testing::Pair;

jobs::JobSpec RandomJob(Random& random) {
  jobs::JobSpec job;
  for (uint64_t roles = 1 + random.Below(3); roles > 0; --roles) {
    jobs::RoleSpec& role = job.roles.emplace_back();
    role.name = "role" + std::to_string(roles);
    role.count = 1 + static_cast<int64_t>(random.Below(4));
    for (auto* threshold : {&role.failures_to_fail, &role.successes_to_succeed}) {
      *threshold = 1 + random.Below(role.count);
      if (random.Below(2) == 0) threshold->reset();
    }
  }
  return job;
}

// The model counts down what each role may still bear, as the tasks end in a random order.
TEST(RulesTest, TheFirstThresholdThatIsReachedDecides) {
  std::map<std::string, int> endings;
  for (uint64_t seed = 0; seed < 2000; ++seed) {
    Random random = TestRandom(seed);
    const jobs::JobSpec written = RandomJob(random);
    const jobs::JobSpec job =
        jobs::ParseJobSpec(jobs::Serialize(written), "");  // As the supervisor gets it.
    jobs::JobStatus status = jobs::JobStatus::Of(job);
    std::map<std::pair<std::string, jobs::State>, int64_t> left;
    for (const jobs::RoleSpec& role : written.roles) {
      left[{role.name, jobs::State::kFailed}] = role.failures_to_fail.value_or(-1);
      left[{role.name, jobs::State::kSucceeded}] = role.successes_to_succeed.value_or(-1);
    }
    std::vector<size_t> running(status.tasks.size());
    std::iota(running.begin(), running.end(), 0);
    std::optional<jobs::State> expected;
    while (!expected) {
      ASSERT_FALSE(jobs::Decide(job, status)) << "seed " << seed;
      std::swap(running[random.Below(running.size())], running.back());
      jobs::TaskStatus& task = status.tasks[running.back()];
      running.pop_back();
      task.state = random.Below(3) == 0 ? jobs::State::kFailed : jobs::State::kSucceeded;
      if (--left[{task.role, task.state}] == 0) {
        expected = task.state;
        ++endings[NameOf(task.state)];
      } else if (running.empty()) {
        expected = jobs::State::kSucceeded;
        ++endings["all ended"];
      }
    }
    ASSERT_EQ(jobs::Decide(job, status).value_or(jobs::Verdict{jobs::State::kRunning}).state,
              expected)
        << "seed " << seed;
  }
  EXPECT_EQ(endings.size(), 3);
}

TEST(RulesTest, RetriesFollowTheCountAndTheKindOfFailure) {
  const auto retries = [](int64_t count, int64_t used) {
    const jobs::JobSpec job{.retries = count, .hopeless_status = 2};
    std::string answers;
    for (const jobs::Verdict& verdict :
         {jobs::Verdict{jobs::State::kSucceeded},
          jobs::Verdict{.state = jobs::State::kFailed, .exit_status = 1},
          jobs::Verdict{.state = jobs::State::kFailed, .exit_status = 2},
          jobs::Verdict{.state = jobs::State::kFailed, .is_disruption = true},
          jobs::Verdict{jobs::State::kStopped}})
      answers += "-cf"[static_cast<int>(
          jobs::RetryAfter(verdict, job, {.attempt = used + 1, .retries = used}))];
    return answers;
  };
  EXPECT_EQ(retries(0, 0), "---f-");
  EXPECT_EQ(retries(2, 1), "-c-f-");
  EXPECT_EQ(retries(2, 2), "---f-");
  EXPECT_EQ(retries(jobs::JobSpec::kRetryForever, 99), "-c-f-");
  EXPECT_EQ(retries(jobs::JobSpec::kRerunForever, 99), "cccf-");
}

TEST(RulesTest, FreeRetriesHaveAnEnd) {
  const jobs::Verdict evicted{.state = jobs::State::kFailed, .is_disruption = true};
  EXPECT_EQ(jobs::RetryAfter(evicted, {}, {.attempt = jobs::kMostFreeRetries}), jobs::Retry::kFree);
  EXPECT_EQ(jobs::RetryAfter(evicted, {}, {.attempt = jobs::kMostFreeRetries + 1}),
            jobs::Retry::kNo);
}

struct RecordingRunner final : jobs::Runner {
  void Start() override {}
  std::vector<jobs::TaskEvent> Poll() override { return {}; }
  void Rerun(size_t task) override { reruns.push_back(task); }
  void Stop() override {}

  std::vector<size_t> reruns;
};

TEST(RulesTest, KilledTasksShareOneBudgetThatOtherFailuresCannotUse) {
  const jobs::JobSpec job{.roles = {{.name = "a", .count = 3}}, .killed_task_retries = 2};
  const jobs::TaskEvent::Exited killed{.status = 137, .was_killed = true};
  RecordingRunner runner;
  jobs::JobStatus status = jobs::JobStatus::Of(job);
  EXPECT_FALSE(jobs::ApplyEvents({{0, killed}, {1, killed}}, job, status, runner));
  EXPECT_EQ(jobs::ApplyEvents({{2, killed}}, job, status, runner).value().task, "a-2");

  status = jobs::JobStatus::Of(job);
  const jobs::TaskEvent::Exited failed{.status = 1};
  EXPECT_EQ(jobs::ApplyEvents({{2, failed}, {0, killed}}, job, status, runner).value().task, "a-2");
  EXPECT_THAT(runner.reruns, ElementsAre(0, 1));
}

TEST(JobFileTest, DamagedFilesAreReadOrRefusedWithALine) {
  const std::string json = R"({"jobName": "a", "jobEnvs": {"A": 1}, "taskRoles": [{"name": "b",
      "command": "c", "taskNumber": 2, "portList": [{"label": "d"}], "minFailedTaskCount": null}]})";
  const std::string yaml =
      "protocolVersion: 2\nname: a\nparameters: &p {x: [1, 2]}\ntaskRoles:\n  b:\n    <<: *p\n"
      "    resourcePerInstance: {cpu: 1, memoryMB: 9}\n    commands: ['<% $parameters.x[1] %>']\n";
  const std::string_view marks = "{}[]:,\"'\n -&*<%>.0a\xff";
  int read = 0;
  for (uint64_t seed = 0; seed < 4000; ++seed) {
    Random random = TestRandom(seed);
    std::string text = seed % 2 == 0 ? json : yaml;
    for (uint64_t edits = 1 + random.Below(3); edits > 0; --edits)
      text.replace(random.Below(text.size()), random.Below(3), random.Below(2),
                   marks[random.Below(marks.size())]);
    try {
      EXPECT_FALSE(jobs::Serialize(jobs::ParseJobFile(text, "job").job).empty());
      ++read;
    } catch (const InputError& error) {
      ASSERT_THAT(error.what(), testing::ContainsRegex("^job:[0-9]+: ")) << text;
    }
  }
  EXPECT_GT(read, 100);
}

TEST(ShellTest, QuotedTextComesBackFromAShellUnchanged) {
  Random random = TestRandom(1);
  std::vector<std::string> words = {"printf", "%s\\0"};
  std::string expected;
  for (int i = 0; i < 500; ++i) {
    std::string& word = words.emplace_back(random.Below(5), ' ');
    for (char& c : word) c = static_cast<char>(1 + random.Below(255));
    expected += word + '\0';
  }
  EXPECT_EQ(Capture({"bash", "-c", ShellCommand(words)}).Output(60), expected);
}

TEST(CaptureTest, NamesAProgramThatIsAbsentFailsOrHangs) {
  EXPECT_THAT([] { Capture({"no-such-program"}); },
              ThrowsWith<Error>("cannot run no-such-program"));
  EXPECT_THAT(
      [] {
        Capture({"sh", "-c", "cat >&2; exit 3"}, "why").Output(60);
      },
      ThrowsWith<Error>("sh exited with status 3: why"));
  EXPECT_THAT(
      [] {
        Capture({"sleep", "300"}).Output(0);
      },
      ThrowsWith<Error>("sleep did not finish"));
}

TEST(PlainFilesTest, FindsTheLastLinesAsTailDoes) {
  const TempFolder folder;
  for (const char* text : {"", "\n", "a", "a\nb", "a\n\nb\n", "a\nb\nc\n\n"}) {
    const std::string path = folder.Write("log", text);
    for (size_t count = 0; count < 4; ++count) {
      EXPECT_EQ(ReadFrom(path, StartOfLastLines(path, count, 100)),
                Capture({"tail", "-n", std::to_string(count), path}).Output(60));
    }
  }
}

TEST(SlurmScriptTest, LikeRolesShareAComponentAndTheMostDemandingComesFirst) {
  const jobs::Resources gpu{.cpus = 3, .memory_mb = 1000, .gpus = 1};
  jobs::JobSpec job{.name = "a",
                    .roles = {{.name = "ps", .count = 2},
                              {.name = "w1", .resources = gpu},
                              {.name = "w2", .resources = gpu}},
                    .scheduler_arguments = {"ps:--partition=cpu"}};
  const std::string directives = jobs::PlanForSlurm(job, {});
  const size_t second = directives.find("#SBATCH hetjob");
  EXPECT_THAT(
      directives.substr(0, second),
      testing::EndsWith("--ntasks=2\n#SBATCH --cpus-per-task=3\n#SBATCH --mem-per-cpu=334M\n"
                        "#SBATCH --gpus-per-task=1\n"));
  EXPECT_THAT(directives.substr(second),
              AllOf(HasSubstr("--partition=cpu"), Not(HasSubstr("gpu"))));
  EXPECT_EQ(job.roles[0].step.back(), "--het-group=1");

  for (const char* argument : {"time=1", "w3:--time=1", "--time=1\n#SBATCH --hold"}) {
    job.scheduler_arguments = {argument};
    EXPECT_THAT([&] { jobs::PlanForSlurm(job, {}); }, ThrowsWith("must be one flag of sbatch"));
  }
}

TEST(PodProbeTest, ReadsBothVersionsOfCgroups) {
  const std::string common =
      "uptime 20.5 99.0\nInter-|   Receive |  Transmit\n"
      "    lo: 999 1 0 0 0 0 0 0 999 1 0 0 0 0 0 0\n  eth0:1234 7 0 0 0 0 0 0  567 9 0 0 0 0 0 0\n"
      "0, GPU-a, 30, 1\n1, GPU-b, 50, [N/A]\n";
  for (const char* cgroup : {"usage_usec 2500000\nanon 4096\nanon_thp 0\nusage_nsec\n",
                             "rss 1\ntotal_rss 4096\nusage_nsec 2500000000\n"}) {
    EXPECT_THAT(
        jobs::ParseProbe(common + cgroup),
        ElementsAre(Pair("cpu_seconds", DoubleEq(2.5)), Pair("gpu_memory_bytes", 1 << 20),
                    Pair("gpu_percent", 40), Pair("memory_bytes", 4096),
                    Pair("received_bytes", 1234), Pair("seconds", 20.5), Pair("sent_bytes", 567)));
  }
}

TEST(PodProbeTest, FindsWhatATaskPublishes) {
  const TempFolder folder;
  cluster::TaskStats worker;
  worker.examples = 640;
  cluster::TaskStats server;
  server.rows = 77;
  folder.Write("worker-0.prom", cluster::RenderMetrics({cluster::Role::kWorker, 0}, worker));
  folder.Write("server-0.prom", cluster::RenderMetrics({cluster::Role::kServer, 0}, server));
  jobs::Figures reading = jobs::ParseProbe(
      Capture({"env", "ROWMILL_METRICS_DIR=" + folder.path(), "sh", "-c", jobs::ProbeScript()})
          .Output(60));
  EXPECT_EQ(reading["examples"], 640);
  EXPECT_EQ(reading["rows"], 77);
  EXPECT_GT(reading["seconds"], 0);
}

TEST(UsageHistoryTest, TheBottleneckFollowsTheLoadAndAWeekStaysSmall) {
  jobs::JobStatus status = jobs::JobStatus::Of({.roles = {{.name = "a", .count = 2}}});
  jobs::UsageHistory history(status);
  std::array<double, 2> busy{};
  int points = 0;
  constexpr int kWeek = 7 * 86400;
  for (int time = 0; time <= kWeek; time += time < 1000 ? 1 : 20) {
    const double seconds = time;
    busy = {0.5 * seconds, 0.2 * seconds + 0.7 * std::max(0, time - 500)};
    for (size_t task = 0; task < 2; ++task) {
      const jobs::Figures reading = {{"running_seconds", seconds},
                                     {"busy_seconds", busy[task]},
                                     {"step", seconds},
                                     {"examples", 10 * seconds},
                                     {"loss", 3 * seconds}};
      points += history.Add(task, reading, seconds).empty() ? 0 : 1;
    }
    if (time == 500) {
      EXPECT_EQ(status.bottleneck, "a-0");
    }
  }
  EXPECT_EQ(status.bottleneck, "a-1");
  EXPECT_DOUBLE_EQ(status.tasks[0].usage["examples_per_second"], 10);
  EXPECT_DOUBLE_EQ(status.tasks[0].usage["loss"], 0.3);
  EXPECT_LT(points, 2 * 2600);
  EXPECT_GT(points, 2 * 1000);
}

}  // namespace
}  // namespace rowmill
