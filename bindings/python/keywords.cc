#include "keywords.h"

#include <algorithm>
#include <array>

#include "base/log.h"
#include "base/text.h"
#include "cli/config_file.h"

namespace rowmill::python {
namespace {

std::string KeywordOf(const Option& option) {
  std::string name = option.name;
  std::ranges::replace(name, '-', '_');
  return name;
}

Option QuietOption(bool* quiet) { return {"quiet", quiet, "", "Print no progress"}; }

Option ConfigOption(std::string* path) {
  return {"config", path, "FILE", "Read any of these options from a TOML file"};
}

// A path is given as the bytes that name it, which need not be UTF-8.
std::string TextOf(nb::handle value) {
  const nb::object os = nb::module_::import_("os");
  const bool is_path = nb::isinstance<nb::bytes>(value) || nb::hasattr(value, "__fspath__");
  return std::string(
      View(nb::cast<nb::bytes>(os.attr("fsencode")(is_path ? nb::borrow(value) : nb::str(value)))));
}

void Set(const Option& option, nb::handle value) {
  if (option.is_switch()) {
    *std::get<bool*>(option.target) = static_cast<bool>(nb::bool_(value));
  } else if (nb::isinstance<nb::bool_>(value) && std::ranges::count(option.choices, "yes") != 0) {
    option.Assign(nb::cast<bool>(value) ? "yes" : "no");
  } else if (nb::isinstance<nb::list>(value)) {
    std::vector<std::string> texts;
    for (const nb::handle item : value) texts.push_back(TextOf(item));
    if (!option.is_list() && !texts.empty()) texts = {Join(texts, ",")};
    for (const std::string& text : texts) option.Assign(text);
  } else if (const std::string text = TextOf(value); !text.empty()) {
    option.Assign(text);
  }
}

}  // namespace

void SetFromKeywords(OptionList options, const KeywordArguments& keywords) {
  bool quiet = false;
  std::string config;
  options.insert(options.end(), {QuietOption(&quiet), ConfigOption(&config)});
  for (const Option& option : options) {
    const std::string name = KeywordOf(option);
    if (keywords.contains(name.c_str())) Set(option, keywords[name.c_str()]);
  }
  // A file that the command reads too may ask for JSON, which means nothing here.
  bool json = false;
  options.back() = {.name = "json", .target = &json};
  if (!config.empty()) cli::FillFromConfigFile(config, options);
  Validate(options);
  log::SetLevel(quiet ? log::Level::kWarning : log::Level::kInfo);
}

KeywordList KeywordsOf(const OptionList& options) {
  // In the order of Option::Target.
  constexpr std::array kTypes = {"bool",
                                 "int | None",
                                 "float | None",
                                 "str | None",
                                 "str | Sequence[str] | None",
                                 "str | Sequence[int] | None",
                                 "int | str | None"};
  static_assert(kTypes.size() == std::variant_size_v<Option::Target>);
  OptionList all = options;
  all.insert(all.end(), {QuietOption(nullptr), ConfigOption(nullptr)});
  KeywordList keywords;
  constexpr size_t kTexts = 4;
  for (const Option& option : all) {
    const size_t type = option.items == Option::kJoined ? kTexts : option.target.index();
    keywords.emplace_back(KeywordOf(option), kTypes[type], option.help);
  }
  return keywords;
}

}  // namespace rowmill::python
