#include "data/data_options.h"

namespace rowmill {

OptionList ReadOptions::List() {
  return {
      {.name = "header",
       .target = &header,
       .placeholder = "yes|no",
       .help = "Whether files start with column names. Default: detected for each file",
       .choices = {"yes", "no"}},
      {"skip-bad-lines", &skip_bad_lines, "", "Count and skip malformed lines instead of stopping"},
  };
}

OptionList ColumnOptions::List() {
  return {
      {"label", &label, "COL",
       "The column to predict, by name or position from 1. Default: 'label' or 'click', or column "
       "1 of a file without a header"},
      {"positive", &positive, "VALUE",
       "The label that means 1. Default: 1, yes or true, else the rarer of two words"},
      {"numeric", &numeric, "COLS", "Read these columns as quantities"},
      {"categorical", &categorical, "COLS", "Read these columns as ids"},
      {"ignore", &ignore, "COLS", "Leave these columns out"},
      {"no-names", &no_names, "",
       "Save memory by not keeping the text of ids. Exports then show hashes"},
  };
}

}  // namespace rowmill
