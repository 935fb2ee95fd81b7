// Pieces of a page that needs no script and no outside asset. The page's style sheet colours them.
#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "eval/metrics.h"

namespace rowmill::train {

std::string EscapeHtml(std::string_view text);

struct Series {
  std::string name;   // Empty to stay out of the legend.
  std::string style;  // A CSS class.
  std::vector<eval::Point> points;
  bool marks = false;
};

// An SVG line chart. With `from_zero`, both axes start there.
std::string LineChart(const std::vector<Series>& series, std::string_view x_title,
                      std::string_view y_title, bool from_zero);

// An SVG cloud of points without axes, with the series' names beside it.
std::string ScatterChart(const std::vector<Series>& series);

struct Bar {
  std::string name;
  double value = 0;
  std::vector<std::string> cells;
};

// An HTML table with a bar in each row. `headings` are for the name and the cells.
std::string BarTable(const std::vector<std::string>& headings, const std::vector<Bar>& bars);
// The same, with all but the first few folded away. `others` says what those are.
std::string FoldedBarTable(const std::vector<std::string>& headings, const std::vector<Bar>& bars,
                           std::string_view others);

// A box of the page. Only `note` is escaped.
std::string Card(std::string_view title, std::string_view note, std::string_view html,
                 bool wide = false);

}  // namespace rowmill::train
