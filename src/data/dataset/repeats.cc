#include "data/dataset/repeats.h"

#include <algorithm>
#include <map>

#include "base/math.h"
#include "base/os/interrupt.h"

namespace rowmill::data {
namespace {

// Among fewer distinct records, counts may share a factor by chance.
constexpr uint64_t kFewestDistinct = 1000;

struct Occurrence {
  uint64_t hash = 0;
  uint64_t number = 0;
};

// Every record's hash, kept in scratch, and divided by hash into parts that each fit in memory.
class HashedRecords {
 public:
  explicit HashedRecords(const Dataset& dataset)
      : scratch_(dataset.scratch_folder()), parts_(DivideUp(dataset.size(), kRecordsInPart)) {
    for (uint64_t first = 0; first < dataset.size(); first += kRecordsInBlock) {
      ThrowIfInterrupted();
      dataset.Read({first, std::min(first + kRecordsInBlock, dataset.size())},
                   [&](const Record& record) {
                     Add({HashRecord(record.text), record.number});
                   });
    }
  }

  // Visits the occurrences of each distinct record, in the input's order.
  void ForEachGroup(FunctionRef<void(std::span<const Occurrence>)> visit) const {
    std::vector<Occurrence> all;
    for (const Part& part : parts_) {
      all = part.unwritten;
      for (const uint64_t offset : part.block_offsets) {
        all.resize(all.size() + kRecordsInBlock);
        scratch_.Read(offset,
                      {reinterpret_cast<char*>(&all[all.size() - kRecordsInBlock]), kBlockBytes});
      }
      std::ranges::sort(all, {}, [](Occurrence each) { return std::pair(each.hash, each.number); });
      for (auto first = all.begin(); first != all.end();) {
        const auto end = std::find_if(first, all.end(),
                                      [&](Occurrence other) { return other.hash != first->hash; });
        visit({std::exchange(first, end), end});
      }
    }
  }

 private:
  static constexpr uint64_t kRecordsInPart = 1 << 21;
  static constexpr uint64_t kRecordsInBlock = 1 << 12;
  static constexpr size_t kBlockBytes = kRecordsInBlock * sizeof(Occurrence);

  struct Part {
    std::vector<uint64_t> block_offsets;
    std::vector<Occurrence> unwritten;
  };

  void Add(Occurrence occurrence) {
    Part& part = parts_[occurrence.hash % parts_.size()];
    part.unwritten.push_back(occurrence);
    if (part.unwritten.size() < kRecordsInBlock) return;
    part.block_offsets.push_back(
        scratch_.Append({reinterpret_cast<const char*>(part.unwritten.data()), kBlockBytes}));
    part.unwritten.clear();
  }

  ScratchFile scratch_;
  std::vector<Part> parts_;
};

// This only saves work. The sample depends on the files' format, so it must never decide.
bool MayBeRepeated(const std::vector<uint64_t>& sampled_hashes) {
  std::map<uint64_t, uint64_t> counts;
  for (const uint64_t hash : sampled_hashes) ++counts[hash];
  if (counts.size() < 32) return true;  // Too few to tell.
  const auto singles = std::ranges::count(counts, 1, [](auto entry) { return entry.second; });
  return singles * 2 < std::ssize(counts);
}

}  // namespace

std::optional<Repeats> Repeats::Find(Dataset& dataset) {
  if (!MayBeRepeated(dataset.SampledHashes())) return std::nullopt;
  dataset.Hold({0, dataset.size()});
  const HashedRecords records(dataset);
  std::map<uint64_t, uint64_t> groups_by_size;
  records.ForEachGroup([&](std::span<const Occurrence> group) { ++groups_by_size[group.size()]; });

  const uint64_t times =
      std::ranges::max_element(groups_by_size, {}, [](auto entry) { return entry.second; })->first;
  uint64_t distinct = 0;
  uint64_t fitting = 0;
  for (const auto& [size, groups] : groups_by_size) {
    distinct += groups;
    if (size % times == 0) fitting += groups;
  }
  if (times == 1 || distinct < kFewestDistinct || fitting * 10 < distinct * 9) return std::nullopt;

  Repeats repeats{.times = times, .is_repeat = std::vector<bool>(dataset.size())};
  records.ForEachGroup([&](std::span<const Occurrence> group) {
    for (size_t i = 0; i < group.size(); ++i) repeats.is_repeat[group[i].number] = i % times != 0;
  });
  return repeats;
}

}  // namespace rowmill::data
