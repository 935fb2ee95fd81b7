#include "train/report/chart.h"

#include <fmt/format.h>

#include <algorithm>
#include <cmath>
#include <utility>

#include "base/text.h"

namespace rowmill::train {
namespace {

constexpr double kChartWidth = 480;
constexpr double kChartHeight = 320;
constexpr double kLeft = 58;
constexpr double kRight = kChartWidth - 16;
constexpr double kTopMargin = 28;
constexpr double kBottom = kChartHeight - 44;

// Maps values to pixels, with its ends on round numbers.
class ChartAxis {
 public:
  ChartAxis(double low, double high, double from_pixel, double to_pixel)
      : from_pixel_(from_pixel), to_pixel_(to_pixel) {
    if (high - low <= std::abs(high) * 1e-9) high = low + std::max(std::abs(low) / 10, 1e-9);
    const double rough = (high - low) / 5;
    const double power = std::pow(10, std::floor(std::log10(rough)));
    step_ = power * (rough <= power ? 1 : rough <= 2 * power ? 2 : rough <= 5 * power ? 5 : 10);
    low_ = std::floor(low / step_) * step_;
    steps_ = static_cast<int>(std::ceil((high - low_) / step_ - 1e-9));
  }

  double operator()(double value) const {
    return from_pixel_ + (value - low_) / (step_ * steps_) * (to_pixel_ - from_pixel_);
  }

  std::vector<double> Ticks() const {
    std::vector<double> ticks;
    for (int i = 0; i <= steps_; ++i) ticks.push_back(low_ + i * step_);
    return ticks;
  }

 private:
  double from_pixel_;
  double to_pixel_;
  double low_ = 0;
  double step_ = 1;
  int steps_ = 1;
};

// The lowest and the highest corner of a box around the points, which starts as `low` and `high`.
std::pair<eval::Point, eval::Point> BoxAround(const std::vector<Series>& series, eval::Point low,
                                              eval::Point high) {
  for (const Series& line : series) {
    for (const eval::Point& p : line.points) {
      low = {std::min(low.x, p.x), std::min(low.y, p.y)};
      high = {std::max(high.x, p.x), std::max(high.y, p.y)};
    }
  }
  return {low, high};
}

std::string TickText(double value) {
  if (value >= 1e9) return fmt::format("{:.4g}G", value / 1e9);
  if (value >= 1e6) return fmt::format("{:.4g}M", value / 1e6);
  return value >= 1e3 ? fmt::format("{:.4g}k", value / 1e3) : fmt::format("{:.4g}", value);
}

std::string Grid(const ChartAxis& x, const ChartAxis& y) {
  std::string svg;
  for (const double tick : y.Ticks()) {
    svg += fmt::format(
        R"(<path class="grid" d="M{} {:.1f}H{}"/><text x="{}" y="{:.1f}" text-anchor="end">{}</text>)",
        kLeft, y(tick), kRight, kLeft - 6, y(tick) + 4, TickText(tick));
  }
  for (const double tick : x.Ticks()) {
    svg += fmt::format(R"(<text x="{:.1f}" y="{}" text-anchor="middle">{}</text>)", x(tick),
                       kBottom + 17, TickText(tick));
  }
  return svg;
}

}  // namespace

std::string EscapeHtml(std::string_view text) {
  std::string escaped;
  for (const char c : AsUtf8(text)) {
    escaped += std::string_view("&<>\"'").find(c) == std::string_view::npos
                   ? std::string(1, c)
                   : fmt::format("&#{};", int{c});
  }
  return escaped;
}

std::string LineChart(const std::vector<Series>& series, std::string_view x_title,
                      std::string_view y_title, bool from_zero) {
  const auto [low, high] = BoxAround(series, {0, from_zero ? 0 : HUGE_VAL}, {0, 0});
  const ChartAxis x(low.x, high.x, kLeft, kRight);
  const ChartAxis y(std::min(low.y, high.y), high.y, kBottom, kTopMargin);

  std::string svg =
      fmt::format(R"(<svg viewBox="0 0 {} {}" role="img" aria-label="{} against {}">)", kChartWidth,
                  kChartHeight, EscapeHtml(y_title), EscapeHtml(x_title));
  svg += Grid(x, y);
  svg += fmt::format(R"(<text x="{}" y="{}" text-anchor="middle">{}</text>)", (kLeft + kRight) / 2,
                     kChartHeight - 6, EscapeHtml(x_title));
  svg += fmt::format(
      R"svg(<text transform="translate(12 {}) rotate(-90)" text-anchor="middle">{}</text>)svg",
      (kTopMargin + kBottom) / 2, EscapeHtml(y_title));
  double legend_x = kLeft;
  for (const Series& line : series) {
    if (line.points.empty()) continue;
    svg += fmt::format(R"(<g class="{}"><polyline points=")", line.style);
    for (const eval::Point& p : line.points) svg += fmt::format("{:.1f},{:.1f} ", x(p.x), y(p.y));
    svg += R"("/>)";
    if (line.marks || line.points.size() == 1) {
      for (const eval::Point& p : line.points) {
        svg += fmt::format(
            R"(<circle cx="{:.1f}" cy="{:.1f}" r="3"><title>{}, {:.4g}</title></circle>)", x(p.x),
            y(p.y), TickText(p.x), p.y);
      }
    }
    if (!line.name.empty()) {
      svg += fmt::format(R"(<polyline points="{},10 {},10"/><text x="{}" y="14">{}</text>)",
                         legend_x, legend_x + 16, legend_x + 21, EscapeHtml(line.name));
      legend_x += 36 + 7 * static_cast<double>(line.name.size());
    }
    svg += "</g>";
  }
  return svg + "</svg>";
}

std::string ScatterChart(const std::vector<Series>& series) {
  constexpr double kMargin = 6;
  const auto [low, high] = BoxAround(series, {HUGE_VAL, HUGE_VAL}, {-HUGE_VAL, -HUGE_VAL});
  const auto pixel = [](double value, double least, double most) {
    return kMargin + (value - least) / std::max(most - least, 1e-30) * (kChartHeight - 2 * kMargin);
  };
  std::string svg = fmt::format(
      R"(<svg viewBox="0 0 {} {}" role="img" aria-label="embeddings in two dimensions">)",
      kChartWidth, kChartHeight);
  double legend_y = 16;
  for (const Series& group : series) {
    svg += fmt::format(R"(<g class="{}">)", group.style);
    for (const eval::Point& p : group.points)
      svg += fmt::format(R"(<circle cx="{:.1f}" cy="{:.1f}" r="2.2"/>)", pixel(p.x, low.x, high.x),
                         pixel(p.y, low.y, high.y));
    if (!group.name.empty()) {
      svg += fmt::format(R"(<circle cx="{}" cy="{}" r="4"/><text x="{}" y="{}">{}</text>)",
                         kChartHeight + 12, legend_y - 4, kChartHeight + 22, legend_y,
                         EscapeHtml(group.name));
      legend_y += 19;
    }
    svg += "</g>";
  }
  return svg + "</svg>";
}

std::string Card(std::string_view title, std::string_view note, std::string_view html, bool wide) {
  return fmt::format("<section{}><h2>{}</h2><p>{}</p>{}</section>\n",
                     wide ? R"( class="wide")" : "", EscapeHtml(title), EscapeHtml(note), html);
}

std::string FoldedBarTable(const std::vector<std::string>& headings, const std::vector<Bar>& bars,
                           std::string_view others) {
  constexpr size_t kShown = 14;
  const auto cut = bars.begin() + static_cast<ptrdiff_t>(std::min(kShown, bars.size()));
  std::string shown = BarTable(headings, {bars.begin(), cut});
  if (cut == bars.end()) return shown;
  return fmt::format("{}<details><summary>{} {}</summary>{}</details>", shown, bars.end() - cut,
                     others, BarTable(headings, {cut, bars.end()}));
}

std::string BarTable(const std::vector<std::string>& headings, const std::vector<Bar>& bars) {
  double longest = 1e-30;
  for (const Bar& bar : bars) longest = std::max(longest, bar.value);
  std::string html = "<table><tr>";
  for (const std::string& heading : headings)
    html += fmt::format("<th>{}</th>", EscapeHtml(heading));
  html += "<th></th></tr>";
  for (const Bar& bar : bars) {
    html += fmt::format("<tr><td>{}</td>", EscapeHtml(bar.name));
    for (const std::string& cell : bar.cells) html += fmt::format("<td>{}</td>", EscapeHtml(cell));
    html += fmt::format(R"(<td class="bar"><div style="width:{:.1f}%"></div></td></tr>)",
                        100 * std::max(bar.value, 0.0) / longest);
  }
  return html + "</table>";
}

}  // namespace rowmill::train
