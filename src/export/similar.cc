#include "export/similar.h"

#include <algorithm>
#include <cmath>
#include <map>
#include <tuple>

#include "base/log.h"
#include "base/os/interrupt.h"
#include "base/text.h"
#include "data/cells/values.h"
#include "data/text/header.h"
#include "data/text/text_reader.h"
#include "eval/retrieval/stored_recommender.h"
#include "kernels/elementwise.h"
#include "kernels/unit_vectors.h"
#include "nn/dense_math.h"

namespace rowmill::exports {
namespace {

constexpr size_t kQueryBlock = 96;

// The rows to search, and how their ids are written.
struct Rows {
  std::optional<checkpoint::SnapshotReader> reader;
  std::optional<eval::StoredRecommender> recommender;  // In place of that.
  data::Side side = data::Side::kItems;
  size_t table = 0;
  size_t width = 0;
  std::vector<std::string> types;  // If ids are TYPE:ID.
  std::string prefix;              // That a match must have.

  void Open(const checkpoint::ModelDirectory& directory, const checkpoint::Manifest& manifest,
            const std::string& type) {
    if (manifest.recommender) {
      if (!type.empty() && type != "user" && type != "item")
        throw InputError("for a recommender, --node-type is item (default) or user");
      side = type == "user" ? data::Side::kUsers : data::Side::kItems;
      width = manifest.recommender->dim();
      recommender.emplace(directory, manifest, ThreadPool::InPlace());
      return;
    }
    const checkpoint::SavedTables saved =
        manifest.graph ? directory.NodeVectors(manifest) : directory.Tables(manifest);
    if (manifest.graph) {
      const graph::GraphSchema& schema = manifest.graph->schema;
      if (!type.empty()) prefix = schema.node_types[schema.NodeTypeNamed(type)] + ':';
      if (!type.empty() && !schema.typed_ids)
        throw InputError(
            "--node-type needs a model whose ids are TYPE:ID, as --source COL:TYPE makes them");
      if (schema.typed_ids) types = schema.node_types;
      width = saved.specs[0].width;
    } else {
      if (type.empty() && manifest.schema.TableColumns().size() > 1)
        throw InputError("this is a click model, so name a column in --node-type");
      table = type.empty() ? 0 : manifest.schema.TableNamed(type, "node-type");
      width = manifest.architecture.table_dims[table];
      if (width == 0) throw InputError("{}: an lr model has no vectors", directory.path());
    }
    reader.emplace(directory.files(), saved);
  }

  void Read(table::RowVisitor visit) const {
    recommender ? recommender->ReadVectors(side, visit) : reader.value().Read(table, false, visit);
  }
};

bool IsHeadingOfIds(std::string_view text) {
  return std::ranges::count(std::array{"id", "user", "userid", "item", "itemid"},
                            data::Squeezed(text)) != 0;
}

struct Query {
  table::Key key = 0;
  size_t result = 0;
};

// A bare id in a typed model is of the type that is asked for, or else of the one type that has it.
std::vector<Query> FindQueries(const Rows& rows, std::vector<Similar>& results,
                               MatrixBuffer& vectors) {
  std::map<table::Key, std::vector<float>> found;
  const auto spellings = [&](const std::string& id) {
    std::vector<std::string> texts = {id};
    for (const std::string& type : rows.types)
      texts.push_back(type + ':' + table::TextOf(table::IdOf(id)));
    return texts;
  };
  for (const Similar& result : results) {
    for (const std::string& text : spellings(result.id)) found[table::IdOf(text).key];
  }
  rows.Read([&](const table::RowPiece& piece) {
    for (size_t i = 0; i < piece.weights.rows; ++i) {
      if (const auto entry = found.find(piece.list.keys[i]); entry != found.end())
        entry->second.assign(piece.weights[i], piece.weights[i] + rows.width);
    }
  });
  std::vector<Query> queries;
  vectors.Resize(results.size(), rows.width);
  for (size_t i = 0; i < results.size(); ++i) {
    std::vector<std::string> texts = spellings(results[i].id);
    std::erase_if(texts,
                  [&](const std::string& text) { return found[table::IdOf(text).key].empty(); });
    if (texts.size() > 1 && !rows.prefix.empty())
      std::erase_if(texts, [&](const std::string& text) { return !text.starts_with(rows.prefix); });
    if (texts.size() > 1)
      throw InputError("the id '{}' could be {}. Write it with its type", Printable(results[i].id),
                       Printable(Join(texts, " or ")));
    if (texts.empty()) continue;
    std::ranges::copy(found[table::IdOf(texts[0]).key], vectors.view()[queries.size()]);
    queries.push_back({table::IdOf(texts[0]).key, i});
  }
  vectors.KeepRows(queries.size());
  kernels::Normalise(vectors.view());
  return queries;
}

struct Candidate {
  float cosine = 0;
  table::Key key = 0;
  std::string name;

  // The better one comes first, so that a heap has the worst on top.
  bool operator<(const Candidate& other) const {
    return std::tuple(-cosine, key) < std::tuple(-other.cosine, other.key);
  }
};

}  // namespace

OptionList SimilarOptions::List() {
  return {{"ids", &ids, "FILE", "An id on each line, or - for standard input"},
          {"top", &top, "K", "How many neighbours each gets. Default: 10", 1, 1e6},
          {"node-type", &node_type, "TYPE",
           "List only nodes of this type. For a click model: the column. For a recommender: item "
           "or user"},
          {"encoding", &encoding, "NAME", "Of --ids, as iconv names it. Default: UTF-8"}};
}

std::vector<std::string> ReadIds(const std::string& path, const std::string& encoding) {
  std::vector<std::string> ids;
  for (const data::InputFile& file : data::FindInputFiles({path})) {
    bool first = true;
    data::TextReader(file, encoding)
        .ForEachLine(data::Dialect::kPlainLines, [&](const data::Record& line) {
          std::string_view id = Trim(line.text.substr(0, line.text.find('\t')));
          if (id.size() > 2 && id.starts_with('"') && id.find('"', 1) == id.size() - 1)
            id = id.substr(1, id.size() - 2);
          if (!std::exchange(first, false) || !IsHeadingOfIds(id))
            ids.push_back(data::UnescapeTsv(id));
          return true;
        });
  }
  return ids;
}

std::vector<Similar> FindSimilar(const checkpoint::ModelDirectory& directory,
                                 const SimilarOptions& options) {
  if (options.ids.empty()) throw InputError("--ids is required: a file with an id on each line");
  Rows rows;
  directory.Open([&](const checkpoint::Manifest& manifest) {
    rows.Open(directory, manifest, options.node_type);
  });
  std::vector<Similar> results;
  for (std::string& id : ReadIds(options.ids, options.encoding)) results.push_back({std::move(id)});
  MatrixBuffer vectors;
  const std::vector<Query> queries = FindQueries(rows, results, vectors);
  if (queries.empty()) throw InputError("{}: the model has none of these ids", options.ids);
  if (queries.size() < results.size())
    log::Warning("the model lacks {} of the {} ids", FormatCount(results.size() - queries.size()),
                 FormatCount(results.size()));

  const auto top = static_cast<size_t>(options.top.value_or(10));
  std::vector<std::vector<Candidate>> heaps(queries.size());
  MatrixBuffer unit_buffer;
  MatrixBuffer cosine_buffer;
  kernels::PackedMatrix packed;
  rows.Read([&](const table::RowPiece& piece) {
    ThrowIfInterrupted();
    const Matrix units = nn::Sized(unit_buffer, piece.weights.rows, rows.width);
    kernels::Copy(piece.weights.Cols(0, rows.width), units);
    kernels::Normalise(units);
    packed.Resize(units.cols, units.rows);
    packed.PackTransposed(units);
    for (size_t first = 0; first < queries.size(); first += kQueryBlock) {
      const Matrix cosines =
          nn::Zeroed(cosine_buffer, std::min(kQueryBlock, queries.size() - first), units.rows);
      kernels::AddProduct(vectors.view().Rows(first, cosines.rows), packed, cosines);
      for (size_t q = 0; q < cosines.rows; ++q) {
        std::vector<Candidate>& heap = heaps[first + q];
        for (size_t i = 0; i < cosines.cols; ++i) {
          if (heap.size() == top && cosines[q][i] < heap.front().cosine) continue;
          if (piece.list.keys[i] == queries[first + q].key ||
              !piece.list.names[i].starts_with(rows.prefix))
            continue;
          heap.push_back({.cosine = cosines[q][i],
                          .key = piece.list.keys[i],
                          .name = std::string(piece.list.names[i])});
          std::push_heap(heap.begin(), heap.end());
          if (heap.size() <= top) continue;
          std::pop_heap(heap.begin(), heap.end());
          heap.pop_back();
        }
      }
    }
  });
  for (size_t q = 0; q < queries.size(); ++q) {
    std::sort_heap(heaps[q].begin(), heaps[q].end());
    for (const Candidate& match : heaps[q])
      results[queries[q].result].matches.push_back(
          {table::TextOf({match.key, match.name}), std::clamp(match.cosine, -1.0F, 1.0F)});
  }
  return results;
}

}  // namespace rowmill::exports
