// `graph predict`, and the forms of its output.

#include <fmt/compile.h>

#include <algorithm>
#include <iterator>

#include "api/graph.h"
#include "base/text.h"
#include "checkpoint/output_guard.h"
#include "cli/commands.h"
#include "data/cells/values.h"
#include "eval/link_prediction.h"
#include "eval/node_metrics.h"
#include "export/similar.h"
#include "io/output_file.h"

namespace rowmill::cli {
namespace {

// Each line is between tabs, or else an object with a comma after it.
class GraphLines {
 public:
  explicit GraphLines(bool as_json) : as_json_(as_json) {}

  std::string Prediction(const models::GraphModel& model, const std::string& id,
                         std::span<const float> logits, bool with_probabilities) const {
    if (model.is_regression()) {
      const std::string value = Numbers(eval::NodePredictions(model, logits));
      return as_json_ ? fmt::format(R"({{"id":{},"value":{}}},)", Dump(id), value)
                      : fmt::format("{}\t{}\n", data::EscapeTsv(id), value);
    }
    std::vector<std::string> classes;
    for (const table::Key number : eval::PredictedClasses(model.multi_label, logits))
      classes.push_back(model.schema.classes[number]);
    const std::string numbers =
        with_probabilities ? Numbers(eval::NodePredictions(model, logits)) : "";
    if (as_json_) {
      return fmt::format(
          R"({{"id":{},{}{}}},)", Dump(id),
          model.multi_label ? R"("classes":)" + Dump(classes) : R"("class":)" + Dump(classes[0]),
          with_probabilities ? R"(,"probabilities":[)" + numbers + ']' : "");
    }
    for (std::string& name : classes) name = data::EscapeTsv(name);
    // The numbers keep their columns, however many classes a node has.
    return data::EscapeTsv(id) + '\t' +
           (with_probabilities ? Join(classes, "|") + '\t' + numbers : Join(classes, "\t")) + '\n';
  }

  std::string Embedding(const std::string& id, std::span<const float> embedding) const {
    if (as_json_)
      return fmt::format(R"({{"id":{},"embedding":[{}]}},)", Dump(id), Numbers(embedding));
    return data::EscapeTsv(id) + '\t' + Numbers(embedding) + '\n';
  }

  std::string Link(const graph::NamedEdge& link, float score) const {
    if (as_json_) {
      return fmt::format(R"({{"source":{},"target":{},"score":{}{}}},)", Dump(link.source),
                         Dump(link.target), score,
                         link.type.empty() ? "" : R"(,"relation":)" + Dump(link.type));
    }
    return fmt::format("{}\t{}\t{}{}\n", data::EscapeTsv(link.source), data::EscapeTsv(link.target),
                       score, link.type.empty() ? "" : '\t' + data::EscapeTsv(link.type));
  }

 private:
  std::string Numbers(std::span<const float> values) const {
    std::string text;
    for (const float value : values)
      fmt::format_to(std::back_inserter(text), FMT_COMPILE("{}{}"), value, as_json_ ? ',' : '\t');
    text.pop_back();
    return text;
  }

  bool as_json_;
};

struct GraphQuestion {
  bool embeddings = false;
  bool probabilities = false;
  bool links = false;
  std::optional<int64_t> top;
  std::string ids;
  std::vector<std::string> pairs;

  OptionList Shared() {
    return {{"embeddings", &embeddings, "", "Print embeddings, even if the model has classes"},
            {"probabilities", &probabilities, "", "Print each class's probability after the class"},
            {"links", &links, "", "Print each node's best new neighbours, with their scores"},
            {"top", &top, "K", "How many --links each node gets. Default: 10", 1, 1e6}};
  }

  void Check(const models::GraphModel& model) const {
    if (std::ranges::count(std::array{embeddings, probabilities, links, !pairs.empty()}, true) > 1)
      throw InputError("give only one of --embeddings, --probabilities, --links and --pairs");
    if (top && !links) throw InputError("--top is for --links");
    if (!pairs.empty() && !ids.empty()) throw InputError("give --pairs or --ids, not both");
    if (probabilities && (!model.is_supervised() || model.is_regression()))
      throw InputError("--probabilities needs a classifier, and this model has no classes");
  }

  // Returns the number of nodes or pairs.
  uint64_t Answer(eval::GraphScorer& scorer, const graph::GraphInput& input, GraphLines lines,
                  FunctionRef<void(std::string_view)> write) const {
    const auto link = [&](const graph::NamedEdge& edge, float score) {
      return lines.Link(edge, score);
    };
    if (!pairs.empty()) {
      const std::vector<graph::NamedEdge> edges = graph::ReadNamedEdges(pairs, input);
      eval::ScorePairs(scorer, edges, link, write);
      return edges.size();
    }
    eval::ChosenIds chosen;
    if (!ids.empty()) chosen = exports::ReadIds(ids, input.reading.encoding);
    if (links)
      return eval::PredictLinks(scorer, chosen, static_cast<size_t>(top.value_or(10)), link, write);
    const bool classifies = scorer.model().is_supervised() && !embeddings;
    const auto node = [&](const std::string& id, std::span<const float> row) {
      return classifies ? lines.Prediction(scorer.model(), id, row, probabilities)
                        : lines.Embedding(id, row);
    };
    return eval::PredictNodes(scorer, chosen, classifies, node, write);
  }
};

}  // namespace

void GraphPredictCommand(CommandLine& line) {
  api::GraphScoring scoring;
  GraphQuestion question;
  std::string path;
  OptionList flags;
  Append(flags, "Files", scoring.Files());
  Append(
      flags, "Files",
      {{"ids", &question.ids, "FILE", "Only these nodes, one on each line. Default: all"},
       Option::Files("pairs", &question.pairs, "Print the score of each of these pairs or triples"),
       {"out", &path, "FILE", "Write the lines here. Default: standard output"}});
  Append(flags, "Files", question.Shared());
  Append(flags, "Columns (default: as in training)", scoring.Columns());
  Append(flags, "", scoring.job.List());
  const std::string folder = line.Parse(flags, "DIR");
  const checkpoint::ModelDirectory directory(io::SystemFiles(), folder);
  const graph::GraphInput input =
      train::GraphLoading::ForPrediction(scoring.input, directory).input;
  question.Check(directory.ReadManifest().graph.value());

  std::vector<std::vector<std::string>> own_inputs = {question.pairs};
  if (!question.ids.empty()) own_inputs.push_back({question.ids});
  for (const auto& inputs : {own_inputs, input.Patterns()}) {
    for (const std::vector<std::string>& patterns : inputs) {
      if (!path.empty()) checkpoint::RequireReplaceable(path, data::FindInputFiles(patterns));
    }
  }
  checkpoint::RequireNameForText(path);
  const bool to_stdout = path.empty() || path == "-";
  const bool as_json = to_stdout && line.json();
  const auto work = [&](eval::GraphScorer& scorer) -> std::optional<api::CommandResult> {
    std::optional<io::OutputFile> out;
    if (scorer.worker().is_chief()) out.emplace(to_stdout ? "-" : path);
    // The last comma of a JSON list must go, so each is written with what follows it.
    std::string_view lead = as_json ? R"({"predictions":[)" : "";
    const uint64_t count =
        question.Answer(scorer, input, GraphLines(as_json), [&](std::string_view text) {
          if (!out) return;
          out->Write(std::exchange(lead, as_json ? "," : ""));
          out->Write(text.substr(0, text.size() - (as_json ? 1 : 0)));
        });
    if (!out) return std::nullopt;
    Json summary = {{question.pairs.empty() ? "nodes" : "pairs", count}};
    if (question.probabilities) summary["classes"] = scorer.model().schema.classes;
    if (as_json)
      out->Write(fmt::format("{}],{}\n", lead == "," ? "" : lead, Dump(summary).substr(1)));
    out->Finish();
    return to_stdout ? std::nullopt : std::optional(api::CommandResult{.json = summary});
  };
  line.Print(scoring.Run({.program = line.program(),
                          .invocation = line.invocation(),
                          .folder = folder,
                          .inputs = own_inputs,
                          .shared = question.Shared()},
                         work));
}

}  // namespace rowmill::cli
