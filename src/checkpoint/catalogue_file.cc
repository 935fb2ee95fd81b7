#include "checkpoint/catalogue_file.h"

#include <type_traits>

#include "checkpoint/shard_writer.h"
#include "checkpoint/snapshot_reader.h"

namespace rowmill::checkpoint {
namespace {

constexpr const char* kCataloguePrefix = "catalogue/";

template <class T>
std::string TypeOfArray(const std::vector<T>& /*array*/) {
  return fmt::format("{}{}", std::is_floating_point_v<T> ? 'F' : 'U', 8 * sizeof(T));
}

}  // namespace

Snapshot SaveCatalogue(const data::Catalogue& catalogue, const SaveFolder& folder) {
  std::vector<std::pair<std::string, Tensor>> tensors;
  std::vector<std::string_view> pieces;
  data::Catalogue::ForEachArray(catalogue, [&](const std::string& name, const auto& array) {
    tensors.emplace_back(kCataloguePrefix + name,
                         Tensor{.dtype = TypeOfArray(array), .shape = {array.size()}});
    pieces.emplace_back(reinterpret_cast<const char*>(array.data()), std::span(array).size_bytes());
  });
  const std::string header = SafetensorsHeader(tensors);
  pieces.insert(pieces.begin(), header);
  return {.shards = {WriteShard(folder, ShardFileName(folder.NewGeneration(), 0), pieces)}};
}

data::Catalogue LoadCatalogue(const Snapshot& saved, const SaveFolder& folder) {
  const SnapshotReader reader(folder.files(), {.folder = folder.path(), .snapshot = saved});
  data::Catalogue catalogue;
  data::Catalogue::ForEachArray(catalogue, [&](const std::string& name, auto& array) {
    reader.ReadTensor(kCataloguePrefix + name, TypeOfArray(array), [&](uint64_t bytes) -> void* {
      array.resize(bytes / sizeof(array[0]));
      return array.data();
    });
  });
  if (!catalogue.IsValid())
    throw InputError("{}: the model is damaged: its catalogue is not valid", folder.path());
  return catalogue;
}

}  // namespace rowmill::checkpoint
