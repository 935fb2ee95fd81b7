// The command, and the built-in models.

#include <nanobind/stl/function.h>
#include <nanobind/stl/map.h>
#include <nanobind/stl/string_view.h>
#include <nlohmann/json.hpp>

#include <tuple>

#include "api/predictor.h"
#include "api/train.h"
#include "bindings.h"
#include "checkpoint/output_guard.h"
#include "cli/program.h"
#include "data/columnar/frame.h"
#include "keywords.h"
#include "train/report/report.h"

namespace rowmill::python {
namespace {

int RunCommand(std::vector<std::string> arguments) {
  const api::FrontEnd front_end = PythonFrontEnd();
  const nb::gil_scoped_release released;
  return cli::RunProgram(std::move(arguments), front_end);
}

api::ScoringOptions ScoringOptionsFrom(const KeywordArguments& keywords) {
  api::ScoringOptions options;
  SetFromKeywords(options.List(), keywords);
  return options;
}

Array<float> Predict(api::Predictor& predictor, const KeywordArguments& keywords) {
  const api::ScoringOptions options = ScoringOptionsFrom(keywords);
  return TakeRows(Interruptibly([&] { return predictor.Predict(options); }),
                  predictor.manifest().schema.outputs());
}

std::string Evaluate(api::Predictor& predictor, const KeywordArguments& keywords) {
  const api::ScoringOptions options = ScoringOptionsFrom(keywords);
  return Interruptibly([&] { return Dump(api::ToJson(predictor.Evaluate(options))); });
}

std::string Explain(api::Predictor& predictor, const KeywordArguments& keywords) {
  const api::ScoringOptions options = ScoringOptionsFrom(keywords);
  return Interruptibly([&] { return Dump(api::ToJson(predictor.Explain(options))); });
}

// The columns' names, and a row for each example with the base and then their contributions.
std::tuple<std::vector<std::string>, Array<float>> ContributionsOf(
    api::Predictor& predictor, const KeywordArguments& keywords) {
  const api::ScoringOptions options = ScoringOptionsFrom(keywords);
  std::vector<float> values = Interruptibly([&] { return predictor.Contributions(options); });
  std::vector<std::string> names;
  for (eval::ExplainedColumn& column : eval::ExplainedColumns(predictor.manifest().schema))
    names.push_back(std::move(column.name));
  return {names, TakeRows(std::move(values), 1 + names.size())};
}

// `visit` gets each batch's inputs, and the dense tables one after another.
void LookUpInputs(
    api::Predictor& predictor, const KeywordArguments& keywords,
    const std::function<void(std::map<std::string, Array<float>>, Array<float>)>& visit) {
  const api::ScoringOptions options = ScoringOptionsFrom(keywords);
  const auto pass_on = [&](nn::PooledInputs&& inputs, std::span<const MatrixBuffer> dense) {
    const nb::gil_scoped_acquire gil;
    std::map<std::string, Array<float>> arrays;
    for (auto& [name, buffer] : inputs) arrays[name] = TakeRows(std::move(buffer));
    std::vector<float> weights;
    for (const MatrixBuffer& table : dense)
      weights.insert(weights.end(), table.view()[0], table.view()[table.view().rows]);
    visit(std::move(arrays), Take(weights));
  };
  RunInterruptibly([&] { predictor.LookUp(options, pass_on); });
}

// The model's digest, its manifest's text, and the paths of its other files.
std::tuple<std::string, nb::bytes, std::vector<std::string>> DescribeModel(
    const std::string& path) {
  const checkpoint::ModelDirectory directory(io::SystemFiles(), path);
  const checkpoint::Manifest manifest = directory.ReadManifest();
  std::vector<std::string> paths;
  for (const checkpoint::ShardInfo& shard : manifest.Shards())
    paths.push_back(io::JoinPath(directory.path(), shard.file));
  if (!directory.is_kept_checkpoint()) paths.push_back(train::ReportPath(directory));
  return {manifest.snapshot.Digest(), ToBytes(manifest.Serialise()), paths};
}

// A stream's producer may have threads that need the GIL in order to end.
struct PublishedFrame {
  PublishedFrame(nb::handle capsule, bool keeps) {
    void* stream = PyCapsule_GetPointer(capsule.ptr(), "arrow_array_stream");
    if (stream == nullptr) throw nb::python_error();
    RunInterruptibly(
        [&] { frame = data::Frame::Publish(*static_cast<ArrowArrayStream*>(stream), keeps); });
  }
  ~PublishedFrame() {
    const nb::gil_scoped_release released;
    frame.reset();
  }

  std::shared_ptr<data::Frame> frame;
};

}  // namespace

void BindModels(nb::module_& module) {
  module.def("run_program", RunCommand);

  nb::class_<PublishedFrame>(module, "Frame")
      .def(nb::init<nb::handle, bool>())
      .def_prop_ro("name", [](const PublishedFrame& self) { return self.frame->name(); });

  module.def("training_keywords", [] { return KeywordsOf(api::TrainRequest().List()); });
  module.def("scoring_keywords", [] { return KeywordsOf(api::ScoringOptions().List()); });
  module.def("train", [](const KeywordArguments& keywords) {
    return TrainWith(keywords, api::RunTraining);
  });

  module.def("describe_model", DescribeModel);
  module.def(
      "verify_model",
      [](const std::string& folder) {
        const checkpoint::ModelDirectory directory(io::SystemFiles(), folder);
        directory.Verify(directory.ReadManifest());
      },
      WithoutGil());
  module.def(
      "require_replaceable",
      [](const std::string& path, const std::vector<std::string>& inputs) {
        checkpoint::RequireReplaceable(path, data::FindInputFiles(inputs));
      },
      WithoutGil());
  module.def("is_url", io::IsUrl);
  module.def(
      "open_file", [](const std::string& path) { return io::SystemFiles().Open(path); },
      WithoutGil(), nb::sig("def open_file(path: str, /) -> ReadableFile | None"));
  nb::class_<io::ReadableFile>(module, "ReadableFile")
      .def_prop_ro("size", &io::ReadableFile::size)
      .def("read", [](const io::ReadableFile& file, uint64_t offset, size_t count) {
        std::string bytes(count, '\0');
        RunInterruptibly([&] { file.Read(offset, count, bytes.data()); });
        return ToBytes(bytes);
      });
  nb::class_<api::Predictor>(module, "Predictor")
      .def(
          "__init__",
          [](api::Predictor* self, const std::string& folder) {
            new (self) api::Predictor(folder, ProcessMemory());
          },
          WithoutGil())
      .def_prop_ro("classes",
                   [](const api::Predictor& p) { return p.manifest().schema.target().classes; })
      .def_prop_ro("labels",
                   [](const api::Predictor& p) {
                     const data::Schema& schema = p.manifest().schema;
                     std::vector<std::string> names;
                     names.reserve(schema.targets.size());
                     for (const data::Target& target : schema.targets)
                       names.push_back(schema.columns[target.column].name);
                     return names;
                   })
      .def_prop_ro("architecture",
                   [](const api::Predictor& p) {
                     return nn::DescribeForFrameworks(p.manifest().architecture);
                   })
      .def_prop_ro("label_scale",
                   [](const api::Predictor& p) {
                     const data::Target& target = p.manifest().schema.target();
                     return std::tuple(target.center, target.spread);
                   })
      .def("look_up", LookUpInputs)
      .def("predict", Predict)
      .def("evaluate", Evaluate)
      .def("explain", Explain)
      .def("contributions", ContributionsOf);
}

}  // namespace rowmill::python
