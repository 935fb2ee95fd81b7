// The pieces of what RemoteTableStore says to a server: to its StepService, and to
// ExecuteTableOp.
//
// An exchange is:
//   whether it is recorded, so that the server remembers the keys of its pull for the next push
//   for CallOp::kStep: the step's number, its report, whether to forget counts, and the updates
//     an update: the table, whether it is dense, an optional optimizer, the ids, and the gradients.
//     Of the ids of a recorded pull it has only the names and counts of those that had no row.
//   the fetches: each the table, whether it is dense, whether absent keys read as zeros, the width,
//     and the keys
// Its reply is a TableStore::Reply, then all the fetches' weights and, if recorded, which keys had
// no row. A dense table's rows go in order, with no ids. In place of its keys, a fetch has their
// count.

#pragma once

#include <cstdint>
#include <optional>
#include <span>
#include <string>

#include "base/wire/message.h"
#include "kernels/matrix.h"
#include "store/table_store.h"

namespace rowmill::cluster {

// One for each of TableStore's methods but Exchange and Prefetch.
enum class TableOp : uint8_t {
  kOpen,
  kLoad,
  kReset,
  kDrop,
  kDescribe,
  kAges,
  kEvict,
  kWrite,
  kRead,
  kSave,
  kAwaitSave,
  kRewind,
};

// A server numbers its clients' jobs from 1. This job has a store to itself.
inline constexpr uint64_t kBuiltInTraining = 0;

// What the server calls the table or graph that its job number `job` calls `name`, and back. Only
// private names differ.
inline std::string ScopedName(uint64_t job, const std::string& name) {
  return store::IsPrivateName(name) ? fmt::format("#{}{}", job, name) : name;
}
inline std::string UnscopedName(const std::string& name) {
  return store::IsPrivateName(name) ? name.substr(name.find('#', 1)) : name;
}
inline bool IsPrivateTo(uint64_t job, const std::string& scoped_name) {
  return scoped_name.starts_with(ScopedName(job, "#"));
}

// The writers take the entries at `positions`. The readers throw a BadMessage.

// They are read as any array is.
void PutKeys(const table::KeyList& list, std::span<const uint32_t> positions, Writer& out);

// A list may have neither.
void PutNamesAndCounts(const table::KeyList& list, std::span<const uint32_t> positions,
                       Writer& out);
// Sets those of the keys at `positions`. The list's names then point into `text`.
void GetNamesAndCounts(Reader& in, std::span<const uint32_t> positions, table::KeyList& list,
                       std::string& text);
// The same for all of its keys.
void GetNamesAndCounts(Reader& in, table::KeyList& list, std::string& text);

void PutRows(ConstMatrix rows, std::span<const uint32_t> positions, Writer& out);
void GetRows(Reader& in, MatrixBuffer& rows);

std::optional<table::Optimizer> GetOptimizer(Reader& in);

}  // namespace rowmill::cluster
