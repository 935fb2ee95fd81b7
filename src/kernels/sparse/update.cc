#include "kernels/sparse/update.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <limits>
#include <span>

#include "kernels/count_features.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/sparse/update.cc"
#include <hwy/foreach_target.h>

#include "kernels/vectors-inl.h"

HWY_BEFORE_NAMESPACE();
namespace rowmill::kernels::HWY_NAMESPACE {
namespace {

// Clips a gradient and adds the weight decay.
struct Adjustment {
  explicit Adjustment(const Update& update)
      : clip(update.clip > 0 ? update.clip : std::numeric_limits<float>::infinity()),
        decay(update.weight_decay) {}

  template <class D>
  HWY_INLINE hn::Vec<D> operator()(D d, const float* raw, const float* weights) const {
    const auto g = hn::Min(hn::Max(hn::LoadU(d, raw), hn::Set(d, -clip)), hn::Set(d, clip));
    return hn::MulAdd(hn::Set(d, decay), hn::LoadU(d, weights), g);
  }

  float clip;
  float decay;
};

// Calls step(weights, width, gradient) for each row, where gradient(tag, i) is adjusted.
template <class Step>
HWY_INLINE void ForEachRow(const Update& update, ConstMatrix gradients, const uint32_t* rows,
                           Matrix table, const Step& step) {
  const RowsAhead ahead(gradients.rows, table.stride,
                        [=](size_t row) ROWMILL_INLINE { return table[rows[row]]; });
  const Adjustment adjust(update);
  WithWidth(gradients.cols, [&](auto width) ROWMILL_INLINE {
    for (size_t row = 0; row < gradients.rows; ++row) {
      ahead.Reach(row);
      float* weights = table[rows[row]];
      const float* raw = gradients[row];
      step(weights, width,
           [=](auto d, size_t i) ROWMILL_INLINE { return adjust(d, raw + i, weights + i); });
    }
  });
}

// A vector of weights, with what its update needs.
template <class D>
struct Piece {
  D d;
  hn::Vec<D> gradient;
  hn::Vec<D> rate;
  float* weight;
  float* first_state;
  float* second_state;

  HWY_INLINE hn::Vec<D> Set(float value) const { return hn::Set(d, value); }
  HWY_INLINE void Descend(hn::Vec<D> direction) const {
    hn::StoreU(hn::NegMulAdd(rate, direction, hn::LoadU(d, weight)), d, weight);
  }
};

// Rows of one weight and kStates floats of state are laid side by side, so that they fill vectors.
template <size_t kStates, class Step>
HWY_INLINE void ForEachScalar(const Update& update, std::span<const float> gradients,
                              const uint32_t* rows, Matrix table, const Step& step) {
  constexpr size_t kRows = 256;
  const Adjustment adjust(update);
  const float rate = update.rates[0];
  float columns[3][kRows];
  for (size_t first = 0; first < gradients.size(); first += kRows, rows += kRows) {
    const size_t count = std::min(kRows, gradients.size() - first);
    HWY_UNROLL(4)
    for (size_t i = 0; i < count; ++i) {
      for (size_t c = 0; c <= kStates; ++c) columns[c][i] = table[rows[i]][c];
    }
    ForEachVector(count, [&](auto d, size_t i) ROWMILL_INLINE {
      step(Piece<decltype(d)>{d, adjust(d, &gradients[first + i], columns[0] + i), hn::Set(d, rate),
                              columns[0] + i, columns[1] + i, columns[2] + i});
    });
    HWY_UNROLL(4)
    for (size_t i = 0; i < count; ++i) {
      for (size_t c = 0; c <= kStates; ++c) table[rows[i]][c] = columns[c][i];
    }
  }
}

template <size_t kStates, class Step>
HWY_INLINE void ForEachPiece(const Update& update, ConstMatrix gradients, const uint32_t* rows,
                             Matrix table, const Step& step) {
  if (gradients.cols == 1 && gradients.stride == 1)
    return ForEachScalar<kStates>(update, {gradients.data, gradients.rows}, rows, table, step);
  const float* rates = update.rates.data();
  ForEachRow(update, gradients, rows, table,
             [&](float* row, auto width, const auto& gradient) ROWMILL_INLINE {
               ForEachVector(width, [&](auto d, size_t i) ROWMILL_INLINE {
                 step(Piece<decltype(d)>{d, gradient(d, i), hn::LoadU(d, rates + i), row + i,
                                         row + width + i, row + 2 * width + i});
               });
             });
}

// *state = keep * *state + add, which is returned
template <class D>
HWY_INLINE hn::Vec<D> Accumulate(D d, float keep, hn::Vec<D> add, float* state) {
  const auto sum = hn::MulAdd(hn::Set(d, keep), hn::LoadU(d, state), add);
  hn::StoreU(sum, d, state);
  return sum;
}

void Sgd(const Update& update, ConstMatrix gradients, const uint32_t* rows, Matrix table) {
  ForEachPiece<0>(update, gradients, rows, table,
                  [](auto p) ROWMILL_INLINE { p.Descend(p.gradient); });
}

void Momentum(const Update& update, ConstMatrix gradients, const uint32_t* rows, Matrix table) {
  const float mu = update.beta1;
  ForEachPiece<1>(update, gradients, rows, table, [=](auto p) ROWMILL_INLINE {
    p.Descend(Accumulate(p.d, mu, p.gradient, p.first_state));
  });
}

void Adagrad(const Update& update, ConstMatrix gradients, const uint32_t* rows, Matrix table) {
  const float epsilon = update.epsilon;
  ForEachPiece<1>(update, gradients, rows, table, [=](auto p) ROWMILL_INLINE {
    const auto squares = hn::MulAdd(p.gradient, p.gradient, hn::LoadU(p.d, p.first_state));
    hn::StoreU(squares, p.d, p.first_state);
    p.Descend(hn::Div(p.gradient, hn::Add(hn::Sqrt(squares), p.Set(epsilon))));
  });
}

void RowwiseAdagrad(const Update& update, ConstMatrix gradients, const uint32_t* rows,
                    Matrix table) {
  const float epsilon = update.epsilon;
  const float* rates = update.rates.data();
  const size_t split = update.split;
  const auto step = [=](float* row, auto width, const auto& gradient) ROWMILL_INLINE {
    const auto step_part = [&](size_t first, auto count, float& squares) ROWMILL_INLINE {
      const auto square = [&](auto d, size_t i) ROWMILL_INLINE {
        return hn::Mul(gradient(d, first + i), gradient(d, first + i));
      };
      squares += SumOver(count, square) / static_cast<float>(count);
      const float inverse = 1 / (std::sqrt(squares) + epsilon);
      ForEachVector(count, [&](auto d, size_t i) ROWMILL_INLINE {
        const size_t at = first + i;
        const Piece<decltype(d)> p{d, gradient(d, at), hn::LoadU(d, rates + at), row + at};
        p.Descend(hn::Mul(p.gradient, p.Set(inverse)));
      });
    };
    if (split == 0) return step_part(0, width, row[width]);
    step_part(0, split, row[width]);
    step_part(split, width - split, row[width + 1]);
  };
  ForEachRow(update, gradients, rows, table, step);
}

void Adam(const Update& update, ConstMatrix gradients, const uint32_t* rows, Matrix table) {
  const float epsilon = update.epsilon;
  const float beta1 = update.beta1;
  const float beta2 = update.beta2;
  ForEachPiece<2>(update, gradients, rows, table, [=](auto p) ROWMILL_INLINE {
    const auto square = hn::Mul(p.gradient, p.gradient);
    const auto m = Accumulate(p.d, beta1, hn::Mul(p.Set(1 - beta1), p.gradient), p.first_state);
    const auto v = Accumulate(p.d, beta2, hn::Mul(p.Set(1 - beta2), square), p.second_state);
    p.Descend(hn::Div(m, hn::Add(hn::Sqrt(v), p.Set(epsilon))));
  });
}

void Ftrl(const Update& update, ConstMatrix gradients, const uint32_t* rows, Matrix table) {
  const float beta = update.epsilon;
  const float l1 = update.l1;
  const float l2 = update.l2;
  ForEachPiece<2>(update, gradients, rows, table, [=](auto p) ROWMILL_INLINE {
    const auto old_root = hn::Sqrt(hn::LoadU(p.d, p.first_state));
    const auto root = hn::Sqrt(Accumulate(p.d, 1, hn::Mul(p.gradient, p.gradient), p.first_state));
    const auto sigma = hn::Div(hn::Sub(root, old_root), p.rate);
    const auto z = Accumulate(p.d, 1, hn::NegMulAdd(sigma, hn::LoadU(p.d, p.weight), p.gradient),
                              p.second_state);
    const auto scale = hn::Add(hn::Div(hn::Add(p.Set(beta), root), p.rate), p.Set(2 * l2));
    const auto weight = hn::Div(hn::Sub(hn::CopySign(p.Set(l1), z), z), scale);
    hn::StoreU(hn::IfThenElseZero(hn::Gt(hn::Abs(z), p.Set(l1)), weight), p.d, p.weight);
  });
}

// Defazio et al., "The Road Less Scheduled". The weights lie between a point that takes RMSProp's
// steps and the average of its path, close to that average. The first state is how far ahead of
// the weights that point is.
void ScheduleFree(const Update& update, ConstMatrix gradients, const uint32_t* rows, Matrix table) {
  const float epsilon = update.epsilon;
  const float beta2 = update.beta2;
  const float averaging = update.averaging;
  const float at_once = 1 - update.beta1 * (1 - averaging);
  ForEachPiece<2>(update, gradients, rows, table, [=](auto p) ROWMILL_INLINE {
    const auto square = hn::Mul(p.gradient, p.gradient);
    const auto v = Accumulate(p.d, beta2, hn::Mul(p.Set(1 - beta2), square), p.second_state);
    const auto step = hn::Div(hn::Mul(p.rate, p.gradient), hn::Add(hn::Sqrt(v), p.Set(epsilon)));
    const auto ahead = hn::LoadU(p.d, p.first_state);
    const auto move = hn::NegMulAdd(p.Set(at_once), step, hn::Mul(p.Set(averaging), ahead));
    hn::StoreU(hn::Add(hn::LoadU(p.d, p.weight), move), p.d, p.weight);
    hn::StoreU(hn::Sub(hn::Sub(ahead, step), move), p.d, p.first_state);
  });
}

void Count(const Update& /*update*/, ConstMatrix increments, const uint32_t* rows, Matrix table) {
  const RowsAhead ahead(increments.rows, table.stride,
                        [=](size_t row) ROWMILL_INLINE { return table[rows[row]]; });
  for (size_t row = 0; row < increments.rows; ++row) {
    ahead.Reach(row);
    float* counts = table[rows[row]];
    for (size_t c = 0; c + 1 < increments.cols; c += 2) {
      counts[c] += increments[row][c];
      counts[c + 1] += increments[row][c + 1];
      if (counts[c] <= kMostCount) continue;
      counts[c] /= 2;
      counts[c + 1] /= 2;
    }
  }
}

void Apply(const Update& update, ConstMatrix gradients, const uint32_t* rows, Matrix table) {
  // In Rule's order.
  constexpr std::array kRules = {Sgd,  Momentum, Adagrad,      RowwiseAdagrad,
                                 Adam, Ftrl,     ScheduleFree, Count};
  kRules[static_cast<size_t>(update.rule)](update, gradients, rows, table);
}

}  // namespace
}  // namespace rowmill::kernels::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace rowmill::kernels {

HWY_EXPORT(Apply);

void Apply(const Update& update, ConstMatrix gradients, const uint32_t* rows, Matrix table) {
  HWY_DYNAMIC_DISPATCH(Apply)(update, gradients, rows, table);
}

}  // namespace rowmill::kernels
#endif
