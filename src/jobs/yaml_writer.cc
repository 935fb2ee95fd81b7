#include "jobs/yaml_writer.h"

#include <yaml-cpp/emitter.h>
#include <nlohmann/json.hpp>

#include <algorithm>
#include <array>
#include <cctype>

#include "base/error.h"
#include "base/text.h"

namespace rowmill {
namespace {

// The emitter would leave 123 and yes bare, and they would come back as other types.
bool CanBeBare(const std::string& text) {
  constexpr std::array kKeywords = {"y", "n", "yes", "no", "on", "off", "true", "false", "null"};
  const auto is_simple = [](unsigned char c) {
    return std::isalnum(c) != 0 || c == '_' || c == '.' || c == '/' || c == '-';
  };
  return !text.empty() &&
         (std::isalpha(static_cast<unsigned char>(text[0])) != 0 || text[0] == '/') &&
         std::ranges::all_of(text, is_simple) && std::ranges::count(kKeywords, Lower(text)) == 0;
}

bool CanBeBlock(const std::string& text) {
  return text.ends_with('\n') && !text.ends_with("\n\n") && text[0] > ' ' &&
         std::ranges::all_of(text, [](char c) { return c == '\n' || (c >= ' ' && c <= '~'); });
}

void EmitText(YAML::Emitter& out, const std::string& text) {
  if (!CanBeBare(text)) out << (CanBeBlock(text) ? YAML::Literal : YAML::DoubleQuoted);
  out << text;
}

void Emit(YAML::Emitter& out, const Json& json) {
  if (json.is_object()) {
    out << YAML::BeginMap;
    for (const auto& [key, value] : json.items()) {
      EmitText(out, key);
      Emit(out, value);
    }
    out << YAML::EndMap;
  } else if (json.is_array()) {
    out << YAML::BeginSeq;
    for (const Json& item : json) Emit(out, item);
    out << YAML::EndSeq;
  } else if (json.is_string()) {
    EmitText(out, json.get<std::string>());
  } else if (json.is_boolean()) {
    out << json.get<bool>();
  } else {
    out << json.get<int64_t>();
  }
}

}  // namespace

std::string ToYaml(const Json& json) {
  YAML::Emitter out;
  out.SetOutputCharset(YAML::EscapeNonAscii);
  Emit(out, json);
  ROWMILL_CHECK(out.good());
  std::string text = out.c_str();
  if (!text.ends_with('\n')) text += '\n';
  return text;
}

}  // namespace rowmill
