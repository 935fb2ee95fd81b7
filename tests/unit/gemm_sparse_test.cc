#include "kernels/gemm.h"
#include "support.h"

namespace rowmill::kernels {
namespace {

ROWMILL_ON_EVERY_ISA(SparseProductTest);

// Products of a narrow matrix never skip zeros, so a column at a time gives the plain result.
TEST_P(SparseProductTest, SkippingZerosChangesNoBit) {
  Random random = TestRandom(1);
  for (int round = 0; round < 30; ++round) {
    const size_t rows = 32 + random.Below(150), depth = 32 + random.Below(150),
                 cols = 96 + random.Below(150);
    const TestMatrix a(rows, depth, random), b(depth, cols, random), deltas(rows, cols, random);
    for (size_t i = 0; i < rows * depth; ++i) {
      if (random.Below(10) < 7) a.view()[i / depth][i % depth] = 0;
    }
    const auto split = static_cast<uint32_t>(random.Below(rows));
    std::vector<uint32_t> starts = {0, split, split, static_cast<uint32_t>(rows)};
    if (rows < 96) starts = {0, static_cast<uint32_t>(rows)};

    const auto products = [&](size_t step) {
      std::vector<float> out((rows + depth) * cols, 1);
      const Matrix all{out.data(), rows + depth, cols};
      PackedMatrix packed;
      for (size_t col = 0; col < cols; col += step) {
        packed.Resize(depth, step);
        packed.Pack(b.view().Cols(col, step));
        AddProduct(a.view(), packed, all.Rows(0, rows).Cols(col, step));
        packed.Resize(rows, step);
        packed.Pack(deltas.view().Cols(col, step));
        TransposedProduct(a.view(), packed, starts, all.Rows(rows, depth).Cols(col, step));
      }
      return out;
    };
    ASSERT_TRUE(products(cols) == products(1)) << rows << " x " << depth << " x " << cols;
  }
}

}  // namespace
}  // namespace rowmill::kernels
