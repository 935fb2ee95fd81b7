#include "jobs/spec/yaml_writer.h"

#include <yaml.h>
#include <nlohmann/json.hpp>

#include <algorithm>
#include <array>
#include <cctype>

#include "base/error.h"
#include "base/text.h"

namespace rowmill::jobs {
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

class Emitter {
 public:
  Emitter() {
    if (yaml_emitter_initialize(&emitter_) == 0) throw std::bad_alloc();
    yaml_emitter_set_width(&emitter_, -1);
    const auto append = [](void* text, unsigned char* bytes, size_t size) {
      static_cast<std::string*>(text)->append(bytes, bytes + size);
      return 1;
    };
    yaml_emitter_set_output(&emitter_, append, &text_);
  }
  Emitter(const Emitter&) = delete;
  Emitter& operator=(const Emitter&) = delete;
  ~Emitter() { yaml_emitter_delete(&emitter_); }

  std::string Document(const Json& json) {
    Emit(yaml_stream_start_event_initialize, YAML_UTF8_ENCODING);
    Emit(yaml_document_start_event_initialize, nullptr, nullptr, nullptr, 1);
    Value(json);
    Emit(yaml_document_end_event_initialize, 1);
    Emit(yaml_stream_end_event_initialize);
    return text_;
  }

 private:
  void Emit(auto initialize, auto... arguments) {
    yaml_event_t event;
    if (initialize(&event, arguments...) == 0) throw InputError("the job's text must be UTF-8");
    ROWMILL_CHECK(yaml_emitter_emit(&emitter_, &event) != 0);
  }

  // The emitter falls back on quotes for text that the style cannot hold.
  void Scalar(const std::string& text, yaml_scalar_style_t style) {
    Emit(yaml_scalar_event_initialize, nullptr, nullptr,
         reinterpret_cast<const yaml_char_t*>(text.data()), static_cast<int>(text.size()), 1, 1,
         style);
  }

  void Text(const std::string& text) {
    Scalar(text, CanBeBare(text)                        ? YAML_PLAIN_SCALAR_STYLE
                 : text.find('\n') != std::string::npos ? YAML_LITERAL_SCALAR_STYLE
                                                        : YAML_SINGLE_QUOTED_SCALAR_STYLE);
  }

  void Value(const Json& json) {
    if (json.is_object()) {
      Emit(yaml_mapping_start_event_initialize, nullptr, nullptr, 1, YAML_BLOCK_MAPPING_STYLE);
      for (const auto& [key, value] : json.items()) {
        Text(key);
        Value(value);
      }
      Emit(yaml_mapping_end_event_initialize);
    } else if (json.is_array()) {
      Emit(yaml_sequence_start_event_initialize, nullptr, nullptr, 1, YAML_BLOCK_SEQUENCE_STYLE);
      for (const Json& item : json) Value(item);
      Emit(yaml_sequence_end_event_initialize);
    } else if (json.is_string()) {
      Text(json.get<std::string>());
    } else {
      Scalar(Dump(json), YAML_PLAIN_SCALAR_STYLE);
    }
  }

  yaml_emitter_t emitter_;
  std::string text_;
};

}  // namespace

std::string ToYaml(const Json& json) { return Emitter().Document(json); }

}  // namespace rowmill::jobs
