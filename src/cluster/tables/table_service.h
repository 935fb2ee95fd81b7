// A server's side of RemoteTableStore: all but the exchanges, which StepService has.

#pragma once

#include <cstdint>

#include "base/wire/message.h"
#include "cluster/tables/step_service.h"
#include "store/local_table_store.h"

namespace rowmill::cluster {

// Carries out a TableOp of job number `job`, whose exchanges `steps` serves, and returns the reply.
Message ExecuteTableOp(Reader& request, uint64_t job, store::LocalTableStore& store,
                       StepService& steps);

}  // namespace rowmill::cluster
