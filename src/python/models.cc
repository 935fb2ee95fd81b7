// The command, and the built-in models through its options.

#include <nanobind/stl/function.h>
#include <nlohmann/json.hpp>

#include <mutex>
#include <tuple>

#include <nanobind/stl/string_view.h>
#include <nanobind/stl/unique_ptr.h>
#include "cli/job.h"
#include "cli/program.h"
#include "cli/results.h"
#include "cluster/own_program.h"
#include "data/columnar/frame.h"
#include "python/bindings.h"
#include "python/options.h"
#include "train/packed_step.h"
#include "train/report.h"
#include "train/run_plan.h"
#include "train/scorer.h"
#include "store/worker.h"

namespace rowmill::python {
namespace {

ArrowArrayStream& StreamIn(nb::handle capsule) {
  void* stream = PyCapsule_GetPointer(capsule.ptr(), "arrow_array_stream");
  if (stream == nullptr) throw nb::python_error();
  return *static_cast<ArrowArrayStream*>(stream);
}

class Training {
 public:
  explicit Training(Arguments arguments) : line_("train", "", std::move(arguments)) {}

  OptionList List() {
    OptionList flags = options_.List();
    Append(flags, "Machine", device_.List());
    Append(flags, "", job_.List());
    return flags;
  }

  // Returns the result as JSON, or nothing in a task that is not a worker.
  std::optional<std::string> Run() {
    Parse(line_, List());
    std::optional<std::string> json;
    job_.Run(options_.out, {options_.data, options_.valid, options_.test}, options_.Shared(),
             [&](Worker& worker, ThreadPool& pool, uint64_t id) {
               options_.job = id;
               const TrainResult result = Train(options_, worker, SystemFiles(), pool, device_);
               if (worker.is_chief()) WarnOfSkipped(result.state.skipped);
               json = Dump(ToJson(result));
             });
    return json;
  }

 private:
  CommandLine line_;
  TrainOptions options_;
  DeviceOptions device_;
  Job job_{line_, Job::kTraining};
};

struct ScoringOptions {
  Arguments data;
  std::string group;
  ReadOptions reading;
  std::optional<int64_t> threads;

  OptionList List() {
    OptionList flags = {{"data", &data, "FILES"},
                        {"group", &group, "COL"},
                        {"threads", &threads, "N", "", 1, 1024}};
    Append(flags, "Files", reading.List());
    return flags;
  }
};

Manifest OpenClickModel(const ModelDirectory& directory, Worker& worker) {
  ReadManifestOfKind(directory, false);
  return OpenForScoring(directory, worker);
}

// A model's weights in memory.
class Predictor {
 public:
  explicit Predictor(const std::string& folder)
      : manifest_(OpenClickModel({SystemFiles(), folder}, worker_)) {}

  const Manifest& manifest() const { return manifest_; }

  Array<float> Predict(Arguments arguments) {
    std::vector<float> values;
    Score(std::move(arguments), [&](Scorer& scorer, const std::vector<InputFile>& files) {
      scorer.Predict(files, {}, [&](const Prediction& prediction) {
        values.insert(values.end(), prediction.values.begin(), prediction.values.end());
      });
    });
    const size_t outputs = manifest_.schema.target.outputs();
    float* data = values.data();
    const size_t rows = values.size() / outputs;
    return ToArray(data, {rows, outputs}, std::move(values));
  }

  std::string Evaluate(Arguments arguments) {
    Json json;
    Score(std::move(arguments), [&](Scorer& scorer, const std::vector<InputFile>& files) {
      const Evaluation evaluation = scorer.Evaluate(files);
      json = ToJson(evaluation.metrics);
      json["skipped_lines"] = evaluation.skipped;
    });
    return Dump(json);
  }

  void LookUp(Arguments arguments, const std::function<void(const PackedStep*)>& visit) {
    Score(std::move(arguments), [&](Scorer& scorer, const std::vector<InputFile>& files) {
      scorer.LookUp(files, [&](const PackedStep& step) { visit(&step); });
    });
  }

 private:
  void Score(Arguments arguments, FunctionRef<void(Scorer&, const std::vector<InputFile>&)> use) {
    RunInterruptibly([&] {
      ScoringOptions options;
      CommandLine line("predict", "", std::move(arguments));
      Parse(line, options.List());
      const std::lock_guard turn(mutex_);
      // Threads last only for the call, so a forked process can make one too.
      ThreadPool pool(MachineOptions{options.threads}.ThreadCount());
      Scorer scorer(manifest_, options.reading, worker_, pool);
      if (!options.group.empty()) scorer.GroupBy(options.group);
      use(scorer, FindInputFiles(options.data));
    });
  }

  std::mutex mutex_;
  ThreadPool alone_{1};
  LocalWorker worker_{SystemFiles(), alone_, ProcessMemory()};
  Manifest manifest_;
};

// The model's digest, its manifest's text, and the paths of its other files.
std::tuple<std::string, nb::bytes, Arguments> DescribeModel(const std::string& path) {
  const ModelDirectory directory(SystemFiles(), path);
  const Manifest manifest = directory.ReadManifest();
  Arguments paths;
  for (const ShardInfo& shard : manifest.Shards())
    paths.push_back(JoinPath(directory.path(), shard.file));
  if (!directory.is_kept_checkpoint()) paths.push_back(ReportPath(directory));
  return {manifest.snapshot.Digest(), ToBytes(manifest.Serialise()), paths};
}

std::shared_ptr<Frame> PublishFrame(nb::handle capsule, bool keeps) {
  ArrowArrayStream& stream = StreamIn(capsule);
  std::shared_ptr<Frame> frame;
  RunInterruptibly([&] { frame = Frame::Publish(stream, keeps); });
  return frame;
}

// A stream's producer may have threads that need the GIL in order to end.
struct PublishedFrame {
  ~PublishedFrame() {
    const nb::gil_scoped_release released;
    frame.reset();
  }

  std::shared_ptr<Frame> frame;
};

}  // namespace

void BindModels(nb::module_& module) {
  module.def("set_own_program", SetOwnProgram);
  module.def("run_program", RunProgram, WithoutGil());

  nb::class_<PublishedFrame>(module, "Frame")
      .def("__init__", [](PublishedFrame* self, nb::handle capsule,
                          bool keeps) { new (self) PublishedFrame{PublishFrame(capsule, keeps)}; })
      .def_prop_ro("name", [](const PublishedFrame& self) { return self.frame->name(); });

  module.def("training_flags", [] { return Describe(Training({}).List()); });
  module.def("scoring_flags", [] { return Describe(ScoringOptions().List()); });
  module.def("train", [](Arguments arguments) {
    std::optional<std::string> json;
    RunInterruptibly([&] { json = Training(std::move(arguments)).Run(); });
    return json;
  });

  module.def("describe_model", DescribeModel);
  module.def("is_url", IsUrl);
  module.def(
      "open_file", [](const std::string& path) { return SystemFiles().Open(path); }, WithoutGil(),
      nb::sig("def open_file(path: str, /) -> ReadableFile | None"));
  nb::class_<ReadableFile>(module, "ReadableFile")
      .def_prop_ro("size", &ReadableFile::size)
      .def("read", [](const ReadableFile& file, uint64_t offset, size_t count) {
        std::string bytes(count, '\0');
        RunInterruptibly([&] { file.Read(offset, count, bytes.data()); });
        return ToBytes(bytes);
      });
  nb::class_<Predictor>(module, "Predictor")
      .def(nb::init<const std::string&>(), WithoutGil())
      .def_prop_ro("classes", [](const Predictor& p) { return p.manifest().schema.target.classes; })
      .def_prop_ro("architecture",
                   [](const Predictor& p) { return Dump(p.manifest().architecture.ToJson()); })
      .def_prop_ro("label_scale",
                   [](const Predictor& p) {
                     const Target& target = p.manifest().schema.target;
                     return std::tuple(target.center, target.spread);
                   })
      .def("look_up", &Predictor::LookUp)
      .def("predict", &Predictor::Predict)
      .def("evaluate", &Predictor::Evaluate);
}

}  // namespace rowmill::python
