#include "table/spill/disk_tier.h"

#include <rocksdb/cache.h>
#include <rocksdb/convenience.h>
#include <rocksdb/db.h>
#include <rocksdb/filter_policy.h>
#include <rocksdb/sst_file_writer.h>
#include <rocksdb/table.h>
#include <rocksdb/table_properties.h>

#include <algorithm>
#include <array>
#include <atomic>
#include <cstring>
#include <filesystem>
#include <optional>

#include "base/error.h"
#include "base/os/temporary_folder.h"
#include "io/file_system.h"
#include "io/folder_lease.h"
#include "table/spill/scratch_env.h"

namespace rowmill::table {
namespace {

constexpr std::string_view kFolderPrefix = "rowmill-spill-";

// The table and the key, high bytes first, so that RocksDB's order is theirs.
class DiskKey {
 public:
  DiskKey(uint32_t table, Key key) {
    table = __builtin_bswap32(table);
    key = __builtin_bswap64(key);
    std::memcpy(bytes_.data(), &table, sizeof table);
    std::memcpy(bytes_.data() + sizeof table, &key, sizeof key);
  }

  rocksdb::Slice slice() const { return {bytes_.data(), bytes_.size()}; }

  static Key KeyIn(rocksdb::Slice slice) {
    Key key = 0;
    std::memcpy(&key, slice.data() + sizeof(uint32_t), sizeof key);
    return __builtin_bswap64(key);
  }

 private:
  std::array<char, sizeof(uint32_t) + sizeof(Key)> bytes_{};
};

// A value is `changed_in`, the row's words and its name.
void WriteValue(const RowBlock& block, size_t i, std::string& value) {
  const uint32_t changed_in = block.changed_in(i);
  value.assign(reinterpret_cast<const char*>(&changed_in), sizeof changed_in);
  value.append(reinterpret_cast<const char*>(block.words()[i]), block.words().cols * sizeof(float));
  value += block.name(i);
}

void AddValue(Key key, rocksdb::Slice value, RowBlock& block) {
  uint32_t changed_in = 0;
  const size_t name_at = sizeof changed_in + block.words().cols * sizeof(float);
  ROWMILL_CHECK(value.size() >= name_at);
  std::memcpy(&changed_in, value.data(), sizeof changed_in);
  block.Add(key, value.data() + sizeof changed_in, value.ToStringView().substr(name_at),
            changed_in);
}

// A Bloom filter of one word for each key. Most keys that are not in memory are new, and this
// answers for them in one cache miss, where RocksDB asks a filter on each level.
class Written {
 public:
  explicit Written(size_t bytes) : memory_(bytes), words_(bytes / sizeof(uint64_t)) {}

  static uint64_t HashOf(uint32_t table, Key key) { return Mix(key + Mix(table)); }
  void Prefetch(uint64_t hash) const { rowmill::Prefetch(&WordOf(hash)); }
  void Add(uint64_t hash) const {
    __atomic_fetch_or(&WordOf(hash), BitsOf(hash), __ATOMIC_RELAXED);
  }
  bool MayHave(uint64_t hash) const {
    return (~__atomic_load_n(&WordOf(hash), __ATOMIC_RELAXED) & BitsOf(hash)) == 0;
  }

 private:
  uint64_t& WordOf(uint64_t hash) const { return memory_.as<uint64_t>()[ScaleTo(hash, words_)]; }
  static uint64_t BitsOf(uint64_t hash) {
    uint64_t bits = 0;
    for (int shift = 0; shift < 24; shift += 6) bits |= uint64_t{1} << (hash >> shift) % 64;
    return bits;
  }

  Region memory_;
  size_t words_;
};

// Removes the folders of processes that were killed.
void RemoveAbandoned(const std::string& parent) {
  for (const std::string& name : io::SystemFiles().List(parent)) {
    const std::string folder = io::JoinPath(parent, name);
    std::error_code ignored;
    try {
      if (name.starts_with(kFolderPrefix) && io::FolderLease::IsAbandoned(folder))
        std::filesystem::remove_all(folder, ignored);
    } catch (const Error&) {
      // Another process was quicker, or the folder is another user's.
    }
  }
}

constexpr uint64_t kSmallest = 1 << 20;

rocksdb::Options OptionsFor(uint64_t memory_limit, std::shared_ptr<rocksdb::Cache> cache) {
  const auto share = [&](uint64_t divisor, uint64_t least, uint64_t most) {
    return std::clamp(memory_limit / divisor, least, most);
  };
  // Indexes and filters are cut into pieces and cached, so that their memory has a bound.
  rocksdb::BlockBasedTableOptions table;
  table.block_cache = std::move(cache);
  table.cache_index_and_filter_blocks = true;
  table.index_type = rocksdb::BlockBasedTableOptions::kTwoLevelIndexSearch;
  table.partition_filters = true;
  table.filter_policy.reset(rocksdb::NewBloomFilterPolicy(8));
  table.checksum = rocksdb::kXXH3;
  table.block_restart_interval = 4;

  rocksdb::Options options;
  options.table_factory.reset(rocksdb::NewBlockBasedTableFactory(table));
  options.create_if_missing = true;
  options.compression = rocksdb::kNoCompression;
  options.write_buffer_size = kSmallest;     // It stays empty.
  options.optimize_filters_for_hits = true;  // `Written` has answered for most absent keys.
  options.compaction_style = rocksdb::kCompactionStyleUniversal;
  // Each spill is a file. Merging a few at a time would write the same rows again and again.
  options.level0_file_num_compaction_trigger = 12;
  options.compaction_options_universal.size_ratio = 20;
  options.compaction_options_universal.min_merge_width = 6;
  options.level0_slowdown_writes_trigger = 48;
  options.level0_stop_writes_trigger = 64;
  options.target_file_size_base = share(4, 16 << 20, 1 << 30);
  options.compaction_readahead_size = 128 << 10;
  options.max_open_files = 500;
  options.info_log_level = rocksdb::ERROR_LEVEL;
  options.stats_dump_period_sec = options.stats_persist_period_sec = 0;
  return options;
}

}  // namespace

void RowBlock::Add(Key key, const void* words, std::string_view name, uint32_t changed_in) {
  keys_.push_back(key);
  words_.resize(size() * stride_);
  std::memcpy(&words_[words_.size() - stride_], words, stride_ * sizeof(float));
  name_ends_.push_back((names_ += name).size());
  changed_in_.push_back(changed_in);
}

void RowBlock::Clear() {
  keys_.clear();
  words_.clear();
  names_.clear();
  name_ends_.resize(1);
  changed_in_.clear();
}

struct DiskTier::Database {
  Database(const std::string& parent, uint64_t memory_limit)
      : folder(io::JoinPath(parent, std::string(kFolderPrefix))),
        lock(io::SystemFiles().TryLock(folder.path())),
        written(std::max<uint64_t>(memory_limit / 48, 64 << 10)),
        largest_cache(std::max(memory_limit / 4, kSmallest)) {
    options = OptionsFor(memory_limit, cache);
    options.env = env.get();
    rocksdb::DB* opened = nullptr;
    Check(rocksdb::DB::Open(options, folder.path(), &opened));
    db.reset(opened);
  }

  void Check(const rocksdb::Status& status) const {
    if (!status.ok()) throw Error("{}: cannot spill rows: {}", folder.path(), status.ToString());
  }

  // Hot rows are not here at all, so the cache is only as large as the indexes and filters.
  void FitCache() const {
    rocksdb::TablePropertiesCollection files;
    Check(db->GetPropertiesOfAllTables(&files));
    uint64_t bytes = kSmallest;
    for (const auto& [name, file] : files) bytes += (file->index_size + file->filter_size) * 5 / 4;
    cache->SetCapacity(std::min(bytes, largest_cache));
  }

  TemporaryFolder folder;
  std::unique_ptr<io::FileSystem::Lock> lock;
  Written written;
  uint64_t largest_cache;
  std::shared_ptr<rocksdb::Cache> cache = rocksdb::NewLRUCache(kSmallest, 1, false, 0.95);
  std::atomic<uint32_t> tables = 0;
  std::atomic<uint64_t> files_begun = 0;
  std::unique_ptr<rocksdb::Env> env = NewScratchEnv();
  rocksdb::Options options;
  std::unique_ptr<rocksdb::DB> db;
};

DiskTier::DiskTier(const std::string& parent_folder, uint64_t memory_limit) {
  io::SystemFiles().MakeFolders(parent_folder);
  RemoveAbandoned(parent_folder);
  database_ = std::make_unique<Database>(parent_folder, memory_limit);
}

DiskTier::~DiskTier() = default;

void DiskTier::Close() { database_.reset(); }

DiskTable::DiskTable(std::shared_ptr<DiskTier> tier)
    : tier_(std::move(tier)), number_(tier_->database_->tables++) {}

// Its rows in level 0, and in files that it shares with its neighbours, stay until the tier goes.
DiskTable::~DiskTable() {
  if (tier_->database_ == nullptr) return;
  const DiskKey first(number_, 0);
  const DiskKey last(number_, UINT64_MAX);
  const rocksdb::Slice begin = first.slice();
  const rocksdb::Slice end = last.slice();
  rocksdb::DB* db = tier_->database_->db.get();
  rocksdb::DeleteFilesInRange(db, db->DefaultColumnFamily(), &begin, &end).PermitUncheckedError();
}

void DiskTable::Get(std::span<const Key> keys, size_t stride, Visitor visit) const {
  constexpr size_t kPiece = 64;
  const DiskTier::Database& database = *tier_->database_;
  std::vector<DiskKey> wanted;
  {
    std::vector<Key> likely;
    for (const Key key : keys) database.written.Prefetch(Written::HashOf(number_, key));
    for (const Key key : keys) {
      if (database.written.MayHave(Written::HashOf(number_, key))) likely.push_back(key);
    }
    if (likely.empty()) return;
    std::ranges::sort(likely);
    likely.erase(std::unique(likely.begin(), likely.end()), likely.end());
    for (const Key key : likely) wanted.emplace_back(number_, key);
  }
  RowBlock block(stride);
  for (size_t first = 0; first < wanted.size(); first += kPiece) {
    const size_t count = std::min(kPiece, wanted.size() - first);
    std::array<rocksdb::Slice, kPiece> slices;
    std::vector<rocksdb::PinnableSlice> values(count);
    std::vector<rocksdb::Status> statuses(count);
    for (size_t i = 0; i < count; ++i) slices[i] = wanted[first + i].slice();
    database.db->MultiGet({}, database.db->DefaultColumnFamily(), count, slices.data(),
                          values.data(), statuses.data(), true);
    for (size_t i = 0; i < count; ++i) {
      if (statuses[i].IsNotFound()) continue;
      database.Check(statuses[i]);
      AddValue(DiskKey::KeyIn(slices[i]), values[i], block);
    }
    if (!block.is_full()) continue;
    visit(block);
    block.Clear();
  }
  if (block.size() != 0) visit(block);
}

void DiskTable::Scan(size_t stride, Visitor visit) const {
  const DiskTier::Database& database = *tier_->database_;
  const DiskKey next_table(number_ + 1, 0);
  const rocksdb::Slice end = next_table.slice();
  rocksdb::ReadOptions options;
  options.fill_cache = false;
  options.readahead_size = 64 << 10;
  options.iterate_upper_bound = &end;
  const std::unique_ptr<rocksdb::Iterator> at(database.db->NewIterator(options));
  RowBlock block(stride);
  for (at->Seek(DiskKey(number_, 0).slice()); at->Valid(); at->Next()) {
    AddValue(DiskKey::KeyIn(at->key()), at->value(), block);
    if (!block.is_full()) continue;
    visit(block);
    block.Clear();
  }
  database.Check(at->status());
  if (block.size() != 0) visit(block);
}

struct DiskWriter::File {
  explicit File(DiskTier::Database& owner)
      : database(owner),
        path(io::JoinPath(owner.folder.path(), fmt::format("new-{}", owner.files_begun++))),
        writer({}, owner.options, nullptr, /*invalidate_page_cache=*/false) {
    database.Check(writer.Open(path));
  }
  ~File() { database.env->DeleteFile(path).PermitUncheckedError(); }

  DiskTier::Database& database;
  std::string path;
  rocksdb::SstFileWriter writer;
};

DiskWriter::DiskWriter() = default;
DiskWriter::~DiskWriter() = default;

DiskWriter::File& DiskWriter::FileFor(const DiskTable& table) {
  if (file_ == nullptr) file_ = std::make_unique<File>(*table.tier_->database_);
  return *file_;
}

void DiskWriter::Add(const DiskTable& table, const RowBlock& block) {
  const DiskTier::Database& database = *table.tier_->database_;
  for (const Key key : block.keys()) database.written.Prefetch(Written::HashOf(table.number_, key));
  std::string value;
  for (size_t i = 0; i < block.size(); ++i) {
    WriteValue(block, i, value);
    database.Check(
        FileFor(table).writer.Put(DiskKey(table.number_, block.keys()[i]).slice(), value));
    database.written.Add(Written::HashOf(table.number_, block.keys()[i]));
  }
}

void DiskWriter::Erase(const DiskTable& table, Key key) {
  const DiskTier::Database& database = *table.tier_->database_;
  if (database.written.MayHave(Written::HashOf(table.number_, key)))
    database.Check(FileFor(table).writer.Delete(DiskKey(table.number_, key).slice()));
}

void DiskWriter::Commit() {
  const std::unique_ptr<File> file = std::move(file_);
  if (file == nullptr) return;
  const DiskTier::Database& database = file->database;
  database.Check(file->writer.Finish());
  rocksdb::IngestExternalFileOptions options;
  options.move_files = true;
  options.write_global_seqno = false;
  database.Check(database.db->IngestExternalFile({file->path}, options));
  database.FitCache();
}

}  // namespace rowmill::table
