// A file that is read from start to end, as those of graphs and vectors are: text, or columnar.

#pragma once

#include <memory>
#include <optional>
#include <string>
#include <string_view>

#include "data/columnar/columnar_reader.h"
#include "data/text/text_reader.h"

namespace rowmill::data {

class SourceFile {
 public:
  SourceFile(const InputFile& input, const std::string& encoding)
      : input_(input), name_(input.name()), table_(ColumnarTable::Open(input, {})) {
    constexpr size_t kHeadLines = 1100;
    if (table_ != nullptr) return;
    start_ = text_.emplace(input, encoding).Head(kHeadLines);
    RequireTextFile(start_);
  }

  const InputFile& input() const { return input_; }
  const std::string& name() const { return name_; }
  // Null for text.
  const std::shared_ptr<const ColumnarTable>& table() const { return table_; }

  // The first thousand lines or so, until the reader is started. Empty for a columnar file.
  const FileStart& start() const { return start_; }
  std::string_view head() const { return start_.text; }

  // Throws an InputError for a columnar file.
  TextReader& text() {
    if (!text_) throw InputError("{}: this must be a text file", name_);
    return *text_;
  }

 private:
  InputFile input_;
  std::string name_;
  std::shared_ptr<const ColumnarTable> table_;
  std::optional<TextReader> text_;
  FileStart start_;
};

}  // namespace rowmill::data
