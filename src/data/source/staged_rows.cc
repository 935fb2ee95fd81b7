#include "data/source/staged_rows.h"

#include <algorithm>
#include <exception>
#include <utility>
#include <vector>

namespace rowmill::data {
namespace {

struct StagedChunk {
  void Parse(const TableReader& table) {
    stage->Clear();
    cut.arena.Clear();
    parsed.clear();
    bad_records = 0;
    CutRecords(chunk);
    for (const Record& record : chunk.records) {
      const auto parse = [&] { stage->Parse(table.Split(record, cut)); };
      try {
        if (table.Attempt(record, parse)) {
          parsed.push_back(&record);
        } else {
          ++bad_records;
        }
      } catch (const InputError&) {
        fault = std::current_exception();
        return;
      }
    }
  }

  void Use(const TableReader& table, FunctionRef<void()> skipped) const {
    for (size_t i = 0; i < bad_records; ++i) skipped();
    for (size_t row = stage->UseFirstRows(); row < parsed.size(); ++row) {
      if (!table.Attempt(*parsed[row], [&] { stage->Use(row); })) skipped();
    }
    if (fault) std::rethrow_exception(fault);
  }

  RecordChunk chunk;
  TableReader::CutRow cut;
  std::unique_ptr<RowStage> stage;
  // Of the records before the fault.
  std::vector<const Record*> parsed;
  size_t bad_records = 0;
  std::exception_ptr fault;
};

// Chunks that go through the stages together.
struct Wave {
  void Read(FileReader& reader) {
    count = 0;
    try {
      while (count < chunks.size() && reader.NextUncut(chunks[count].chunk)) ++count;
    } catch (const InputError&) {
      fault = std::current_exception();
    }
  }

  void Use(const TableReader& table, FunctionRef<void()> skipped) const {
    for (size_t i = 0; i < count; ++i) chunks[i].Use(table, skipped);
    if (fault) std::rethrow_exception(fault);
  }

  bool is_last() const { return count < chunks.size(); }

  std::vector<StagedChunk> chunks;
  size_t count = 0;
  std::exception_ptr fault;  // Of the file, after these chunks.
};

}  // namespace

void ForEachRowInStages(const TableReader& table, ThreadPool& pool,
                        FunctionRef<std::unique_ptr<RowStage>()> make_stage,
                        FunctionRef<void()> skipped) {
  // One thread cannot use rows as fast as so many parse them.
  constexpr int kMostChunks = 12;
  const std::unique_ptr<FileReader> reader = table.Open();
  if (reader == nullptr) return;
  Wave to_read;
  Wave to_parse;
  Wave to_use;
  for (Wave* wave : {&to_read, &to_parse, &to_use}) {
    wave->chunks.resize(static_cast<size_t>(std::min(pool.size(), kMostChunks)));
    for (StagedChunk& chunk : wave->chunks) chunk.stage = make_stage();
  }
  to_parse.Read(*reader);
  for (bool is_last = false; !is_last;) {
    is_last = to_parse.is_last();
    pool.ForEach("read rows", 2 + to_parse.count, [&](size_t task) {
      if (task == 0) to_use.Use(table, skipped);
      if (task == 1 && !is_last) to_read.Read(*reader);
      if (task >= 2) to_parse.chunks[task - 2].Parse(table);
    });
    std::swap(to_use, to_parse);
    std::swap(to_parse, to_read);
  }
  // In a loop as the others were, since one treats denormal floats in its own way.
  pool.ForEach("read rows", 1, [&](size_t /*task*/) { to_use.Use(table, skipped); });
}

}  // namespace rowmill::data
