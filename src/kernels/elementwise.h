// Operations on matrices of one shape.
#pragma once

#include <span>

#include "kernels/matrix.h"

namespace rowmill::kernels {

void Zero(Matrix out);
void Copy(ConstMatrix from, Matrix to);
// out += a
void Add(ConstMatrix a, Matrix out);
// out += a * b, element by element
void AddTimes(ConstMatrix a, ConstMatrix b, Matrix out);
// Zeroes the gradient wherever a ReLU's output is zero.
void ReluBackward(ConstMatrix output, Matrix gradient);
bool AllFinite(std::span<const float> values);

}  // namespace rowmill::kernels
