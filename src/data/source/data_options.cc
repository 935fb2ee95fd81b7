#include "data/source/data_options.h"

#include "data/formats/format.h"
#include "data/schema/task.h"

namespace rowmill::data {

OptionList ReadOptions::List() {
  return {
      {.name = "format",
       .target = &format,
       .placeholder = "NAME",
       .help = Join(FormatNames(), ", ") + ". Default: detected for each file",
       .choices = FormatNames()},
      {.name = "header",
       .target = &header,
       .placeholder = "yes|no",
       .help = "Whether files start with column names. Default: detected for each file",
       .choices = {"yes", "no"}},
      {.name = "decimal",
       .target = &decimal,
       .placeholder = "point|comma",
       .help = "The decimal mark in CSV and TSV files. Default: detected for each file",
       .choices = {"point", "comma"}},
      {"encoding", &encoding, "NAME",
       "Of text files, as iconv names it: gbk, windows-1252. Default: a byte-order mark's, else "
       "UTF-8"},
      {"separator", &separator, "TEXT",
       "Between cells, such as :: or \\x01. Default: detected for each file"},
      {.name = "quote",
       .target = &quote,
       .placeholder = "HOW",
       .help = "none; double, as in \"a \"\"b\"\"\"; or backslash. Default: detected for each file",
       .choices = {"none", "double", "backslash"}},
      {"missing", &missing, "WORDS",
       "The words for a missing value, in place of NA, NULL, ? and their like"},
      {"scratch", &scratch, "DIR",
       "For copies of input that cannot seek, and for later epochs. Default: the temporary folder"},
      {"stream", &stream, "", "Read the files once, in the order given, as a pipe is read"},
      {"skip-bad-lines", &skip_bad_lines, "", "Count and skip malformed lines instead of stopping"},
  };
}

OptionList ColumnOptions::List() {
  return {
      {.name = "label",
       .target = &label,
       .placeholder = "COL",
       .help = "The column to predict, by name or position from 1, or several between commas. "
               "Default: 'label' or 'click', or column 1 of a file without a header",
       .items = Option::kJoined},
      {"label-weights", &label_weights, "X,X,...",
       "With several labels, each one's share of the loss. Default: equal shares"},
      {"implies", &implies, "A:B,...", "The label A is 1 only where the label B is, as buy:click"},
      {.name = "task",
       .target = &task,
       .placeholder = "NAME",
       .help = "binary, regression or multiclass. Default: detected from the label",
       .choices = {kTaskNames.begin(), kTaskNames.end()}},
      {"positive", &positive, "VALUE",
       "The label that means 1. Default: 1, yes, true or their like, else a clearly rarer word"},
      {"negative-rate", &negative_rate, "X",
       "The share of the negative examples that --data has kept. Predictions are corrected for it",
       1e-9, 1},
      {"weight", &weight, "COL", "The column that says how much each example counts"},
      {"group", &group, "COL", "Also measure AUC and NDCG within each value of this column"},
      {"time", &time, "COL",
       "When each example happened: epoch seconds or milliseconds, or a date. The latest examples "
       "then judge the epochs"},
      {"numeric", &numeric, "COLS", "Read these columns as quantities"},
      {"categorical", &categorical, "COLS", "Read these columns as ids"},
      {"list", &list, "COLS", "Read these columns as lists of ids, such as a|b or a:0.5 b:2"},
      {"ignore", &ignore, "COLS", "Leave these columns out"},
      {"pool", &pool, "[COL=]HOW,...",
       "How a list's rows become one: sum, mean, sqrtn or max. Default: sum, unless the list is "
       "long or shares a table"},
      {"share", &share, "COL+COL,...", "Give these columns one table between them"},
      {"cross", &cross, "COL+COL,...",
       "Add a column for each combination of these columns' values"},
      {"history", &history, "LIST:COL,...",
       "Attend over the ids in LIST, oldest first, with the id in COL as the query"},
      {"no-names", &no_names, "",
       "Save memory by not keeping the text of ids. Exports then show hashes"},
  };
}

}  // namespace rowmill::data
