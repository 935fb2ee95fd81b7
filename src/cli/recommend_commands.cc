#include <fmt/compile.h>
#include <fmt/ranges.h>

#include <algorithm>

#include "api/recommend.h"
#include "base/os/interrupt.h"
#include "checkpoint/output_guard.h"
#include "cli/commands.h"
#include "cli/submission.h"
#include "data/cells/values.h"
#include "eval/retrieval/stored_recommender.h"
#include "export/similar.h"
#include "io/output_file.h"
#include "kernels/isa.h"

namespace rowmill::cli {
namespace {

void RecommendTrainCommand(CommandLine& line) {
  api::RecommenderRequest request;
  TrainOrSubmit(line, request.List(), request.training,
                [&] { return api::RunRecommenderTraining(request, line.front_end()); });
}

void RecommendEvaluateCommand(CommandLine& line) {
  api::RecommenderEvaluation evaluation;
  const checkpoint::ModelDirectory directory(io::SystemFiles(),
                                             line.Parse(evaluation.List(), "DIR"));
  ThreadPool pool(evaluation.machine.ThreadCount());
  line.Print(evaluation.Run(*eval::StoredRecommender::Open(directory, pool)));
}

std::string ListAsLines(const std::string& user, const eval::TopList& list,
                        const data::Entities& items) {
  const std::string escaped = data::EscapeTsv(user);
  std::string text;
  for (const auto [item, score] : list) {
    fmt::format_to(std::back_inserter(text), FMT_COMPILE("{}\t{}\t{}\n"), escaped,
                   data::EscapeTsv(items.TextOf(item)), score);
  }
  return text;
}

std::string ListAsJson(const std::string& user, const eval::TopList& list,
                       const data::Entities& items) {
  std::vector<std::string> names;
  std::vector<float> scores;
  for (const auto [item, score] : list) {
    names.push_back(items.TextOf(item));
    scores.push_back(score);
  }
  return fmt::format(R"({{"user":{},"items":{},"scores":[{}]}})", Dump(user), Dump(names),
                     fmt::join(scores, ","));
}

void RecommendPredictCommand(CommandLine& line) {
  std::string ids_path;
  std::string encoding;
  std::string path;
  std::optional<int64_t> top;
  eval::ListOptions options;
  train::MachineOptions machine;
  OptionList flags = {
      {"ids", &ids_path, "FILE", "Only these users, one on each line. Default: all"},
      {"encoding", &encoding, "NAME", "Of --ids, as iconv names it. Default: UTF-8"},
      {"top", &top, "K", "How many items each gets. Default: 10", 1, 1e6},
      {"repeats", &options.repeats, "", "Let a list have items that its user has had"},
      {"out", &path, "FILE", "Write the lines here. Default: standard output"}};
  Append(flags, "Machine", machine.List());
  const checkpoint::ModelDirectory directory(io::SystemFiles(), line.Parse(flags, "DIR"));
  PinIsa(machine.isa);
  options.top = static_cast<size_t>(top.value_or(10));
  std::optional<std::vector<std::string>> ids;
  checkpoint::RequireReplaceable(
      path, ids_path.empty() ? std::vector<data::InputFile>() : data::FindInputFiles({ids_path}));
  checkpoint::RequireNameForText(path);
  if (!ids_path.empty()) ids = exports::ReadIds(ids_path, encoding);
  ThreadPool pool(machine.ThreadCount());
  const auto stored = eval::StoredRecommender::Open(directory, pool);
  const data::Catalogue& catalogue = stored->catalogue();

  const bool to_stdout = path.empty() || path == "-";
  const bool as_json = to_stdout && line.json();
  io::OutputFile out(to_stdout ? "-" : path);
  if (as_json) out.Write(R"({"lists":[)");
  const size_t users = ids ? ids->size() : catalogue.users.size();
  const size_t piece = std::clamp<size_t>(10'000'000 / options.top, 1, 1024 * pool.size());
  uint64_t unknown = 0;
  for (size_t first = 0; first < users; first += piece) {
    ThrowIfInterrupted();
    std::vector<eval::Asker> askers(std::min(piece, users - first));
    for (size_t i = 0; i < askers.size(); ++i) {
      askers[i] = ids ? stored->AskerFor((*ids)[first + i]) : eval::Asker{.user = first + i};
      unknown += askers[i].unknown_users;
    }
    size_t user = first;
    for (const eval::TopList& list : stored->recommender().Recommend(askers, options, pool)) {
      const std::string name = ids ? (*ids)[user] : catalogue.users.TextOf(user);
      if (as_json && user != 0) out.Write(",");
      out.Write((as_json ? ListAsJson : ListAsLines)(name, list, catalogue.items));
      ++user;
    }
  }
  if (as_json) out.Write(fmt::format("],\"users\":{},\"unknown_users\":{}}}\n", users, unknown));
  out.Finish();
  api::WarnOfUnknownUsers(unknown, users);
  if (!to_stdout) line.Print({{"users", users}, {"unknown_users", unknown}}, "");
}

}  // namespace

std::vector<Command> RecommendCommands() {
  return {{"recommend train", "Train a recommender from a log of users and items",
           RecommendTrainCommand},
          {"recommend predict", "Print each user's best items, by the recommender in DIR",
           RecommendPredictCommand},
          {"recommend evaluate", "Score the lists of the recommender in DIR by later events",
           RecommendEvaluateCommand}};
}

}  // namespace rowmill::cli
