// S3 and Google Cloud Storage through Arrow's file systems, which find the usual credentials.

#include <arrow/filesystem/filesystem.h>
#include <arrow/io/interfaces.h>
#include <dlfcn.h>

#include <algorithm>
#include <chrono>
#include <cstdlib>
#include <filesystem>
#include <list>
#include <map>
#include <mutex>
#include <set>
#include <utility>

#include "arrow_plugin/plugin.h"
#include "base/error.h"

namespace rowmill::arrow_plugin {
namespace {

constexpr size_t kSchemeLength = std::string_view("s3://").size();

// A refusal is the user's to mend. A store that does not answer may be back for the next attempt.
void Require(const arrow::Status& status, const std::string& url, std::string_view action) {
  if (status.ok()) return;
  const std::string message = fmt::format("{}: cannot {}: {}", url, action, status.message());
  for (const char* refusal : {"ACCESS_DENIED", "NO_SUCH_BUCKET", "INVALID_ACCESS_KEY_ID",
                              "SIGNATURE_DOES_NOT_MATCH", "PERMISSION_DENIED"}) {
    if (message.find(refusal) != std::string::npos) throw InputError("{}", message);
  }
  if (status.IsInvalid()) throw InputError("{}", message);
  throw Error("{}", message);
}

template <class T>
T Require(arrow::Result<T> result, const std::string& url, std::string_view action) {
  Require(result.status(), url, action);
  return std::move(result).ValueUnsafe();
}

// The file of the certificate authorities to trust. The stores' clients carry their own OpenSSL,
// which does not know where this system keeps them.
std::string TrustedCertificates() {
  for (const char* variable : {"AWS_CA_BUNDLE", "SSL_CERT_FILE"}) {
    if (const char* path = std::getenv(variable)) return path;
  }
  // Debian's place, Red Hat's and SUSE's.
  for (const char* path : {"/etc/ssl/certs/ca-certificates.crt", "/etc/pki/tls/certs/ca-bundle.crt",
                           "/etc/ssl/ca-bundle.pem"}) {
    if (std::filesystem::exists(path)) return path;
  }
  return "";
}

// Each request costs a round trip, so a run of reads that follow each other is served from ever
// larger ones. A shard is read in several such runs at once, one for each tensor.
class ReadableObject final : public io::ReadableFile {
 public:
  ReadableObject(std::string url, std::shared_ptr<arrow::io::RandomAccessFile> file, uint64_t size)
      : url_(std::move(url)), file_(std::move(file)), size_(size) {}

  uint64_t size() const override { return size_; }

  void Read(uint64_t offset, size_t bytes, void* out) const override {
    if (offset > size_ || bytes > size_ - offset)
      throw InputError("{}: the file ends early, at byte {}", url_, size_);
    Run run = TakeRunAt(offset);
    for (size_t done = 0; done < bytes;) {
      if (offset + done == run.end()) Fetch(bytes - done, run);
      done +=
          run.bytes.copy(static_cast<char*>(out) + done, bytes - done, offset + done - run.offset);
    }
    const std::lock_guard lock(mutex_);
    runs_.push_front(std::move(run));
    if (runs_.size() > kMostRuns) runs_.pop_back();
  }

 private:
  static constexpr size_t kMostRuns = 8;
  static constexpr size_t kMostAhead = 4 << 20;

  // The latest bytes of a run.
  struct Run {
    uint64_t offset = 0;
    std::string bytes;

    uint64_t end() const { return offset + bytes.size(); }
  };

  Run TakeRunAt(uint64_t offset) const {
    const std::lock_guard lock(mutex_);
    const auto found = std::ranges::find_if(
        runs_, [&](const Run& run) { return run.offset <= offset && offset <= run.end(); });
    if (found == runs_.end()) return {.offset = offset};
    Run run = std::move(*found);
    runs_.erase(found);
    return run;
  }

  void Fetch(size_t needed, Run& run) const {
    const size_t wanted = std::max(needed, std::min(2 * run.bytes.size(), kMostAhead));
    run.offset = run.end();
    run.bytes.resize(std::min<uint64_t>(wanted, size_ - run.offset));
    const auto count = static_cast<int64_t>(run.bytes.size());
    Require(file_->ReadAt(static_cast<int64_t>(run.offset), count, false, run.bytes.data()), url_,
            "read");
  }

  std::string url_;
  std::shared_ptr<arrow::io::RandomAccessFile> file_;
  uint64_t size_;
  mutable std::mutex mutex_;
  mutable std::list<Run> runs_;
};

class WritableObject final : public io::WritableFile {
 public:
  WritableObject(std::string url, std::shared_ptr<arrow::io::OutputStream> stream)
      : url_(std::move(url)), stream_(std::move(stream)) {}
  WritableObject(const WritableObject&) = delete;
  WritableObject& operator=(const WritableObject&) = delete;

  // Left alone, the stream would publish what it has.
  ~WritableObject() override {
    if (!stream_->closed()) std::ignore = stream_->Abort();
  }

  void Append(std::string_view bytes) override {
    Require(stream_->Write(bytes), url_, "write");
    // Parts are uploaded in the background. Waiting now and then bounds their memory.
    if ((unflushed_ += bytes.size()) < kMostUnflushed) return;
    Require(stream_->Flush(), url_, "write");
    unflushed_ = 0;
  }

  void Sync() override { Require(stream_->Close(), url_, "write"); }
  bool can_sync_apart() const override { return true; }

 private:
  static constexpr size_t kMostUnflushed = 80 << 20;

  std::string url_;
  std::shared_ptr<arrow::io::OutputStream> stream_;
  size_t unflushed_ = 0;
};

class ArrowStore final : public io::ObjectStore {
 public:
  std::optional<Entry> Find(const std::string& url) override {
    const arrow::fs::FileInfo info = Info(url);
    return info.IsFile() || info.IsDirectory() ? std::optional(EntryOf(info, url)) : std::nullopt;
  }

  std::vector<Entry> List(const std::string& folder, bool recursive) override {
    arrow::fs::FileSelector selector;
    selector.base_dir = PathOf(folder);
    selector.allow_not_found = true;
    selector.recursive = recursive;
    std::vector<Entry> entries;
    for (const auto& info : Require(BucketOf(folder).GetFileInfo(selector), folder, "list"))
      entries.push_back(EntryOf(info, folder));
    return entries;
  }

  std::unique_ptr<io::ReadableFile> Open(const std::string& url) override {
    const arrow::fs::FileInfo info = Info(url);
    if (!info.IsFile()) return nullptr;
    return std::make_unique<ReadableObject>(
        url, Require(BucketOf(url).OpenInputFile(info), url, "open"), info.size());
  }

  std::unique_ptr<io::WritableFile> Create(const std::string& url) override {
    return std::make_unique<WritableObject>(
        url, Require(BucketOf(url).OpenOutputStream(PathOf(url)), url, "create"));
  }

  void Remove(const std::string& url) override {
    std::ignore = BucketOf(url).DeleteFile(PathOf(url));
  }

 private:
  // BUCKET/KEY. It is not decoded, so a key is written as the AWS tools would have it.
  static std::string PathOf(const std::string& url) {
    return url.substr(kSchemeLength, url.find_last_not_of('/') + 1 - kSchemeLength);
  }

  static Entry EntryOf(const arrow::fs::FileInfo& info, const std::string& beside) {
    return {.url = beside.substr(0, kSchemeLength) + info.path(),
            .is_folder = info.IsDirectory(),
            .bytes = static_cast<uint64_t>(std::max<int64_t>(info.size(), 0)),
            .modified = std::chrono::duration<double>(info.mtime().time_since_epoch()).count()};
  }

  arrow::fs::FileInfo Info(const std::string& url) {
    return Require(BucketOf(url).GetFileInfo(PathOf(url)), url, "open");
  }

  arrow::fs::FileSystem& BucketOf(const std::string& url) {
    const std::string root = url.substr(0, url.find('/', kSchemeLength));
    if (root.size() == kSchemeLength) throw InputError("{}: the bucket's name is missing", url);
    const std::lock_guard lock(mutex_);
    std::shared_ptr<arrow::fs::FileSystem>& bucket = buckets_[root];
    if (bucket != nullptr) return *bucket;
    const bool is_s3 = url.starts_with("s3");
    LoadClient(is_s3 ? "s3" : "gcs", url);
    // With a delayed open, a small object takes one request and not three.
    const char* options = is_s3 ? "?allow_delayed_open=true" : "";
    auto opened = arrow::fs::FileSystemFromUri(root + options);
    // AWS's client crashes the process if it is still running when static objects are destroyed. It
    // has started by now, even if the bucket could not be opened.
    std::atexit(arrow::fs::EnsureFinalized);
    bucket = Require(std::move(opened), url, "open");
    return *bucket;
  }

  // Each store's client is a library of its own, beside Arrow's.
  void LoadClient(const std::string& kind, const std::string& url) {
    if (clients_.contains(kind)) return;
    if (clients_.empty()) {
      arrow::fs::FileSystemGlobalOptions options;
      options.tls_ca_file_path = TrustedCertificates();
      Require(arrow::fs::Initialize(options), url, "open");
    }
    Dl_info libarrow{};
    dladdr(reinterpret_cast<void*>(&arrow::fs::LoadFileSystemFactories), &libarrow);
    std::string library = libarrow.dli_fname;
    library.insert(library.rfind(".so"), "_" + kind);
    Require(arrow::fs::LoadFileSystemFactories(library.c_str()), url, "open");
    clients_.insert(kind);
  }

  std::mutex mutex_;
  std::set<std::string> clients_;
  std::map<std::string, std::shared_ptr<arrow::fs::FileSystem>> buckets_;
};

}  // namespace

std::unique_ptr<io::ObjectStore> MakeObjectStore() { return std::make_unique<ArrowStore>(); }

}  // namespace rowmill::arrow_plugin
