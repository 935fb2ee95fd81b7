#include <chrono>
#include <exception>
#include <future>

#include "base/build_info.h"
#include "base/error.h"
#include "base/log_capture.h"
#include "base/os/interrupt.h"
#include "base/text.h"
#include "bindings.h"
#include "table/keys/lookup.h"

namespace rowmill::python {
namespace {

// The classes live as long as the process.
struct Exceptions {
  PyObject* error = nullptr;
  PyObject* input_error = nullptr;
};

void Translate(const std::exception_ptr& thrown, void* payload) {
  const auto* classes = static_cast<const Exceptions*>(payload);
  const auto raise = [](PyObject* type, const std::exception& error) {
    PyErr_SetString(type, AsUtf8(error.what()).c_str());
  };
  try {
    std::rethrow_exception(thrown);
  } catch (const table::IdOutOfRange& error) {
    raise(PyExc_IndexError, error);
  } catch (const InputError& error) {
    raise(classes->input_error, error);
  } catch (const Error& error) {
    raise(classes->error, error);
  }
}

void BindExceptions(nb::module_& module) {
  static Exceptions classes;
  classes.error = PyErr_NewExceptionWithDoc(
      "_core.Error", "A failure of the machine or the run: a lost server, a full disk.",
      PyExc_RuntimeError, nullptr);
  const nb::tuple bases = nb::make_tuple(nb::handle(classes.error), nb::handle(PyExc_ValueError));
  classes.input_error = PyErr_NewExceptionWithDoc(
      "_core.InputError", "The caller's options, values or files are wrong.", bases.ptr(), nullptr);
  for (PyObject* type : {classes.error, classes.input_error}) {
    const nb::handle handle(type);
    handle.attr("__module__") = module.attr("__name__");
    module.attr(handle.attr("__name__")) = handle;
  }
  nb::register_exception_translator(Translate, &classes);
}

// Passes the engine's messages on to rowmill._messages.
class MessageRelay {
 public:
  MessageRelay() : capture_(nb::cast<bool>(Module().attr("shows_status")())) {}

  // Takes the GIL, if there is anything new.
  void Relay() {
    const auto [taken, status] = log::Capture::Take();
    if (taken.empty() && status == status_) return;
    const nb::gil_scoped_acquire gil;
    nb::list messages;
    for (const auto& [level, text] : taken)
      messages.append(nb::make_tuple(level != log::Level::kInfo, TextOf(text)));
    Module().attr("show")(messages, TextOf(std::exchange(status_, status)), TextOf(status));
  }

 private:
  static nb::module_ Module() { return nb::module_::import_("rowmill._messages"); }
  // A message may name a file whose name is not UTF-8.
  static nb::object TextOf(const std::string& text) {
    return nb::bytes(text.data(), text.size()).attr("decode")("utf-8", "backslashreplace");
  }

  log::Capture capture_;
  std::string status_;
};

}  // namespace

void CheckSignals() {
  const nb::gil_scoped_acquire gil;
  if (PyErr_CheckSignals() != 0) throw nb::python_error();
}

void RunInterruptibly(FunctionRef<void()> work) {
  MessageRelay messages;
  const nb::gil_scoped_release released;
  std::future<void> result = std::async(std::launch::async, work);
  try {
    for (bool is_done = false; !is_done;) {
      is_done = result.wait_for(std::chrono::milliseconds(50)) == std::future_status::ready;
      messages.Relay();
      if (!is_done) CheckSignals();
    }
  } catch (const nb::python_error&) {
    SetInterruptRequested(true);
    try {
      result.get();
    } catch (const std::exception& error) {
      log::Info("{}", error.what());  // It says what was saved.
    }
    SetInterruptRequested(false);
    throw;
  }
  result.get();
}

}  // namespace rowmill::python

NB_MODULE(_core, module) {
  using namespace rowmill::python;
  // Objects that a program still holds when it exits are no fault of ours.
  nb::set_leak_warnings(false);
  module.attr("version") = std::string(rowmill::Version());
  BindExceptions(module);
  BindIds(module);
  BindTables(module);
  BindJobs(module);
  BindModels(module);
  BindGraphs(module);
  BindGraphModels(module);
  BindRecommenders(module);
}
