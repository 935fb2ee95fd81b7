// Python's keyword arguments, as the engine's options.

#pragma once

#include <string>
#include <tuple>
#include <vector>

#include "base/options.h"
#include "bindings.h"

namespace rowmill::python {

using KeywordArguments = nb::typed<nb::dict, nb::str, nb::any>;

// Sets the options from keywords such as dense_lr=0.01, and then from the file that `config` names.
// Python has checked the names, and left out None. `quiet` sets the level of the log.
void SetFromKeywords(OptionList options, const KeywordArguments& keywords);

// Each keyword's name, type and help.
using KeywordList = std::vector<std::tuple<std::string, std::string, std::string>>;
KeywordList KeywordsOf(const OptionList& options);

// Returns the result as JSON, or nothing in a task that is not a worker.
template <class Request, class Result>
std::optional<std::string> TrainWith(const KeywordArguments& keywords,
                                     Result (*run)(Request, const api::FrontEnd&)) {
  Request request;
  SetFromKeywords(request.List(), keywords);
  const api::FrontEnd front_end = PythonFrontEnd();
  const Result result = Interruptibly([&] { return run(request, front_end); });
  return result ? std::optional(Dump(result->json)) : std::nullopt;
}

}  // namespace rowmill::python
