// Each of the readers' quick paths against the general one, on random input.

#include <fmt/format.h>

#include <set>

#include "base/text.h"
#include "data/batch/encoder.h"
#include "data/cells/values.h"
#include "data/source/file_layout.h"
#include "kernels/scan.h"
#include "support.h"

namespace rowmill {
namespace {

const std::string& OneOf(const std::vector<std::string>& choices, size_t first, Random& random) {
  return choices[random.Below(std::min(first, choices.size()))];
}

TEST(ShortcutTest, UnwrappedCellsAreTheCursorsCells) {
  const std::vector<std::string> pieces = {",", ", ", "a", "bc", " ", "\"", "\"d\"", "\t", "\xe9"};
  Random random = TestRandom(1);
  data::TextArena arena;
  size_t unwrapped = 0;
  for (int trial = 0; trial < 50'000; ++trial, arena.Clear()) {
    std::string text;
    for (size_t left = random.Below(9); left > 0; --left) text += OneOf(pieces, 9, random);
    const std::string_view record = arena.Copy(text + "\" ").substr(0, text.size());
    std::vector<uint32_t> starts(10 + kernels::kScanPadding);
    std::vector<std::string_view> cells(kernels::FindCells(record, ',', 9, starts.data()).cells);
    if (!data::UnwrapCells(record, ',', starts.data(), cells)) continue;
    ASSERT_THAT(cells, testing::ElementsAreArray(data::SplitCells(record, data::Dialect())))
        << text;
    unwrapped += text.find('"') != std::string::npos ? 1 : 0;
  }
  EXPECT_GT(unwrapped, 1000);
}

// What was parsed, as text.
std::string Parsed(const std::string& line) {
  data::FileLayout file;
  file.format = data::Format::kJsonLines;
  data::TextArena arena;
  data::KeyedRecord parsed;
  try {
    parsed.Parse({arena.Copy(line), &file}, arena);
  } catch (const data::BadRecord&) {
    return "refused";
  }
  std::string text;
  for (size_t i = 0; i < parsed.size(); ++i) {
    text += fmt::format("\n{} {}", parsed[i].name, parsed[i].is_array);
    for (const data::Item& item : parsed.ItemsOf(i)) text += fmt::format("<{}>", item.text());
  }
  return text;
}

TEST(ShortcutTest, AFlatObjectReadsAsAnyOther) {
  const std::vector<std::string> keys = {R"("a")", R"("a long key")", R"("")", R"("b:c,")"};
  const std::vector<std::string> values = {"7",       "-0.25",   "null",   "true",
                                           R"("xy")", R"("")",   R"(" ")", R"("x, y ")",
                                           "1e400",   "[1, 22]", "{}",     R"("a\"b")"};
  const std::vector<std::string> damage = {"", " ", "\"", ",", ":", "}", "\t", "x"};
  Random random = TestRandom(2);
  for (int trial = 0; trial < 30'000; ++trial) {
    const std::string gap = trial % 2 == 0 ? "" : " ";
    std::string line = "{";
    for (size_t left = 1 + random.Below(3); left > 0; --left) {
      line += OneOf(keys, 4, random) + ':' + gap + OneOf(values, 12, random) +
              (left == 1 ? "}" : ',' + gap);
    }
    if (trial % 3 == 0)
      line.replace(random.Below(line.size()), random.Below(2), OneOf(damage, 8, random));
    // A leading space sends a line the general way.
    ASSERT_EQ(Parsed(line), Parsed(' ' + line)) << line;
  }
}

TEST(ShortcutTest, ABatchHasEachCellsKeyOnce) {
  // The long ones come last, so that some batches have none.
  const std::vector<std::string> numbers = {"",      "NA",  "0",        "-0",        "260",
                                            "260.0", "254", "12345678", "123456789", "0.00000001"};
  const std::vector<std::string> words = {"260", "260.0", "0260", "",         "?",
                                          "-3",  "a",     "é",    "abcdefgh", "abcdefghi"};
  using enum data::ColumnKind;
  data::Schema schema{{{"label", kLabel},
                       {.name = "range", .kind = kNumeric, .edges = {1, 255, 1e7}},
                       {"value", kBoth},
                       {"id", kCategorical},
                       {.name = "other", .kind = kCategorical, .shares = 3}}};
  schema.targets.resize(1);
  for (data::Column& column : schema.columns)
    column.rules.missing = data::MissingWords::AmongIds({});
  const data::Encoder encoder(schema, true);
  data::FileLayout file;
  file.is_plain = true;
  Random random = TestRandom(3);
  data::Batch batch;
  for (int trial = 0; trial < 300; ++trial) {
    std::vector<std::vector<std::string>> rows(random.Below(70), {"1"});
    const size_t kinds = 7 + random.Below(4);
    data::TextArena arena;
    std::vector<data::Record> records;
    for (std::vector<std::string>& row : rows) {
      while (row.size() < 5) row.push_back(OneOf(row.size() < 3 ? numbers : words, kinds, random));
      records.push_back({arena.Copy(Join(row, ",")), &file});
    }
    encoder.Encode(records, batch);

    std::vector<std::set<table::Key>> expected(batch.tables.size());
    for (const auto& [index, table] : schema.Fields()) {
      const data::Column& column = schema.columns[index];
      for (size_t row = 0; row < rows.size(); ++row) {
        const std::string& cell = rows[row][index];
        const bool missing = column.rules.missing.Has(cell);
        const double value = data::ParseNumber(cell).value_or(0);
        const table::Id id = missing            ? table::IdOf("")
                             : column.has_ids() ? table::IdOf(cell)
                                                : table::Id{column.KeyOf(value)};
        const uint32_t position = batch.fields[index - 1].positions[row];
        ASSERT_EQ(batch.tables[table].keys[position], id.key) << cell;
        expected[table].insert(id.key);
        if (column.has_ids()) {
          ASSERT_EQ(batch.tables[table].names[position], id.name);
        } else {
          ASSERT_EQ(batch.dense_features.view()[row][index - 1], column.scaling(value));
        }
      }
    }
    for (size_t table = 0; table < expected.size(); ++table)
      ASSERT_EQ(batch.tables[table].keys.size(), expected[table].size());
  }
}

}  // namespace
}  // namespace rowmill
