// Model directories, and the requests that `serve` answers from them.

#include <nlohmann/json.hpp>

#include <deque>
#include <filesystem>

#include "../unit/sim/sim_disk.h"
#include "base/hash.h"
#include "base/text.h"
#include "data/formats/format.h"
#include "export/export.h"
#include "serve/api.h"
#include "store/local_table_store.h"
#include "targets.h"
#include "train/train_state.h"

namespace rowmill::fuzz {
namespace {

constexpr const char* kRow =
    R"({"rows": [{"user": "u1", "item": 3, "price": 2.5, "tags": ["a", "b"]}, {"user": null}]})";

std::vector<std::string> ModelSeeds() {
  std::vector<std::string> seeds;
  io::FileSystem& disk = io::SystemFiles();
  for (const auto& entry : std::filesystem::directory_iterator(StoredModels())) {
    if (!exists(entry.path() / "manifest.json")) continue;
    Files files;
    for (const std::string& name : disk.List(entry.path()))
      files[name] = io::ReadAll(*disk.Open(entry.path() / name));
    files["manifest.json"] = Dump(ParseShallow(files["manifest.json"]));
    seeds.push_back(Bundle(files));
  }
  return seeds;
}

// Checksums stop accidents, and would stop the fuzzer too. Whoever forges a model can mend them.
void MendChecksums(Files& files) try {
  Json manifest = ParseShallow(files["manifest.json"]);
  for (const char* snapshot : {"snapshot", "best", "embeddings"}) {
    if (!manifest.contains(snapshot)) continue;
    for (Json& shard : manifest[snapshot]["shards"]) {
      const std::string& bytes = files.at(shard["file"]);
      shard["bytes"] = bytes.size();
      shard["checksum"] = ToHex(HashText(bytes));
    }
  }
  manifest.erase("checksum");
  manifest["checksum"] = ToHex(HashText(Dump(manifest)));
  files["manifest.json"] = Dump(manifest);
} catch (const std::exception&) {
  // Then it is opened as it is.
}

void OpenModel(std::string_view input) {
  Files files = Unbundle(input);
  MendChecksums(files);
  SimDisk disk;
  SimFiles memory(disk);
  for (const auto& [name, contents] : files) memory.Create("model/" + name)->Append(contents);
  const checkpoint::ModelDirectory directory(memory, "model");
  const checkpoint::Manifest manifest = directory.ReadManifest();
  if (!manifest.is_for_serving) {
    train::TrainState::FromJson(manifest.training);
    ThreadPool pool(1);
    store::LocalTableStore(memory, pool).Reset(manifest.tables, directory.Tables(manifest));
  }
  if (!manifest.graph) {
    const serve::ServedModel model(directory, manifest, 1);
    serve::AnswerPredict(
        model, data::IsSparseText(manifest.schema.format) ? R"({"rows": ["1 3:1"]})" : kRow);
  }
  if (!manifest.graph || manifest.training.value("finished", false))
    exports::Export(directory, {.to = "tsv", .out = WriteOut({}) + "/rows.tsv"});
}

// The first byte chooses the model and the route.
std::vector<std::string> RequestSeeds() {
  const std::string lookup = R"({"column": "user", "ids": ["u1", 7, -0.5, true, null, "\u00e9"]})";
  return {std::string("0") + kRow, "1" + lookup, std::string("2") + kRow,
          R"(3{"column": "price", "ids": [1e3, "2.5"]})", R"(4{"rows": ["1 3:0.5 7:1", "2:1"]})"};
}

void Answer(std::string_view input) {
  static const std::deque<serve::ServedModel> models = [] {
    std::deque<serve::ServedModel> all;
    for (const char* name : {"deepfm", "multiclass", "libsvm"}) {
      const checkpoint::ModelDirectory directory(io::SystemFiles(),
                                                 io::JoinPath(StoredModels(), name));
      all.emplace_back(directory, directory.ReadManifest(), 1);
    }
    return all;
  }();
  if (input.empty()) return;
  const size_t choice = static_cast<uint8_t>(input[0]) % (2 * models.size());
  const serve::ServedModel& model = models[choice / 2];
  const std::string body(input.substr(1));
  serve::PredictionStats stats;
  ROWMILL_CHECK(Json::accept(choice % 2 == 0 ? serve::AnswerPredict(model, body, &stats)
                                             : serve::AnswerEmbeddings(model, body)));
}

}  // namespace

const Target kModel{"model", ModelSeeds, OpenModel};
const Target kHttp{"http", RequestSeeds, Answer};

}  // namespace rowmill::fuzz
