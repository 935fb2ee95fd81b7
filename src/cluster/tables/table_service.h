// A server's side of RemoteTableStore, for one job: all but the exchanges, which StepService has.

#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "base/wire/message.h"
#include "cluster/tables/step_service.h"
#include "store/local_table_store.h"

namespace rowmill::cluster {

class TableService {
 public:
  // Job number 0 is the built-in training, which has the store to itself.
  TableService(store::LocalTableStore& store, uint64_t job, StepService& steps)
      : store_(store), job_(job), steps_(steps) {}

  // Carries out a TableOp, and returns the reply.
  Message Execute(Reader& request);
  void DropPrivateTables();

 private:
  std::string GetTable(Reader& in) const;
  std::vector<std::string> GetTables(Reader& in) const;
  std::vector<store::TableStore::Naming> GetNamings(Reader& in) const;
  void Load(Reader& in);
  void Reset(Reader& in);
  void Rewind(Reader& in);
  void Write(Reader& in);
  void Read(Reader& in, Writer& out);

  store::LocalTableStore& store_;
  uint64_t job_;
  StepService& steps_;
};

}  // namespace rowmill::cluster
