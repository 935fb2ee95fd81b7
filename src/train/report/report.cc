#include "train/report/report.h"

#include <algorithm>
#include <functional>
#include <utility>
#include <vector>

#include "base/build_info.h"
#include "base/text.h"
#include "kernels/sparse/narrow.h"
#include "train/report/chart.h"
#include "train/report/quality_cards.h"

namespace rowmill::train {
namespace {

// Tells a report from a page of the user's.
constexpr std::string_view kTitle = "<title>rowmill report</title>";
constexpr std::string_view kHead = R"(<!DOCTYPE html>
<html lang="en"><head><meta charset="utf-8"><meta name="viewport" content="width=device-width,initial-scale=1">
<meta http-equiv="Content-Security-Policy" content="default-src 'none'; style-src 'unsafe-inline'">
<title>rowmill report</title><style>
:root{--page:#f6f7f9;--card:#fff;--ink:#1c2430;--soft:#5d6878;--line:#e2e6ec;--one:#2563c9;--two:#d9680f}
@media(prefers-color-scheme:dark){:root{--page:#14181e;--card:#1d232b;--ink:#e6eaf0;--soft:#9aa5b4;--line:#313a46;--one:#6ba3f5;--two:#f5a05a}}
body{margin:0 auto;max-width:1180px;padding:24px;background:var(--page);color:var(--ink);font:15px/1.45 system-ui,sans-serif}
h1{font-size:24px;margin:0}h2{font-size:16px;margin:0}p{color:var(--soft);margin:2px 0 12px}
.figures,.cards{display:grid;gap:14px;margin-top:14px}
.figures{grid-template-columns:repeat(auto-fit,minmax(150px,1fr))}
.cards{grid-template-columns:repeat(auto-fit,minmax(min(440px,100%),1fr))}
.figures div,section{background:var(--card);border:1px solid var(--line);border-radius:8px;padding:14px 16px;overflow-x:auto}
.wide{grid-column:1/-1}.figures div{color:var(--soft)}.figures b{display:block;font-size:24px;color:var(--ink)}
svg text{fill:var(--soft);stroke:none;font-size:12px}.grid{stroke:var(--line)}polyline{fill:none;stroke-width:1.8;stroke-linejoin:round}
.one{stroke:var(--one);fill:var(--one)}.two{stroke:var(--two);fill:var(--two)}.guide{stroke:var(--soft);stroke-dasharray:4 4;opacity:.6}
.c0{fill:#2f6fde}.c1{fill:#e8801a}.c2{fill:#23a05a}.c3{fill:#d9364a}.c4{fill:#9159d6}.c5{fill:#17b1c4}.c6{fill:#e069b5}.c7{fill:#b5a616}.c8{fill:#96613d}.rest{fill:#8b95a3;opacity:.6}
table{width:100%;border-collapse:collapse;font-size:13.5px;font-variant-numeric:tabular-nums}
td,th{padding:3px 12px 3px 0;text-align:right;white-space:nowrap}th{color:var(--soft);font-weight:500}
td:first-child,th:first-child{text-align:left}.bar{width:28%;padding-right:0}.bar div{height:10px;background:var(--one);border-radius:2px}
ul{margin:0;padding-left:18px;font-size:13.5px;overflow-wrap:anywhere}code{font-size:13px;overflow-wrap:anywhere}code span{white-space:nowrap}
</style></head><body>
)";

std::string Figures(const TrainResult& result, const eval::Metrics& metrics,
                    const std::string& rows) {
  std::vector<std::pair<std::string, std::string>> figures;
  for (const auto& [key, name, value] : metrics.Figures()) {
    if (name.empty() || (!result.manifest.is_of_clicks() && metrics.examples == 0)) continue;
    figures.emplace_back(value && metrics.examples != 0 ? fmt::format("{:.4f}", *value) : "none",
                         fmt::format("{} {}", rows, name));
  }
  figures.insert(figures.end(), {{FormatRate(result.ExamplesPerSecond()), "examples a second"},
                                 {FormatCount(result.state.examples),
                                  fmt::format("examples in {} epoch{}", result.state.history.size(),
                                              result.state.history.size() == 1 ? "" : "s")},
                                 {FormatCount(result.manifest.Rows()), "table rows"}});
  std::string html = R"(<div class="figures">)";
  for (const auto& [value, name] : figures)
    html += fmt::format("<div><b>{}</b>{}</div>", value, name);
  return html + "</div>\n";
}

std::string LossCard(const TrainResult& result) {
  const TrainState& state = result.state;
  Series validation{.name = result.validated_on, .style = "two", .marks = true};
  for (const EpochRecord& epoch : state.history) {
    if (epoch.validation_loss)
      validation.points.push_back({static_cast<double>(epoch.examples), *epoch.validation_loss});
  }
  if (result.manifest.graph && !result.manifest.graph->is_supervised())
    validation.name += ", 1 - MRR";
  // A recommender's epochs are judged by another measure than its loss.
  if (result.manifest.recommender) validation = {};
  std::string note = "Each example is scored before it is learnt from.";
  if (state.best_epoch != 0) {
    note = fmt::format("Epoch {} had the best {} loss{}.", state.best_epoch, result.validated_on,
                       state.phase == TrainState::Phase::kRefit
                           ? ", so training began again, on all rows, for that long"
                       : state.phase == TrainState::Phase::kHeldOut
                           ? ", and then learnt from the held-out rows"
                           : ", and was kept");
  }
  return Card(
      "Loss", note,
      LineChart({{.name = "training", .style = "one", .points = state.curve.Points()}, validation},
                "examples seen",
                !result.manifest.is_of_clicks() ? "loss"
                : result.manifest.schema.target().task == data::Task::kRegression
                    ? "squared loss, scaled"
                    : "log-loss",
                false));
}

std::string TimeCard(const TimeSpent& time, bool samples) {
  const double total = time.training() + time.evaluating + time.saving;
  std::vector<Bar> bars;
  for (const auto& [name, seconds] :
       {std::pair{samples ? "starting" : "starting and detecting columns", time.starting},
        {samples ? "sampling" : "reading and parsing", time.reading},
        {"forward and backward passes", time.computing},
        {"table lookups and updates", time.tables},
        {"evaluating", time.evaluating},
        {"saving", time.saving}}) {
    bars.push_back(
        {.name = name,
         .value = seconds,
         .cells = {FormatDuration(seconds), fmt::format("{:.0f}%", 100 * seconds / total)}});
  }
  return Card(
      "Where the time went",
      fmt::format("{} counts only while training waits for it.", samples ? "Sampling" : "Reading"),
      BarTable({"", "time", "share"}, bars));
}

std::string PictureCard(const std::vector<Series>& picture) {
  size_t nodes = 0;
  for (const Series& group : picture) nodes += group.points.size();
  return Card("Embeddings",
              fmt::format("{} nodes, laid out by t-SNE: near here is near in the model.",
                          FormatCount(nodes)),
              ScatterChart(picture));
}

std::string RankingCard(const eval::Metrics& metrics, const std::string& rows) {
  std::vector<Bar> bars;
  for (const auto& [key, name, value] : metrics.own_figures) {
    const auto popular =
        std::ranges::find(metrics.own_figures, "popularity/" + key, &eval::Metrics::Figure::key);
    if (popular == metrics.own_figures.end()) continue;
    bars.push_back({.name = name,
                    .value = value.value(),
                    .cells = {fmt::format("{:.4f}", value.value()),
                              fmt::format("{:.4f}", popular->value.value())}});
  }
  if (bars.empty()) return "";
  return Card(
      "Score",
      fmt::format("On the {} events. Coverage is the share of all items that some list has.", rows),
      BarTable({"", "this model", "the popular items"}, bars));
}

std::string ListsCard(const std::vector<SampleList>& lists) {
  const auto shown = [](std::vector<std::string> items) {
    for (std::string& item : items) item = EscapeHtml(Printable(item, 30));
    return Join(items, ", ");
  };
  std::string html = "<ul>";
  for (const auto& [user, had, recommended] : lists) {
    html += fmt::format("<li><b>{}</b> has had {}<br>and gets {}</li>", shown({user}), shown(had),
                        shown(recommended));
  }
  return Card("Sample lists", "Some users, some of their items, and their lists.", html + "</ul>");
}

std::string TablesCard(const checkpoint::Manifest& manifest) {
  std::vector<Bar> bars;
  double total = 0;
  for (size_t i = 0; i < manifest.tables.size(); ++i) {
    const table::TableSpec& table = manifest.tables[i];
    const uint64_t rows = manifest.snapshot.RowsOf(i);
    const uint64_t bytes = rows * (kernels::StoredBytes(table.storage.type, table.width) +
                                   table.state_width() * sizeof(float));

    bars.push_back(
        {.name = Printable(table.name, 24),
         .value = static_cast<double>(bytes),
         .cells = {std::string(manifest.KindOf(i)), FormatCount(rows), FormatBytes(bytes)}});
    total += bars.back().value;
  }
  std::ranges::stable_sort(bars, std::greater(), &Bar::value);
  const std::string html =
      FoldedBarTable({"table", "kind", "rows", "size"}, bars, "smaller tables");
  return Card("Table sizes",
              FormatBytes(static_cast<uint64_t>(total)) + " of weights and optimizer state.", html);
}

std::string TasksCard(const std::vector<store::TaskReport>& tasks) {
  std::vector<Bar> bars;
  bars.reserve(tasks.size());
  for (const store::TaskReport& task : tasks) {
    bars.push_back({.name = task.role,
                    .value = task.busy_seconds,
                    .cells = {FormatCount(task.examples), FormatCount(task.rows),
                              FormatBytes(task.peak_memory), FormatBytes(task.bytes_sent),
                              FormatBytes(task.bytes_received), FormatDuration(task.busy_seconds),
                              FormatDuration(task.waiting_seconds)}});
  }
  return Card("Processes", "Since each last started. The bar is the time computing.",
              BarTable({"role", "examples", "rows", "peak memory", "sent", "received", "computing",
                        "waiting"},
                       bars),
              true);
}

std::string LabelNames(const data::Schema& schema) {
  std::vector<std::string> names;
  names.reserve(schema.targets.size());
  for (const data::Target& target : schema.targets)
    names.push_back(Printable(schema.columns[target.column].name));
  return Join(names, ", ");
}

std::string ListOf(const std::vector<std::string>& lines) {
  constexpr size_t kShown = 30;
  std::string html = "<ul>";
  for (size_t i = 0; i < std::min(lines.size(), kShown); ++i)
    html += fmt::format("<li>{}</li>", EscapeHtml(Printable(lines[i], 500)));
  if (lines.size() > kShown) html += fmt::format("<li>and {} more</li>", lines.size() - kShown);
  return html + "</ul>";
}

std::string OptionsCard(const Json& options) {
  std::string html = "<code>";
  for (const auto& [name, value] : options.items()) {
    html += fmt::format("<span>--{} {}</span> ", EscapeHtml(name),
                        value.is_boolean() ? "" : EscapeHtml(AsTyped(value)));
  }
  return Card("Options", "With the data, these decide the model.", html + "</code>");
}

}  // namespace

std::string ReportPath(const checkpoint::SaveFolder& folder) {
  for (std::string name = "report.html";; name.insert(0, "rowmill-")) {
    std::string path = io::JoinPath(folder.path(), name);
    const auto file = folder.files().Open(path);
    if (file == nullptr || io::ReadStart(*file, 512).find(kTitle) != std::string::npos) return path;
  }
}

std::string RenderReport(const TrainResult& result, const ReportExtras& extras) {
  const eval::Metrics& metrics = result.test         ? *result.test
                                 : result.validation ? *result.validation
                                                     : extras.recent;
  const std::string rows = result.test         ? "test"
                           : result.validation ? result.validated_on
                                               : "training";
  const checkpoint::Manifest& manifest = result.manifest;
  std::string html(kHead);
  html +=
      fmt::format("<h1>{} for {}</h1><p>rowmill {} on {} &middot; step {} &middot; digest {}</p>\n",
                  EscapeHtml(manifest.ModelName()),
                  manifest.graph         ? "a graph"
                  : manifest.recommender ? "recommending"
                                         : EscapeHtml(LabelNames(manifest.schema)),
                  Version(), EscapeHtml(result.state.isa), FormatCount(manifest.snapshot.step),
                  manifest.snapshot.Digest());
  html += Figures(result, metrics, rows);
  html += R"(<div class="cards">)";
  if (!extras.warnings.empty())
    html += Card("Warnings", "", ListOf(extras.warnings), /*wide=*/true);
  std::string quality;
  for (size_t i = 0; i < metrics.EachLabel().size() && manifest.is_of_clicks(); ++i) {
    const auto own = [&](const std::optional<eval::Metrics>& all) {
      return all ? std::optional(all->EachLabel()[i]) : std::nullopt;
    };
    html += ScoreCard(metrics.EachLabel()[i], rows, own(result.validation), own(extras.previous));
    quality += QualityCards(metrics.EachLabel()[i], rows);
  }
  if (manifest.recommender) html += RankingCard(metrics, rows) + ListsCard(extras.lists);
  if (extras.importance)
    html += ImportanceCard(*extras.importance, rows) + NewIdsCard(*extras.importance, rows);
  html +=
      Card("Input", "What was read, and how.", ListOf(extras.inputs) + ListOf(extras.description));
  html += LossCard(result) + (manifest.graph ? PictureCard(extras.picture) : quality) +
          TablesCard(manifest) + TimeCard(result.state.time, !manifest.is_of_clicks()) +
          OptionsCard(manifest.options) + TasksCard(result.tasks);
  return html + "</div></body></html>\n";
}

}  // namespace rowmill::train
