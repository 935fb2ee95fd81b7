#include <cmath>
#include <functional>

#include "kernels/dense/gemm.h"
#include "kernels/elementwise.h"
#include "kernels/interactions.h"
#include "kernels/scan.h"
#include "kernels/sparse/rows.h"
#include "support.h"

namespace rowmill::kernels {
namespace {

ROWMILL_ON_EVERY_ISA(KernelTest);

constexpr std::array<size_t, 8> kSizes = {0, 1, 5, 6, 16, 17, 33, 70};

template <class Term>
double Sum(size_t count, const Term& term) {
  double sum = 0;
  for (size_t i = 0; i < count; ++i) sum += term(i);
  return sum;
}

template <class Check>
void ForEachShape(const Check& check) {
  Random random = TestRandom(2);
  for (const size_t m : kSizes) {
    for (const size_t k : kSizes) {
      for (const size_t n : kSizes) check(m, k, n, random);
    }
  }
}

PackedMatrix Packed(const TestMatrix& matrix) {
  const ConstMatrix all = matrix.view();
  PackedMatrix packed;
  packed.Resize(all.rows, all.cols);
  packed.Pack(all.Rows(all.rows / 2, all.rows - all.rows / 2), all.rows / 2);
  packed.Pack(all.Rows(0, all.rows / 2));
  return packed;
}

TEST_P(KernelTest, Affine) {
  ForEachShape([](size_t m, size_t k, size_t n, Random& random) {
    const TestMatrix a(m, k, random), b(k, n, random), bias(1, n, random), out(m, n, random);
    const bool relu = random.Below(2) == 0;
    Affine(a.view(), Packed(b), bias.view().data, relu, out.view());
    out.ExpectNear([&](size_t r, size_t c) {
      const double sum = bias(0, c) + Sum(k, [&](size_t i) { return a(r, i) * b(i, c); });
      return relu ? std::max(sum, 0.0) : sum;
    });
  });
}

TEST_P(KernelTest, AddProductWithATransposedMatrix) {
  ForEachShape([](size_t m, size_t k, size_t n, Random& random) {
    const TestMatrix a(m, k, random), b(n, k, random), out(m, n, random);
    PackedMatrix packed;
    packed.Resize(k, n);
    packed.PackTransposed(b.view());
    AddProduct(a.view(), packed, out.view());
    out.ExpectNear([&](size_t r, size_t c) {
      return out.Before(r, c) + Sum(k, [&](size_t i) { return a(r, i) * b(c, i); });
    });
  });
}

TEST_P(KernelTest, TransposedProduct) {
  ForEachShape([](size_t m, size_t k, size_t n, Random& random) {
    const TestMatrix a(k, m, random), b(k, n, random), out(m, n, random);
    const auto lanes = static_cast<uint32_t>(1 + random.Below(9));
    std::vector<uint32_t> starts;
    for (uint32_t lane = 0; lane <= lanes; ++lane) starts.push_back(k * lane / lanes);
    TransposedProduct(a.view(), Packed(b), starts, out.view());
    out.ExpectNear(
        [&](size_t r, size_t c) { return Sum(k, [&](size_t i) { return a(i, r) * b(i, c); }); });
  });
}

TEST_P(KernelTest, PoolAndScatterFollowTheBags) {
  ForEachShape([](size_t examples, size_t distinct, size_t width, Random& random) {
    if (distinct == 0) return;
    const uint64_t form = random.Below(3);  // One id each, lists, or lists with factors.
    std::vector<uint32_t> positions, offsets = {0};
    std::vector<float> factors;
    std::vector<std::vector<double>> uses(examples, std::vector<double>(distinct));
    for (size_t i = 0; i < examples; ++i) {
      for (uint64_t count = form == 0 ? 1 : random.Below(4); count > 0; --count) {
        positions.push_back(random.Below(distinct));
        factors.push_back(form == 2 ? static_cast<float>(random.Normal()) : 1);
        uses[i][positions.back()] += factors.back();
      }
      offsets.push_back(positions.size());
    }
    const Bags bags{positions.data(), form == 0 ? nullptr : offsets.data(),
                    form == 2 ? factors.data() : nullptr};
    const TestMatrix rows(distinct, width, random), out(examples, width, random),
        more(examples, width, random);
    const auto pooled = [&](size_t r, size_t c) {
      return Sum(distinct, [&](size_t p) { return uses[r][p] * rows(p, c); });
    };
    Pool(rows.view(), bags, out.view());
    out.ExpectNear(pooled);
    AddPooled(rows.view(), bags, more.view());
    more.ExpectNear([&](size_t r, size_t c) { return more.Before(r, c) + pooled(r, c); });
    Scatter(more.view(), bags, rows.view());
    rows.ExpectNear(
        [&](size_t p, size_t c) {
          return rows.Before(p, c) +
                 Sum(examples, [&](size_t r) { return uses[r][p] * more(r, c); });
        },
        1e-3);
  });
}

TEST_P(KernelTest, GatherAndDrain) {
  Random random = TestRandom(3);
  for (const size_t width : kSizes) {
    const TestMatrix table(9, width, random), out(4, width, random), sums(4, width, random);
    const std::array<uint32_t, 4> rows = {8, kNoRow, 0, 8};
    Gather(table.view(), rows.data(), out.view());
    const auto gathered = [&](size_t r, size_t c) { return r == 1 ? 0 : table(rows[r], c); };
    out.ExpectNear(gathered, 0);
    Drain(out.view(), std::array<uint32_t, 3>{3, 0, 3}, sums.view());
    sums.ExpectNear(
        [&](size_t r, size_t c) { return sums.Before(r, c) + (r % 3 == 0 ? gathered(r, c) : 0); });
    out.ExpectNear([&](size_t r, size_t c) { return r % 3 == 0 ? 0 : gathered(r, c); }, 0);

    const TestMatrix from(1, width * 3, random), to(1, width * 3, random);
    DrainAll(from.view(), to.view());
    to.ExpectNear([&](size_t r, size_t c) { return to.Before(r, c) + from.Before(r, c); });
    from.ExpectNear([](size_t, size_t) { return 0; }, 0);
  }
}

TEST_P(KernelTest, Elementwise) {
  Random random = TestRandom(4);
  for (const size_t width : kSizes) {
    const TestMatrix a(3, width, random), b(3, width, random), out(3, width, random);
    Add(a.view(), out.view());
    AddTimes(a.view(), b.view(), out.view());
    ReluBackward(b.view(), out.view());
    out.ExpectNear([&](size_t r, size_t c) {
      return b(r, c) > 0 ? out.Before(r, c) + a(r, c) * (1 + b(r, c)) : 0;
    });

    std::vector<float> values(width, 3e38F);
    EXPECT_TRUE(AllFinite(values));
    for (float& value : values) {
      value = random.Below(2) == 0 ? NAN : -INFINITY;
      EXPECT_FALSE(AllFinite(values));
      value = 1;
    }
  }
}

TEST_P(KernelTest, InteractionsHaveTheirCheckValues) {
  const std::array<float, 6> vectors = {1, 2, 3, -1, 0.5, 0.5};
  std::array<float, 3> out{};
  std::array<float, 2> sums{};
  PairDots({vectors.data(), 1, 6}, 2, {out.data(), 1, 3});
  EXPECT_THAT(out, testing::ElementsAre(1, 1.5, 1));
  PairSum({vectors.data(), 1, 6}, 2, {sums.data(), 1, 2}, {out.data(), 1, 1});
  EXPECT_EQ(out[0], 3.5);
}

TEST_P(KernelTest, InteractionsAgreeWithPlainLoops) {
  constexpr size_t kCount = 4;
  Random random = TestRandom(5);
  for (const size_t dim : std::span(kSizes).subspan(1)) {
    const TestMatrix v(2, kCount * dim, random), dots(2, 6, random), total(2, 1, random),
        sums(2, dim, random);
    const auto pair = [](size_t a, size_t b) {
      return std::max(a, b) * (std::max(a, b) - 1) / 2 + std::min(a, b);
    };
    PairDots(v.view(), dim, dots.view());
    for (size_t a = 0; a < kCount; ++a) {
      for (size_t b = 0; b < a; ++b) {
        EXPECT_NEAR(dots(1, pair(a, b)),
                    Sum(dim, [&](size_t i) { return v(1, a * dim + i) * v(1, b * dim + i); }),
                    1e-4);
      }
    }
    PairSum(v.view(), dim, sums.view(), total.view());
    total.ExpectNear(
        [&](size_t r, size_t) { return Sum(6, [&](size_t p) { return dots(r, p); }); });

    const TestMatrix gradient(2, kCount * dim, random);
    PairSumBackward(v.view(), sums.view(), total.view(), gradient.view());
    PairDotsBackward(v.view(), dim, dots.view(), gradient.view());
    gradient.ExpectNear(
        [&](size_t r, size_t c) {
          return gradient.Before(r, c) + Sum(kCount, [&](size_t b) {
                   return b == c / dim
                              ? 0
                              : (total(r, 0) + dots(r, pair(c / dim, b))) * v(r, b * dim + c % dim);
                 });
        },
        1e-3);
  }
}

TEST_P(KernelTest, PairsInPlaceHaveTheBitsOfPairSum) {
  constexpr size_t kFields = 5;
  const std::array<std::array<uint32_t, 2>, kFields> positions = {
      {{2, 2}, {0, 1}, {1, 2}, {0, 0}, {2, 1}}};
  Random random = TestRandom(9);
  for (const size_t dim : std::span(kSizes).subspan(1)) {
    const TestMatrix rows(3, dim, random), slopes(2, 1, random), v(2, kFields * dim, random),
        gradient(2, kFields * dim, random), sums(2, dim, random), pairs(2, dim, random),
        total(2, 1, random), expected(2, 1, random), back(3, dim, random),
        expected_back(3, dim, random);
    for (const TestMatrix* sum : {&gradient, &back, &expected_back, &pairs}) Zero(sum->view());
    for (size_t f = 0; f < kFields; ++f)
      Pool(rows.view(), {positions[f].data()}, v.view().Cols(f * dim, dim));
    PairSum(v.view(), dim, sums.view(), expected.view());
    PairSumBackward(v.view(), sums.view(), slopes.view(), gradient.view());

    Zero(sums.view());
    std::array<IdField, kFields> fields;
    for (size_t f = 0; f < kFields; ++f) fields[f] = {rows.view(), positions[f].data()};
    AddPairs(fields, sums.view(), pairs.view());
    RowSums(pairs.view(), total.view());
    for (size_t f = 0; f < kFields; ++f) {
      Scatter(gradient.view().Cols(f * dim, dim), {positions[f].data()}, expected_back.view());
      ScatterPairs(rows.view(), positions[f].data(), sums.view(), slopes.view(), back.view());
    }
    total.ExpectNear(std::cref(expected), 0);
    back.ExpectNear(std::cref(expected_back), 0);
  }
}

TEST_P(KernelTest, MarkWords) {
  Random random = TestRandom(7);
  for (size_t size = 0; size < 200; ++size) {
    const std::string_view alphabet("ab1:: \t!\xe9\0", size % 2 == 0 ? 8 : 10);
    std::string text;
    for (size_t i = 0; i < size; ++i) text += alphabet[random.Below(alphabet.size())];
    const std::string padded = text + std::string(kScanPadding, '\0');
    std::vector<uint64_t> spaces(DivideUp(size, 64));
    std::vector<uint64_t> colons(spaces.size());
    EXPECT_EQ(MarkWords({padded.data(), size}, spaces.data(), colons.data()),
              text.find_first_of(alphabet.substr(8)) == std::string::npos);
    for (size_t i = 0; i < size; ++i) {
      ASSERT_EQ(spaces[i / 64] >> i % 64 & 1, text[i] == ' ' || text[i] == '\t');
      ASSERT_EQ(colons[i / 64] >> i % 64 & 1, text[i] == ':');
    }
  }
}

TEST_P(KernelTest, Quotes) {
  Random random = TestRandom(8);
  const std::vector<std::string> cells = {
      "", "abc", R"("a,b")", R"( "say ""hi""")", R"("")", "5\"", R"("open)", R"(  "a")", "\t\xe9"};
  size_t paired = 0;
  for (int trial = 0; trial < 2000; ++trial) {
    std::string line;
    for (size_t left = random.Below(40); left > 0; --left)
      line += cells[random.Below(random.Below(20) == 0 ? cells.size() : 5)] + ',';
    bool open = false;
    bool stray = false;
    for (size_t i = 0; i < line.size(); ++i) {
      const std::string before = ',' + line.substr(0, i);
      if (line[i] != '"' || !(open = !open)) continue;
      stray |= !before.ends_with(',') && !before.ends_with(", ") && !before.ends_with('"');
    }
    const std::string padded = line + std::string(kScanPadding, '"');
    const std::string_view text(padded.data(), line.size());
    ASSERT_EQ(QuotesPairUp(text, ','), !open && !stray) << line;
    ASSERT_EQ(CountByte(text, '"'), std::ranges::count(line, '"'));
    ASSERT_EQ(CountQuotes(text, ',').quotes, std::ranges::count(line, '"'));
    ASSERT_EQ(CountQuotes(text, ',').printable, line.find('\t') == std::string::npos);
    paired += open || stray ? 0 : 1;
  }
  EXPECT_THAT(paired, testing::AllOf(testing::Gt(200), testing::Lt(1800)));
}

TEST_P(KernelTest, FindCells) {
  Random random = TestRandom(6);
  for (size_t size = 0; size < 300; ++size) {
    const std::string_view alphabet = size % 3 == 0   ? "\t\t\ta"
                                      : size % 3 == 1 ? "\tabcdefgh"
                                                      : "\tabcdefghijklmnopqrstuvwxyz \"\xe9";
    std::string line;
    std::vector<uint32_t> expected = {0};
    for (size_t i = 0; i < size; ++i) {
      line += alphabet[random.Below(alphabet.size())];
      if (line.back() == '\t') expected.push_back(i + 1);
    }
    const size_t cells = expected.size();
    expected.push_back(size + 1);
    const std::string padded =
        line + std::string(kScanPadding / 2, '\t') + std::string(kScanPadding / 2, '"');
    std::vector<uint32_t> starts(cells + 1 + kScanPadding);
    const CellScan scan = FindCells({padded.data(), size}, '\t', cells, starts.data());
    ASSERT_EQ(scan.cells, cells);
    EXPECT_EQ(scan.plain, line.find_first_of("\"\xe9") == std::string::npos &&
                              ("\t" + line).find("\t ") == std::string::npos &&
                              (line + "\t").find(" \t") == std::string::npos);
    EXPECT_THAT(std::span(starts).first(cells + 1), testing::ElementsAreArray(expected));

    std::vector<uint32_t> few(1 + 1 + kScanPadding);
    EXPECT_EQ(FindCells({padded.data(), size}, '\t', 1, few.data()).cells > 1, cells > 1);
  }
}

}  // namespace
}  // namespace rowmill::kernels
