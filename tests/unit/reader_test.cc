#include <fmt/format.h>

#include "data/cells/cells.h"
#include "data/cells/values.h"
#include "data/detect/detect.h"
#include "data/source/record_reader.h"
#include "data/text/number_style.h"
#include "support.h"

namespace rowmill {
namespace {

using Rows = std::vector<std::vector<std::string>>;

class ReaderTest : public testing::Test {
 protected:
  data::RecordReader Open(const std::string& contents, data::ReadOptions options = {}) {
    return {data::FindInputFiles({folder_.Write("data", contents)}),
            {.options = std::move(options)}};
  }

  Rows Read(const std::string& contents, data::ReadOptions options = {}) {
    data::RecordReader reader = Open(contents, std::move(options));
    const data::RecordList list = reader.Peek(SIZE_MAX);
    names_ = reader.columns().value().names;
    data::Cells cells;
    data::TextArena arena;
    cells.Split(list.records, data::ColumnMap(reader.columns().value()), arena);
    Rows rows(cells.rows());
    for (size_t r = 0; r < rows.size(); ++r) {
      for (size_t c = 0; c < names_.size(); ++c) rows[r].emplace_back(cells(r, c));
    }
    return rows;
  }

  TempFolder folder_;
  std::vector<std::string> names_;
};

TEST_F(ReaderTest, AnyTableReadsBackHoweverItIsWritten) {
  const std::vector<std::string> words = {"",
                                          "a",
                                          "17",
                                          "x y",
                                          "a,b",
                                          "a;b",
                                          "t\tu",
                                          "say \"hi\"",
                                          "two\nlines",
                                          "é",
                                          std::string(300, 'w')};
  for (uint64_t seed = 0; seed < 60; ++seed) {
    Random random = TestRandom(seed);
    const char separator = ",\t;|"[random.Below(4)];
    const std::string line_end = random.Below(2) == 0 ? "\n" : "\r\n";
    const bool quote_all = random.Below(3) == 0;
    const std::string gap = random.Below(3) == 0 ? " " : "";
    const size_t columns = 2 + random.Below(5);
    Rows rows(seed % 20 == 0 ? 9000 : 10 + random.Below(40));  // Some span several chunks.
    std::string text = random.Below(4) == 0 ? "\xef\xbb\xbflabel" : "label";
    for (size_t c = 1; c < columns; ++c) text += fmt::format("{}{}c{}", separator, gap, c);
    for (auto& row : rows) {
      text += line_end + (random.Below(9) == 0 ? line_end : "");
      for (size_t c = 0; c < columns; ++c) {
        const std::string& cell = row.emplace_back(c == 0 ? std::to_string(random.Below(2))
                                                          : words[random.Below(words.size())]);
        std::string escaped;
        for (const char letter : cell)
          escaped += letter == '"' ? "\"\"" : letter == '\n' ? line_end : std::string(1, letter);
        const bool quoted =
            quote_all || cell.find_first_of(std::string("\"\n") + separator) != std::string::npos;
        text += (c == 0 ? "" : separator + gap) + (quoted ? '"' + escaped + '"' : cell);
      }
    }
    if (random.Below(2) == 0) text += line_end;
    ASSERT_TRUE(Read(text) == rows) << "seed " << seed;
  }
}

TEST_F(ReaderTest, TellsAHeaderFromAnExample) {
  EXPECT_EQ(Read("y,age\n1,30\n0,40\n").size(), 2);
  EXPECT_THAT(names_, testing::ElementsAre("y", "age"));
  EXPECT_EQ(Read("1,ab\n1,30\n0,cd\n").size(), 3);
  EXPECT_THAT(names_, testing::ElementsAre("1", "2"));
  const std::string words = "e,x\np,y\ne,z\np,x\ne,y\np,z\ne,x\n";
  EXPECT_EQ(Read(words).size(), 7);
  EXPECT_EQ(Read("class,shape\n" + words).size(), 7);
  EXPECT_EQ(Read("label,2019,2020\n1,5,6\n0,7,8\n").size(), 2);
  EXPECT_EQ(Read("1,2\n1,30\n", {.header = "yes"}).size(), 1);
  EXPECT_EQ(Read("y,age\n1,30\n", {.header = "no"}).size(), 2);
}

TEST_F(ReaderTest, PassesOverATitleButNotOverAShortExample) {
  EXPECT_EQ(Read("Clicks in May\n\n1,a,b\n0,c,d\n1,e,f\n").size(), 3);
  EXPECT_EQ(Read("Clicks in May,,\nlabel,u,v\n0,c,d\n").size(), 1);
  EXPECT_EQ(Read("1,,\n0,c,d\n").size(), 2);
  EXPECT_THAT([&] { Read("1,a\n0,c,d\n1,e,f\n"); },
              ThrowsWith("data:1: found 2 columns, expected 3"));
}

TEST_F(ReaderTest, CountsLinesInsideQuotes) {
  EXPECT_THAT([&] { Read("1,\"a\nb\"\n\n0,c\n1,d\n0,d,e\n"); },
              ThrowsWith("data:6: found 3 columns, expected 2"));
  EXPECT_THAT([&] { Read("1,a\n0,b\n1,\"c\n0,d\n"); },
              ThrowsWith("data:3: a quote opens here and is never closed"));
  EXPECT_THAT([&] { Read("\r\"a"); }, ThrowsWith("data:2: a quote opens here and is never closed"));
  EXPECT_EQ(Read("1\t5\" disk\n0\tb\n")[0][1], "5\" disk");
}

TEST(ValuesTest, TheQuickPathAgreesWithTheGeneralOne) {
  Random random = TestRandom(1);
  for (int i = 0; i < 300'000; ++i) {
    const std::string_view alphabet = i % 2 == 0 ? "0000123456789." : "00019.-/:aNA?\xff";
    std::string text(32, ' ');
    for (char& c : text) c = alphabet[random.Below(alphabet.size())];
    const std::string_view cell(text.data(), random.Below(23));
    const table::Id expected = table::IdOf(cell);
    ASSERT_EQ(data::IdOfCell(cell).key, expected.key) << cell;
    ASSERT_EQ(data::IdOfCell(cell).name, expected.name) << cell;
    if (const auto quick = data::ShortCell(cell).decimal()) {
      ASSERT_EQ(quick, data::ParseNumber(cell)) << cell;
    }
  }
}

TEST(ValuesTest, AValuesRangeIsTheCountOfEdgesAtOrBelowIt) {
  data::Column column{.kind = data::ColumnKind::kNumeric};
  for (size_t edges = 0; edges < 40; column.edges.push_back(static_cast<double>(++edges))) {
    for (size_t halves = 0; halves < 90; ++halves)
      ASSERT_EQ(column.KeyOf(static_cast<double>(halves) / 2), std::min(halves / 2, edges));
  }
}

TEST(ValuesTest, NumbersForPeopleBecomePlain) {
  EXPECT_EQ(data::PlainNumber("-1.234.567,50", ','), "-1234567.50");
  EXPECT_EQ(data::PlainNumber("1\u00a0234,5", ','), "1234.5");
  EXPECT_EQ(data::PlainNumber("1,5E-03", ','), "1.5E-03");
  EXPECT_EQ(data::PlainNumber("1,234.5", '.'), "1234.5");
  for (const char* text : {"1,23", "0,123", "1234,567", "1,2,3", "1.", "", "1.5x"})
    EXPECT_EQ(data::PlainNumber(text, '.'), std::nullopt) << text;
}

TEST(NameIndexTest, FindsExactlyWhatWasAdded) {
  data::NameIndex index;
  data::TextArena padded;
  const auto name_of = [&](size_t i) {
    return padded.Copy(std::string(i % 11, 'n') + std::to_string(i));
  };
  for (size_t i = 0; i < 6000; i += 2) index.Add(name_of(i), i);
  for (size_t i = 0; i < 6000; ++i)
    ASSERT_EQ(index.Find(name_of(i)), i % 2 == 0 ? i : data::NameIndex::kNone);
}

// Detects the kind of one column, whose values and their effect on the label come from `draw`.
class DetectTest : public ReaderTest {
 protected:
  struct Draw {
    std::string cell;
    double logit = 0;
  };

  template <class Function>
  data::ColumnKind KindOf(const Function& draw, const std::string& name = "x") {
    std::string text = "label," + name + "\n";
    for (int i = 0; i < 10'000; ++i) {
      const Draw value = draw();
      text +=
          fmt::format("{},{}\n", random_.Uniform() < Sigmoid(value.logit - 1) ? 1 : 0, value.cell);
    }
    data::RecordReader reader = Open(text);
    data::StreamSampler sampler(reader);
    return data::Detect(sampler, {}).schema.columns[1].kind;
  }

  static Draw AnId(uint64_t id) { return {std::to_string(id), TestRandom(id).Normal()}; }

  Random random_ = TestRandom(2);
};

TEST_F(DetectTest, IntegerIdsAreNotQuantities) {
  using enum data::ColumnKind;
  EXPECT_EQ(KindOf([&] { return AnId(random_.Below(500)); }), kCategorical);
  EXPECT_EQ(KindOf([&] { return AnId(random_.Below(1'000'000)); }), kCategorical);
  EXPECT_EQ(KindOf([&] { return AnId(Mix(random_.Below(300)) % 100'000); }), kCategorical);
  EXPECT_EQ(KindOf([&] { return AnId(random_.Next()); }), kCategorical);
  EXPECT_NE(KindOf([&] { return AnId(static_cast<uint64_t>(Exp(8 * random_.Uniform()))); }),
            kNumeric);
  EXPECT_EQ(KindOf([&] { return Draw{std::to_string(random_.Below(5))}; }, "shopId"), kCategorical);
  EXPECT_EQ(KindOf([&] { return Draw{fmt::format("{:05}", random_.Below(20'000))}; }),
            kCategorical);
  EXPECT_EQ(KindOf([&] { return Draw{fmt::format("12e{:05}", random_.Below(3))}; }), kCategorical);
}

TEST_F(DetectTest, QuantitiesAreNotOnlyIds) {
  using enum data::ColumnKind;
  const auto age = [&](double slope) {
    const uint64_t years = 18 + random_.Below(70);
    return Draw{std::to_string(years), slope * (static_cast<double>(years) - 50)};
  };
  EXPECT_NE(KindOf([&] { return age(0.03); }), kCategorical);
  EXPECT_NE(KindOf([&] { return age(0); }), kCategorical);
  EXPECT_EQ(
      KindOf([&] { return Draw{std::to_string(static_cast<int>(Exp(4 + 2 * random_.Normal())))}; }),
      kNumeric);
  EXPECT_EQ(
      KindOf([&] { return Draw{random_.Below(5) == 0 ? "?" : std::to_string(random_.Normal())}; }),
      kNumeric);
  EXPECT_EQ(KindOf([&] {
              const uint64_t income = random_.Below(100'000);
              return Draw{std::to_string(income), static_cast<double>(income) / 50'000};
            }),
            kNumeric);
}

}  // namespace
}  // namespace rowmill
