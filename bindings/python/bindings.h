// The extension rowmill._core. It only translates: python/rowmill holds the public interface.
#pragma once

#include <nanobind/nanobind.h>
#include <nanobind/ndarray.h>
#include <nanobind/stl/optional.h>
#include <nanobind/stl/shared_ptr.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/tuple.h>
#include <nanobind/stl/unique_ptr.h>
#include <nanobind/stl/vector.h>

#include <initializer_list>
#include <memory>
#include <span>
#include <string>
#include <string_view>
#include <type_traits>
#include <utility>
#include <vector>

#include "api/front_end.h"
#include "base/function_ref.h"
#include "kernels/matrix.h"
#include "table/spill/memory_policy.h"

namespace rowmill::python {

namespace nb = nanobind;
using namespace nb::literals;

// As rowmill.limit_memory last set it.
table::MemoryPolicy ProcessMemory();

// PyTorch, JAX and LiteRT for the engine to call, and this interpreter for its tasks. Needs the
// GIL.
api::FrontEnd PythonFrontEnd();

void BindIds(nb::module_& module);
void BindTables(nb::module_& module);
void BindJobs(nb::module_& module);
void BindModels(nb::module_& module);
void BindGraphs(nb::module_& module);
void BindGraphModels(nb::module_& module);
void BindRecommenders(nb::module_& module);

using WithoutGil = nb::call_guard<nb::gil_scoped_release>;

// For a function that needs the GIL before or after its work.
template <class Work>
auto Unlocked(const Work& work) {
  const nb::gil_scoped_release released;
  return work();
}

// Borrowed arguments.
template <class T>
using Vector = nb::ndarray<nb::numpy, const T, nb::ndim<1>, nb::c_contig, nb::device::cpu>;
using Rows = nb::ndarray<nb::numpy, float, nb::ndim<2>, nb::c_contig, nb::device::cpu>;
using ConstRows = nb::ndarray<nb::numpy, const float, nb::ndim<2>, nb::c_contig, nb::device::cpu>;

template <class T>
std::span<const T> View(const Vector<T>& array) {
  return {array.data(), array.size()};
}
inline Matrix View(const Rows& array) { return {array.data(), array.shape(0), array.shape(1)}; }
inline ConstMatrix View(const ConstRows& array) {
  return {array.data(), array.shape(0), array.shape(1)};
}
inline std::string_view View(const nb::bytes& bytes) { return {bytes.c_str(), bytes.size()}; }

template <class T>
using Array = nb::ndarray<nb::numpy, T>;

// Hands `owner` to a new array, whose elements are at `data` within it.
template <class T, class Owner>
Array<T> ToArray(T* data, std::initializer_list<size_t> shape, Owner owner) {
  const nb::capsule capsule(new Owner(std::move(owner)),
                            [](void* kept) noexcept { delete static_cast<Owner*>(kept); });
  return Array<T>(data, shape, capsule);
}

// Moves `values` into a new array.
template <class T, class Allocator>
Array<T> Take(std::vector<T, Allocator>& values) {
  T* data = values.data();
  const size_t size = values.size();
  return ToArray(data, {size}, std::move(values));
}

inline Array<float> TakeRows(std::vector<float> values, size_t width) {
  float* data = values.data();
  const size_t rows = values.size() / width;
  return ToArray(data, {rows, width}, std::move(values));
}

inline Array<float> TakeRows(MatrixBuffer buffer) {
  const Matrix rows = buffer.view();
  return ToArray(rows.data, {rows.rows, rows.cols}, std::move(buffer));
}

template <class T>
Array<T> CopyToArray(std::span<const T> values) {
  Buffer<T> copy(values.size());
  std::ranges::copy(values, copy.data());
  return Take(copy);
}

inline nb::bytes ToBytes(std::string_view text) { return nb::bytes(text.data(), text.size()); }

// Runs Python's signal handlers, and throws what they raise. For a thread without the GIL.
void CheckSignals();

// Runs `work`, which polls InterruptRequested, without the GIL. If a signal handler raises, as on
// Ctrl-C, it asks `work` to stop, and throws that exception once it has. Meanwhile the log goes
// to Python, with warnings as warnings.
void RunInterruptibly(FunctionRef<void()> work);

// The same for work that has a result.
template <class Work>
auto Interruptibly(const Work& work) {
  std::invoke_result_t<Work> result;
  RunInterruptibly([&] { result = work(); });
  return result;
}

}  // namespace rowmill::python
