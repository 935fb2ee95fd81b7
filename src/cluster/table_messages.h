#pragma once

#include <cstdint>
#include <span>

#include "cluster/message.h"
#include "kernels/matrix.h"
#include "table/id_list.h"
#include "table/optimizer.h"

// The pieces of what RemoteTableStore and TableService say to each other.
namespace rowmill {

// One for each of TableStore's methods.
enum class TableOp : uint8_t { kOpen, kDrop, kDescribe, kPull, kPush, kWrite, kRead, kSave, kLoad };

// The writers take the entries at `positions`. The readers throw a BadMessage.
void PutIds(const KeyList& list, std::span<const uint32_t> positions, bool with_names, Writer& out);
void PutRows(ConstMatrix rows, std::span<const uint32_t> positions, Writer& out);
// Appends to `ids`.
void GetIds(Reader& in, IdList& ids);
MatrixBuffer GetRows(Reader& in);
Optimizer GetOptimizer(Reader& in);

}  // namespace rowmill
