// Reads the JSON of requests, and writes that of answers.
#pragma once

#include <fmt/compile.h>
#include <simdjson.h>

#include <cmath>
#include <iterator>
#include <span>
#include <string>
#include <utility>

#include "base/error.h"
#include "base/function_ref.h"
#include "base/text.h"
#include "checkpoint/snapshot.h"
#include "data/cells/text_arena.h"
#include "data/cells/values.h"
#include "kernels/scan.h"
#include "serve/limits.h"

namespace rowmill::serve {

namespace json = simdjson::ondemand;
using Type = json::json_type;

// Walks a request's body. Values stay as they were written, so that long ids are not rounded and a
// row can go to the readers untouched. The texts that it returns are padded as records are.
class Request {
 public:
  explicit Request(std::string body) : size_(body.size()), body_(std::move(body)) {
    body_.append(kernels::kScanPadding, ' ');
  }

  void ForEachMember(FunctionRef<void(std::string_view name, json::value&)> visit) {
    thread_local json::parser parser;
    if (!Trim(body_).starts_with('{')) throw InputError("the body must be a JSON object");
    json::document document;
    Check(parser.iterate(body_.data(), size_, body_.size()).get(document));
    for (auto entry : Checked(document.get_object())) {
      json::field field = Checked(entry);
      place_ = Checked(field.unescaped_key());
      visit(place_, field.value());
    }
    if (document.current_location().error() == simdjson::SUCCESS)
      throw InputError("the body has more after its JSON object");
  }

  void ForEachElement(json::value& array, FunctionRef<void(json::value&)> visit) {
    if (TypeOf(array) != Type::array) Refuse("it must be an array");
    for (auto entry : Checked(array.get_array())) {
      if (++element_ > kMaxRequestItems) {
        throw InputError("{}: there are more than {}, which is the limit for one request", place_,
                         FormatCount(kMaxRequestItems));
      }
      json::value element = Checked(entry);
      visit(element);
    }
    element_ = 0;
  }

  // These two are for within an element, whose place their errors then name.
  void ForEachInner(json::value& array, FunctionRef<void(json::value&)> visit) {
    if (TypeOf(array) != Type::array) Refuse("it must be an array");
    for (auto entry : Checked(array.get_array())) {
      json::value element = Checked(entry);
      visit(element);
    }
  }
  void ForEachField(json::value& object, FunctionRef<void(std::string_view, json::value&)> visit) {
    if (TypeOf(object) != Type::object) Refuse("it must be an object");
    for (auto entry : Checked(object.get_object())) {
      json::field field = Checked(entry);
      visit(Checked(field.unescaped_key()), field.value());
    }
  }

  Type TypeOf(json::value& value) const { return Checked(value.type()); }

  std::string_view Object(json::value& value) const {
    return Trim(Checked(Checked(value.get_object()).raw_json()));
  }

  // A string's contents, a number or boolean as it was written, and nothing for null.
  std::string_view Scalar(json::value& value) {
    if (TypeOf(value) == Type::string) {
      const std::string_view text = Trim(Checked(value.get_string()));
      if (text.find('\0') != text.npos) Refuse("the text holds a zero byte");
      return arena_.Copy(text);
    }
    const std::string_view token = Trim(value.raw_json_token());
    if (token == "null") return token.substr(0, 0);
    if (token != "true" && token != "false" && !data::ParseNumber(token))
      Refuse("it must be a string or a number");
    return token;
  }

  size_t ListLength(json::value& value) {
    const double top = data::ParseNumber(Scalar(value)).value_or(0);
    if (!(top >= 1 && top <= kMaxListedItems) || top != std::floor(top))
      Refuse(fmt::format("it must be a whole number from 1 to {}", kMaxListedItems));
    return static_cast<size_t>(top);
  }

  // Names the member, and the element if there is one, as a file and its line would be named.
  [[noreturn]] void Refuse(std::string_view cause) const {
    throw InputError("{}{}: {}", Printable(place_),
                     element_ != 0 ? fmt::format(":{}", element_) : "", cause);
  }

 private:
  void Check(simdjson::error_code error) const {
    if (error != simdjson::SUCCESS)
      Refuse(fmt::format("this is not valid JSON: {}", simdjson::error_message(error)));
  }

  template <class T>
  T Checked(simdjson::simdjson_result<T> result) const {
    Check(result.error());
    return result.value_unsafe();
  }

  size_t size_;
  std::string body_;
  data::TextArena arena_;
  std::string_view place_ = "the body";
  size_t element_ = 0;
};

inline void RequireShortLists(size_t lists, size_t top) {
  if (lists * top <= kMaxListedItems) return;
  throw InputError("top: the lists would have over {} items, which is the limit for one request",
                   FormatCount(kMaxListedItems));
}

// Each number in the fewest digits that read back the same, as `predict` writes it.
inline void AppendArray(std::span<const float> values, std::string& out) {
  out += '[';
  for (const float value : values) {
    if (out.back() != '[') out += ',';
    if (std::isfinite(value)) {
      fmt::format_to(std::back_inserter(out), FMT_COMPILE("{}"), value);
    } else {
      out += "null";
    }
  }
  out += ']';
}

// Ends the answer.
inline void AppendCheckpoint(const checkpoint::Snapshot& snapshot, std::string& out) {
  out += fmt::format(",\"step\":{},\"digest\":\"{}\"}}\n", snapshot.step, snapshot.Digest());
}

}  // namespace rowmill::serve
