// What the readers of JSON have in common. A value of the wrong kind is a BadValue.
#pragma once

#include <simdjson.h>

#include <string>
#include <string_view>
#include <vector>

#include "base/function_ref.h"
#include "data/source/source_file.h"
#include "graph/builder/graph_builder.h"

namespace rowmill::graph::json {

using Value = simdjson::dom::element;

// The rest of a file, as one document of at most 4 GiB.
class Document {
 public:
  explicit Document(data::SourceFile& file);

  Value root() const { return root_; }
  // These two add the file and the place to a BadValue that `visit` throws.
  // Visits each element of the root's array `name`.
  void ForEachIn(std::string_view name, FunctionRef<void(Value)> visit) const;
  // Visits each member of the root, which is an object.
  void ForEachMember(FunctionRef<void(std::string_view, Value)> visit) const;

 private:
  std::string name_;
  simdjson::dom::parser parser_;
  Value root_;
};

bool Has(Value object, std::string_view key);
Value Member(Value object, std::string_view key);
simdjson::dom::array ArrayOf(Value value);
simdjson::dom::object ObjectOf(Value value);
double NumberOf(Value value);
// Of a member that may be absent.
double NumberOr(Value object, std::string_view key, double otherwise);
// A string, or a number or truth value as text.
std::string TextOf(Value value);
// Its name may point into `scratch`. 7 and "7" are the same.
table::Id IdOf(Value value, std::string& scratch);

// A feature's value, kept until the next call.
class FeatureParser {
 public:
  FeatureValue Parse(FeatureSpec::Kind kind, Value value);

 private:
  std::vector<table::Key> ids_;
  std::vector<float> values_;
  std::string text_;
};

}  // namespace rowmill::graph::json
