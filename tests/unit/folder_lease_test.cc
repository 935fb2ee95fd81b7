#include "io/folder_lease.h"

#include <atomic>
#include <chrono>
#include <thread>

#include "support.h"

namespace rowmill {
namespace {

class FolderLeaseTest : public testing::Test {
 protected:
  static constexpr io::FolderLease::Timing kQuick{.heartbeat_seconds = 0.01,
                                                  .expiry_seconds = 0.05};
  static constexpr io::FolderLease::Timing kPatient{.heartbeat_seconds = 0.01,
                                                    .expiry_seconds = 60};

  // A lease whose name does not lead to a process on this host.
  std::string LeaseFromElsewhere() const { return folder_.Write(".rowmill-writer-0-1-1-1-0", ""); }

  TempFolder folder_;
};

TEST_F(FolderLeaseTest, ThreadsNeverHoldAFolderTogether) {
  std::atomic<int> holders = 0;
  std::atomic<int> taken = 0;
  std::vector<std::jthread> threads(4);
  for (std::jthread& thread : threads) {
    thread = std::jthread([&] {
      for (int turn = 0; turn < 10; ++turn) {
        const auto lease = io::FolderLease::TryTake(folder_.path(), kQuick);
        if (lease == nullptr) continue;
        EXPECT_EQ(++holders, 1);
        std::this_thread::yield();
        --holders;
        ++taken;
      }
    });
  }
  threads.clear();
  EXPECT_GT(taken, 0);
  EXPECT_TRUE(std::filesystem::is_empty(folder_.path()));
}

TEST_F(FolderLeaseTest, AHolderElsewhereIsKnownByItsHeartbeat) {
  // A second name for the file of a live lease beats with it.
  const TempFolder other;
  const auto live = io::FolderLease::TryTake(other.path(), kQuick);
  std::filesystem::create_hard_link(*std::filesystem::directory_iterator(other.path()),
                                    folder_.path() + "/.rowmill-writer-0-1-1-1-0");
  EXPECT_EQ(io::FolderLease::TryTake(folder_.path(), kPatient), nullptr);
}

TEST_F(FolderLeaseTest, ASilentHolderElsewhereLosesTheFolder) {
  const std::string silent = LeaseFromElsewhere();
  EXPECT_NE(io::FolderLease::TryTake(folder_.path(), kQuick), nullptr);
  EXPECT_FALSE(std::filesystem::exists(silent));
}

TEST_F(FolderLeaseTest, ACopyOfAHeldFolderIsFree) {
  const auto lease = io::FolderLease::TryTake(folder_.path(), kPatient);
  const TempFolder duplicate;
  std::filesystem::copy(folder_.path(), duplicate.path());
  EXPECT_NE(io::FolderLease::TryTake(duplicate.path(), kPatient), nullptr);
  EXPECT_NO_THROW(lease->Verify());
}

}  // namespace
}  // namespace rowmill
