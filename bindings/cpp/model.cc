#include <rowmill/rowmill.h>
#include <nlohmann/json.hpp>

#include <stdexcept>

#include "api/train.h"
#include "base/log.h"
#include "base/os/machine.h"
#include "base/text.h"
#include "cli/command_line.h"
#include "data/formats/format.h"
#include "serve/api.h"
#include "train/run_plan.h"

namespace rowmill {
namespace {

// Our own exception types are not part of the interface.
template <class Call>
auto Translated(const Call& call) {
  try {
    return call();
  } catch (const InputError& error) {
    throw std::invalid_argument(error.what());
  } catch (const cli::CommandLine::Exit&) {
    throw std::invalid_argument("--help trains no model");
  }
}

}  // namespace

struct Model::Loaded {
  std::optional<serve::ServedModel> model;
};

Model::Model(const std::string& folder) {
  const auto loaded = std::make_shared<Loaded>();
  const checkpoint::ModelDirectory directory(io::SystemFiles(), folder);
  Translated([&] {
    directory.ReadManifest(checkpoint::ModelKind::kClick);
    directory.Open([&](const checkpoint::Manifest& manifest) {
      loaded->model.emplace(directory, manifest, UsableCores());
    });
  });
  loaded_ = loaded;
}

std::string Model::Train(const std::vector<std::string>& flags) {
  return Translated([&] {
    api::TrainRequest request;
    OptionList list = request.training.List();
    Append(list, "", request.job.MachineList());
    log::SetLevel(log::Level::kInfo);  // An earlier call may have been quiet.
    cli::CommandLine({.command = "train"}, "", flags).Parse(list);
    if (!request.job.machine.isa.empty())
      throw InputError("--isa would change every model in the process, so only the command has it");
    return Dump(api::TrainHere(request).json);
  });
}

std::vector<float> Model::Predict(const std::vector<Row>& rows) const {
  if (data::IsSparseText(loaded_->model->manifest().schema.format))
    throw std::invalid_argument("the model was trained on sparse text, so call PredictLines");
  std::vector<std::string> lines;
  lines.reserve(rows.size());
  for (const Row& row : rows) lines.push_back(Dump(row));
  return PredictLines(lines);
}

std::vector<float> Model::PredictLines(const std::vector<std::string>& lines) const {
  data::TextArena arena;
  std::vector<std::string_view> padded;
  padded.reserve(lines.size());
  for (const std::string& line : lines) padded.push_back(arena.Copy(Trim(line)));
  return Translated([&] { return serve::PredictRows(*loaded_->model, padded); });
}

std::vector<std::string> Model::Classes() const {
  return loaded_->model->manifest().schema.target().classes;
}

std::optional<std::vector<float>> Model::Embedding(const std::string& column,
                                                   const std::string& value) const {
  data::TextArena arena;
  const std::string_view padded = arena.Copy(Trim(value));
  const auto found = Translated([&] { return loaded_->model->Embed(column, {&padded, 1}); });
  if (!found.found[0]) return std::nullopt;
  const float* row = found.rows.view()[0];
  return std::vector(row, row + found.width);
}

}  // namespace rowmill
