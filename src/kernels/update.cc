#include "kernels/update.h"

#include <cmath>
#include <limits>

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/update.cc"
#include <hwy/foreach_target.h>

#include "kernels/vectors-inl.h"

HWY_BEFORE_NAMESPACE();
namespace rowmill::kernels::HWY_NAMESPACE {
namespace {

// Calls step(weights, width, gradient) for each row, where gradient(tag, i) is the gradient after
// clipping and weight decay.
template <class Step>
HWY_INLINE void ForEachRow(const Update& update, ConstMatrix gradients, const uint32_t* rows,
                           Matrix table, const Step& step) {
  constexpr size_t kAhead = 12;
  const float clip = update.clip > 0 ? update.clip : std::numeric_limits<float>::infinity();
  const float decay = update.weight_decay;
  WithWidth(gradients.cols, [&](auto width) ROWMILL_INLINE {
    for (size_t row = 0; row < gradients.rows; ++row) {
      if (row + kAhead < gradients.rows) {
        Prefetch(table[rows[row + kAhead]], table.stride * sizeof(float));
      }
      float* weights = table[rows[row]];
      const float* raw = gradients[row];
      step(weights, width, [=](auto d, size_t i) ROWMILL_INLINE {
        const auto g = hn::Min(hn::Max(hn::LoadU(d, raw + i), hn::Set(d, -clip)), hn::Set(d, clip));
        return hn::MulAdd(hn::Set(d, decay), hn::LoadU(d, weights + i), g);
      });
    }
  });
}

// Calls step(tag, g, weight, stride) for each vector of each row. The weight's states are at
// weight + stride and weight + 2 * stride.
template <class Step>
HWY_INLINE void ForEachWeight(const Update& update, ConstMatrix gradients, const uint32_t* rows,
                              Matrix table, const Step& step) {
  ForEachRow(update, gradients, rows, table,
             [&](float* weights, auto width, const auto& gradient) ROWMILL_INLINE {
               ForEachVector(width, [&](auto d, size_t i) ROWMILL_INLINE {
                 step(d, gradient(d, i), weights + i, size_t{width});
               });
             });
}

// *weight -= rate * direction
template <class D>
HWY_INLINE void Descend(D d, float rate, hn::Vec<D> direction, float* weight) {
  hn::StoreU(hn::NegMulAdd(hn::Set(d, rate), direction, hn::LoadU(d, weight)), d, weight);
}

// *state = keep * *state + add, which is returned
template <class D>
HWY_INLINE hn::Vec<D> Accumulate(D d, float keep, hn::Vec<D> add, float* state) {
  const auto sum = hn::MulAdd(hn::Set(d, keep), hn::LoadU(d, state), add);
  hn::StoreU(sum, d, state);
  return sum;
}

void Apply(const Update& update, ConstMatrix gradients, const uint32_t* rows, Matrix table) {
  const Update u = update;  // A copy cannot alias the rows, so it stays in registers.
  const auto each_weight = [&](const auto& step)
                               ROWMILL_INLINE { ForEachWeight(u, gradients, rows, table, step); };
  switch (u.rule) {
    case Rule::kSgd:
      return each_weight([&](auto d, auto g, float* w, size_t /*stride*/)
                             ROWMILL_INLINE { Descend(d, u.rate, g, w); });
    case Rule::kMomentum:
      return each_weight([&](auto d, auto g, float* w, size_t stride) ROWMILL_INLINE {
        Descend(d, u.rate, Accumulate(d, u.beta1, g, w + stride), w);
      });
    case Rule::kAdagrad:
      return each_weight([&](auto d, auto g, float* w, size_t stride) ROWMILL_INLINE {
        const auto squares = hn::MulAdd(g, g, hn::LoadU(d, w + stride));
        hn::StoreU(squares, d, w + stride);
        Descend(d, u.rate, hn::Div(g, hn::Add(hn::Sqrt(squares), hn::Set(d, u.epsilon))), w);
      });
    case Rule::kAdam:
      return each_weight([&](auto d, auto g, float* w, size_t stride) ROWMILL_INLINE {
        const auto m = Accumulate(d, u.beta1, hn::Mul(hn::Set(d, 1 - u.beta1), g), w + stride);
        const auto v =
            Accumulate(d, u.beta2, hn::Mul(hn::Set(d, 1 - u.beta2), hn::Mul(g, g)), w + 2 * stride);
        Descend(d, u.rate, hn::Div(m, hn::Add(hn::Sqrt(v), hn::Set(d, u.epsilon))), w);
      });
    case Rule::kFtrl:
      return each_weight([&](auto d, auto g, float* w, size_t stride) ROWMILL_INLINE {
        const auto inverse_rate = hn::Set(d, 1 / u.rate);
        const auto old_root = hn::Sqrt(hn::LoadU(d, w + stride));
        const auto root = hn::Sqrt(Accumulate(d, 1, hn::Mul(g, g), w + stride));
        const auto sigma = hn::Mul(hn::Sub(root, old_root), inverse_rate);
        const auto z = Accumulate(d, 1, hn::NegMulAdd(sigma, hn::LoadU(d, w), g), w + 2 * stride);
        const auto l1 = hn::Set(d, u.l1);
        const auto scale =
            hn::MulAdd(hn::Add(hn::Set(d, u.epsilon), root), inverse_rate, hn::Set(d, 2 * u.l2));
        const auto weight = hn::Div(hn::Sub(hn::CopySign(l1, z), z), scale);
        hn::StoreU(hn::IfThenElseZero(hn::Gt(hn::Abs(z), l1), weight), d, w);
      });
    case Rule::kRowwiseAdagrad:
      return ForEachRow(u, gradients, rows, table,
                        [&](float* w, auto width, const auto& gradient) ROWMILL_INLINE {
                          const float squares =
                              SumOver(width, [&](auto d, size_t i) ROWMILL_INLINE {
                                return hn::Mul(gradient(d, i), gradient(d, i));
                              });
                          w[width] += squares / static_cast<float>(width);
                          const float rate = u.rate / (std::sqrt(w[width]) + u.epsilon);
                          ForEachVector(width, [&](auto d, size_t i) ROWMILL_INLINE {
                            Descend(d, rate, gradient(d, i), w + i);
                          });
                        });
  }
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
