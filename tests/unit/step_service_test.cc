// A server's exchanges, with workers that call it directly.

#include "cluster/tables/step_service.h"

#include <malloc.h>

#include <numeric>
#include <stdexcept>

#include "base/os/machine.h"
#include "cluster/tables/remote_table_store.h"
#include "support.h"

namespace rowmill {
namespace {

// Pushes the rows that it pulled as their gradients.
class DirectWorker {
 public:
  DirectWorker(cluster::StepService& service, size_t keys, size_t width)
      : store_(1, [this, &service](cluster::CallOp op, const std::vector<Message>& bodies, size_t) {
          const Reader request(Unflatten(tamper(Flatten(bodies[0]))));
          last_reply = service.Exchange(rank, 1, op == cluster::CallOp::kStep, request).at(0).reply;
          Reader reply(last_reply);
          cluster::CheckReply(reply, "the server");
          return std::vector{reply};
        }) {
    list_.keys.resize(keys);
    std::iota(list_.keys.begin(), list_.keys.end(), 0);
    rows_.Resize(keys, width);
  }

  // Step 0 only pulls.
  void Step(uint64_t number) {
    const std::string table = store::NameOfTableAt(0);
    const store::TableStore::Update update{
        .table = table, .list = &list_, .gradients = rows_.view()};
    const store::TableStore::Step step{
        .updates = {&update, 1}, .number = number, .report = {.flags = {.more = true}}};
    const store::TableStore::Fetch fetch{.table = table, .list = &list_, .out = rows_.view()};
    store_.Exchange(number == 0 ? nullptr : &step, {&fetch, 1}, &record_);
  }

  uint32_t rank = 0;
  std::function<std::string(std::string)> tamper = [](std::string request) { return request; };
  Message last_reply;

 private:
  cluster::RemoteTableStore store_;
  table::KeyList list_;
  MatrixBuffer rows_;
  store::PullRecord record_;
};

TEST(StepServiceTest, ADamagedExchangeGetsAnErrorAndNeverACrash) {
  ThreadPool pool(1);
  store::LocalTableStore store(io::SystemFiles(), pool);
  Random random = TestRandom(1);
  int errors = 0;
  for (int round = 0; round < 3000; ++round) {
    store.Reset({{.name = "ids", .width = 3, .storage = {.min_count = 2}}}, std::nullopt);
    cluster::StepService service(store, 0, {});
    DirectWorker worker(service, 3, 3);
    worker.Step(0);
    worker.tamper = [&](std::string request) {
      request[random.Below(request.size())] = static_cast<char>(random.Next());
      if (round % 4 == 0) request.resize(random.Below(request.size()));
      return request;
    };
    try {
      worker.Step(1);
    } catch (const Error& error) {
      EXPECT_THAT(error.what(), testing::ContainsRegex("bad message|table '"));
      ++errors;
    }
  }
  EXPECT_GT(errors, 1000);
}

TEST(StepServiceTest, KeepsOneCopyOfEachAsyncWorkersRows) {
  constexpr uint32_t kWorkers = 600;
  constexpr size_t kPulledKeys = 200;
  constexpr size_t kWidth = 16;
  ThreadPool pool(1);
  store::LocalTableStore store(io::SystemFiles(), pool);
  store.Reset({{.name = "ids", .width = kWidth}}, std::nullopt);
  const size_t before = mallinfo2().uordblks;
  cluster::StepService service(store, 0, {.workers = kWorkers, .staleness = 9});
  DirectWorker worker(service, kPulledKeys, kWidth);
  std::vector<Message> replies;  // As a server keeps them.
  for (; worker.rank < kWorkers; ++worker.rank) {
    for (const uint64_t step : {0, 1}) worker.Step(step);
    replies.push_back(worker.last_reply);
  }
  const size_t each = (mallinfo2().uordblks - before) / kWorkers;
  if (each == 0) GTEST_SKIP() << "this allocator keeps no count";
  EXPECT_LT(each, 2 * kPulledKeys * kWidth * sizeof(float));
}

TEST(StepServiceTest, AnAsyncWorkerLeadsByNoMoreThanTheOtherHasMemoryToCatchUp) {
  constexpr uint64_t kMebibyte = 1 << 20;
  constexpr uint64_t kSteps = 40;
  // How many steps of a mebibyte of rows one worker takes while the other takes none.
  const auto lead = [&](uint64_t room) {
    ThreadPool pool(1);
    store::LocalTableStore store(io::SystemFiles(), pool);
    store.Limit({.limit = ResidentBytes() + room});
    store.Reset({{.name = "ids", .width = 256}}, std::nullopt);
    cluster::StepService service(store, 0, {.workers = 2, .staleness = UINT64_MAX});
    DirectWorker worker(service, 1024, 256);
    for (uint64_t step = 0; step < kSteps; ++step) {
      try {
        worker.Step(step);
      } catch (const std::out_of_range&) {  // The step has no answer yet.
        return step;
      }
    }
    return kSteps;
  };
  EXPECT_EQ(lead(1024 * kMebibyte), kSteps);
  EXPECT_LT(lead(32 * kMebibyte), 32);
}

}  // namespace
}  // namespace rowmill
