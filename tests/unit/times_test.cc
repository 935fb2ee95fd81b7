#include "data/cells/times.h"

#include <fmt/chrono.h>

#include <ctime>

#include "support.h"

namespace rowmill {
namespace {

TEST(TimesTest, EverySpellingAgreesWithTheCLibrary) {
  Random random = TestRandom(1);
  for (int trial = 0; trial < 20'000; ++trial) {
    const auto seconds = static_cast<time_t>(700'000'000 + random.Below(1'400'000'000));
    std::tm utc{};
    std::tm east{};
    const time_t shifted = seconds + 19'800;
    gmtime_r(&seconds, &utc);
    gmtime_r(&shifted, &east);
    for (const std::string& text :
         {fmt::format("{:%F %T}", utc), fmt::format("{:%FT%T}.250Z", utc),
          fmt::format("{:%Y/%m/%d %T}", utc), fmt::format("{:%FT%T}+05:30", east),
          fmt::format("{}", seconds), fmt::format("{}123", seconds),
          fmt::format("{}123456789", seconds)}) {
      ASSERT_EQ(data::ParseTime(text), seconds) << text;
    }
    const auto part = [&](data::TimePart which) {
      return data::TextOfTimeKey(which, data::KeyOfTime(which, seconds));
    };
    ASSERT_EQ(part(data::TimePart::kHour), std::to_string(utc.tm_hour));
    ASSERT_EQ(part(data::TimePart::kWeekday), fmt::format("{:%A}", utc));
    ASSERT_EQ(part(data::TimePart::kDay), fmt::format("{:%F}", utc));
  }
}

TEST(TimesTest, RefusesWhatIsNoDateOrCouldBeTwo) {
  for (const char* text : {"", "2023-02-29", "2024-13-01", "2024-01-31 25:00", "01/02/2024",
                           "2024-01", "2024-01-31x", "2024-01-31 08:"}) {
    EXPECT_FALSE(data::ParseDate(text).has_value()) << text;
  }
}

}  // namespace
}  // namespace rowmill
