#include <fmt/format.h>

#include "base/log.h"
#include "checkpoint/model_directory.h"
#include "checkpoint/shard_writer.h"
#include "export/rewrite.h"
#include "store/worker.h"
#include "support.h"
#include "train/acceptance.h"
#include "train/click/click_task.h"
#include "train/doctor.h"
#include "train/report/event_log.h"
#include "train/stopping.h"

namespace rowmill {
namespace {

// The local files, except that one change fails, as on a full disk, and maybe all later ones too,
// as if the process had died. A failing write keeps half its bytes.
class FailingFiles final : public io::FileSystem {
 public:
  FailingFiles(int changes_allowed, bool dies) : allowed_(changes_allowed), dies_(dies) {}
  bool failed() const { return allowed_ < 0; }

  std::unique_ptr<io::WritableFile> Create(const std::string& path) override {
    struct File final : io::WritableFile {
      void Append(std::string_view bytes) override {
        real->Append(bytes.substr(0, bytes.size() / 2));
        owner->Change();
        real->Append(bytes.substr(bytes.size() / 2));
      }
      void Sync() override { owner->Change(); }

      FailingFiles* owner = nullptr;
      std::unique_ptr<io::WritableFile> real;
    };
    Change();
    auto file = std::make_unique<File>();
    file->owner = this;
    file->real = real_.Create(path);
    return file;
  }
  void Rename(const std::string& from, const std::string& to) override {
    Change();
    std::filesystem::rename(from, to);
  }
  void Remove(const std::string& path) override {
    if (!(dies_ && failed())) real_.Remove(path);
  }
  std::unique_ptr<io::ReadableFile> Open(const std::string& path) override {
    return real_.Open(path);
  }
  void MakeFolders(const std::string& path) override { real_.MakeFolders(path); }
  std::vector<std::string> List(const std::string& folder) override { return real_.List(folder); }
  std::unique_ptr<Lock> TryLock(const std::string& folder) override {
    return real_.TryLock(folder);
  }

 private:
  void Change() {
    if (--allowed_ == -1 || (dies_ && failed())) throw Error("No space left on device");
  }

  io::FileSystem& real_ = io::SystemFiles();
  int allowed_;
  bool dies_;
};

class TrainTest : public testing::Test {
 protected:
  TrainTest() {
    log::SetLevel(log::Level::kError);
    Random random = TestRandom(1);
    std::string text = "label,user,x\n";
    for (int i = 0; i < 400; ++i) {
      const uint64_t user = random.Below(60);
      text +=
          fmt::format("{},u{},{}\n", random.Below(4) <= user % 3 ? 1 : 0, user, random.Normal());
    }
    options_.data = {folder_.Write("data.csv", text)};
    options_.model = {"deepfm", 2, {3}};
    options_.steps.batch = 100;
    options_.optimizers.lr = 1;
  }

  train::TrainResult Run(const std::string& out, io::FileSystem& files) {
    options_.out = folder_.path() + "/" + out;
    ThreadPool pool(2);
    store::LocalWorker worker(files, pool);
    return train::Train(options_, worker, files, pool);
  }

  // Breaks the run at every `stride`-th change to the disk in turn.
  void ExpectEveryFailureIsSurvived(int stride) {
    options_.resume = true;
    options_.checkpoint_every = 5;
    FailingFiles sound(INT32_MAX, false);
    const train::TrainResult whole = Run("whole", sound);
    int resumed = 0;
    for (int allowed = 0;; allowed += stride) {
      const std::string out = std::to_string(allowed);
      FailingFiles files(allowed, allowed % 2 == 0);
      try {
        Run(out, files);
      } catch (const Error& error) {
        EXPECT_THAT(error.what(), testing::HasSubstr("No space"));
      }
      if (!files.failed()) break;
      const bool was_finished =
          checkpoint::ModelDirectory(sound, options_.out).HasModel() &&
          checkpoint::ModelDirectory(sound, options_.out).ReadManifest().is_finished();
      const train::TrainResult again = Run(out, sound);
      ASSERT_EQ(again.manifest.snapshot.Digest(), whole.manifest.snapshot.Digest())
          << "after " << allowed;
      ASSERT_EQ(again.state.examples, whole.state.examples);
      if (whole.validation && !was_finished) {
        ASSERT_EQ(again.validation.value_or(eval::Metrics()).Describe(),
                  whole.validation->Describe());
      }
      resumed += again.resumed_from_step != 0 ? 1 : 0;
    }
    EXPECT_GT(resumed, 3);
  }

  TempFolder folder_;
  train::TrainOptions options_;
};

TEST_F(TrainTest, EveryOptimizerResumesExactlyAfterAFailedSave) {
  options_.steps.epochs = "3";
  options_.optimizers = {.lr_schedule = "cosine", .warmup_steps = 2, .decay_steps = 9};
  for (const std::string& name : table::Optimizer::Choices(/*for_dense=*/false)) {
    SCOPED_TRACE(name);
    options_.optimizers.optimizer = options_.optimizers.dense_optimizer = name;
    ExpectEveryFailureIsSurvived(name == "adagrad" ? 1 : 3);
    for (const auto& entry : std::filesystem::directory_iterator(folder_.path())) {
      if (entry.is_directory()) std::filesystem::remove_all(entry);
    }
  }
}

TEST_F(TrainTest, AutomaticEpochsResumeExactly) { ExpectEveryFailureIsSurvived(5); }

TEST_F(TrainTest, DeltasAndTheirCompactionSurviveEveryFailure) {
  options_.storage = {2, 40, 55, "fp16"};
  options_.model = {"fm", 64};
  options_.steps = {.batch = 2, .epochs = "1"};
  options_.deltas = 2;
  options_.keep_checkpoints = 3;
  ExpectEveryFailureIsSurvived(7);
}

TEST_F(TrainTest, AnUpdateLeavesTheOldModelOrTheNewAfterEveryFailure) {
  options_.optimizers.lr = 0.1;
  const std::string old_digest = Run("old", io::SystemFiles()).manifest.snapshot.Digest();
  options_.resume = true;
  options_.checkpoint_every = 20;
  options_.steps.seed = 1;
  options_.data.push_back(folder_.Write("more.csv", "label,user,x\n1,new,0\n"));
  const auto update = [&](const std::string& out, io::FileSystem& files) {
    options_.init_from = folder_.path() + "/" + out;
    if (!std::filesystem::exists(options_.init_from))
      std::filesystem::copy(folder_.path() + "/old", options_.init_from);
    return Run(out, files).manifest.snapshot.Digest();
  };
  const std::string new_digest = update("whole", io::SystemFiles());
  for (int allowed = 0;; ++allowed) {
    const std::string out = std::to_string(allowed);
    FailingFiles files(allowed, allowed % 2 == 0);
    try {
      update(out, files);
    } catch (const Error& error) {
      EXPECT_THAT(error.what(), testing::HasSubstr("No space"));
    }
    if (!files.failed()) break;
    checkpoint::ModelDirectory directory(io::SystemFiles(), options_.out);
    const checkpoint::Manifest left =
        directory.Open([&](const checkpoint::Manifest& m) { directory.Verify(m); });
    ASSERT_THAT(left.snapshot.Digest(), testing::AnyOf(old_digest, new_digest)) << allowed;
    ASSERT_EQ(update(out, io::SystemFiles()), new_digest) << allowed;
    ASSERT_EQ(directory.RollBack({}).snapshot.Digest(), old_digest) << allowed;
  }
}

TEST_F(TrainTest, TheRefitOfAnotherModelResumesExactly) {
  options_.optimizers.lr = 0.1;
  Run("source", io::SystemFiles());
  options_.init_from = options_.out;
  ExpectEveryFailureIsSurvived(5);
}

TEST_F(TrainTest, ThePassOverHeldOutExamplesResumesExactly) {
  std::string text = "label,user\n";
  for (int i = 0; i < 132'000; ++i) text += fmt::format("{},u{}\n", i % 7 % 2, i % 50);
  options_.data = {folder_.Write("large.csv", text)};
  options_.model = {"lr"};
  options_.steps.batch = 2000;
  ExpectEveryFailureIsSurvived(19);
}

TEST_F(TrainTest, AFailedCompactionLeavesTheModelWhole) {
  options_.steps.epochs = "1";
  options_.model = {"fm", 64};
  Run("model", io::SystemFiles());
  options_.init_from = options_.out;
  options_.data = {folder_.Write("today.csv", "label,user,x\n1,u2,0\n0,new,1\n")};
  const std::string digest = Run("model", io::SystemFiles()).manifest.snapshot.Digest();
  for (int allowed = 0;; ++allowed) {
    FailingFiles files(allowed, allowed % 2 == 0);
    try {
      checkpoint::ModelDirectory failing(files, options_.out);
      exports::Compact(failing);
    } catch (const Error& error) {
      EXPECT_THAT(error.what(), testing::HasSubstr("No space"));
    }
    const checkpoint::ModelDirectory directory(io::SystemFiles(), options_.out);
    const checkpoint::Manifest manifest = directory.ReadManifest();
    const checkpoint::SnapshotReader verified(io::SystemFiles(), directory.Tables(manifest));
    ASSERT_EQ(manifest.snapshot.Digest(), digest);
    ASSERT_EQ(manifest.snapshot.Measure().deltas, files.failed() ? 1 : 0);
    if (!files.failed()) break;
  }
}

TEST_F(TrainTest, TheBestEpochIsKeptAcrossFailures) {
  options_.valid = {
      folder_.Write("valid.csv", "label,user,x\n1,u2,0\n0,u0,0\n1,u3,0\n0,u5,0\n1,u8,0\n")};
  ExpectEveryFailureIsSurvived(5);
  const train::TrainResult automatic = Run("whole", io::SystemFiles());
  ASSERT_LT(automatic.state.best_epoch, automatic.state.history.size());
  options_.steps.epochs = std::to_string(automatic.state.best_epoch);
  EXPECT_EQ(Run("fixed", io::SystemFiles()).manifest.snapshot.Digest(),
            automatic.manifest.snapshot.Digest());
}

TEST_F(TrainTest, BucketRangesShareOutASavedModel) {
  options_.steps.epochs = "1";
  const checkpoint::Manifest manifest = Run("model", io::SystemFiles()).manifest;
  const checkpoint::ModelDirectory directory(io::SystemFiles(), options_.out);
  checkpoint::Snapshot pieces;
  for (const table::BucketRange buckets :
       {table::BucketRange{0, 100}, {100, 700}, {700, table::kBuckets}}) {
    const checkpoint::SnapshotReader reader(io::SystemFiles(), directory.Tables(manifest), buckets);
    std::vector<table::Table> tables(manifest.tables.begin(), manifest.tables.end());
    std::vector<table::RowStream> streams;
    for (size_t i = 0; i < tables.size(); ++i) {
      reader.Load(i, tables[i]);
      streams.push_back(tables[i].Whole());
    }
    pieces.shards.push_back(checkpoint::WriteShard(io::SystemFiles(), folder_.path(),
                                                   checkpoint::ShardFileName(1, buckets.begin),
                                                   streams, buckets));
    EXPECT_LT(pieces.shards.back().rows[1], static_cast<int64_t>(manifest.snapshot.RowsOf(1)));
  }
  EXPECT_EQ(pieces.Digest(), manifest.snapshot.Digest());
}

TEST(StoppingTest, LargeInputStopsAtTheFirstEpochThatGainsNothing) {
  const train::Stopping stopping({});
  train::TrainState state;
  std::vector<train::Stopping::Verdict> verdicts;
  for (const double loss : {0.5, 0.45, 0.46}) {
    state.history.push_back({0, 0, loss});
    ++state.epoch;
    verdicts.push_back(stopping.Decide(state));
  }
  using enum train::Stopping::Verdict;
  EXPECT_THAT(verdicts,
              testing::ElementsAre(kSaveBestAndContinue, kSaveBestAndContinue, kKeepBest));
  EXPECT_EQ(state.best_epoch, 2);
}

TEST(AcceptanceTest, WorseTakesTwoPercentAndThreeStandardErrors) {
  // The changes are `rise` plus and minus `noise`, so their standard error is noise / 10.
  const auto is_worse = [](float rise, float noise) {
    eval::Metrics before{.loss = 1, .losses = std::vector(102, 1.0F)};
    for (size_t i = 0; i < before.losses.size(); ++i) before.losses[i] += i < 51 ? 0.9F : -0.9F;
    eval::Metrics after = before;
    after.loss += rise;
    for (size_t i = 0; i < after.losses.size(); ++i)
      after.losses[i] += rise + (i % 2 == 0 ? noise : -noise);
    return train::IsClearlyWorse(before, after);
  };
  EXPECT_FALSE(is_worse(0.019F, 0));
  EXPECT_TRUE(is_worse(0.021F, 0));
  EXPECT_TRUE(is_worse(0.1F, 0.32F));
  EXPECT_FALSE(is_worse(0.1F, 0.35F));
  EXPECT_FALSE(is_worse(-0.5F, 0));
}

TEST(EventLogTest, MatchesTheReferenceRecord) {
  std::string hex;
  for (const char byte : train::ScalarEvent(1.0, 7, "loss", 0.5))
    hex += fmt::format("{:02x}", static_cast<unsigned char>(byte));
  EXPECT_EQ(hex,
            "1a00000000000000129bd82d09000000000000f03f10072a0d0a0b0a046c6f7373150000003f862c9a2f");
}

TEST(DoctorTest, NamesTheCureForEachSlowPath) {
  using testing::ElementsAre;
  using testing::HasSubstr;
  EXPECT_THAT(train::Warnings({"cpu", "avx2", {"avx2", "sse4"}, "Release", true, 4, "madvise"}, 4),
              ElementsAre());
  EXPECT_THAT(train::Warnings({"cpu", "sse4", {"sse4"}, "Debug", false, 2, "never"}, 8),
              ElementsAre(HasSubstr("scripts/build"), HasSubstr("-cpu host"),
                          HasSubstr("echo madvise"), HasSubstr("--threads")));
  EXPECT_THAT(train::Warnings(train::Measurements{100, 200, 10, 50, 40}),
              ElementsAre(HasSubstr("matrix products run at 10%")));
}

}  // namespace
}  // namespace rowmill
