// Choices that are flags, parts of a saved model and switches in the network alike.
#pragma once

#include <algorithm>
#include <array>
#include <cstddef>
#include <string_view>

#include "base/error.h"
#include "base/text.h"

namespace rowmill::data {

enum class Task { kBinary, kRegression, kMulticlass };
inline constexpr std::array<std::string_view, 3> kTaskNames = {"binary", "regression",
                                                               "multiclass"};

// How the rows of a list become one.
enum class Pooling { kSum, kMean, kSqrtN, kMax };
inline constexpr std::array<std::string_view, 4> kPoolingNames = {"sum", "mean", "sqrtn", "max"};

inline std::string_view NameOf(Task task) { return kTaskNames[static_cast<size_t>(task)]; }
inline std::string_view NameOf(Pooling pooling) {
  return kPoolingNames[static_cast<size_t>(pooling)];
}

// The enumerator whose place `name` has in `names`. `what` is for the message.
template <class Enum, size_t kCount>
Enum Named(const std::array<std::string_view, kCount>& names, std::string_view name,
           std::string_view what) {
  const auto* found = std::ranges::find(names, name);
  if (found != names.end()) return static_cast<Enum>(found - names.begin());
  throw InputError("unknown {} '{}'. The choices are: {}", what, Printable(name),
                   Join(std::vector<std::string>(names.begin(), names.end()), ", "));
}

}  // namespace rowmill::data
