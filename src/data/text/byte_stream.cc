#include "data/text/byte_stream.h"

#include <fcntl.h>
#include <iconv.h>
#include <isa-l/igzip_lib.h>
#include <poll.h>
#include <unistd.h>
#include <zstd.h>

#include <algorithm>
#include <cerrno>
#include <cstring>
#include <string>
#include <vector>

#include "base/os/clock.h"
#include "base/os/descriptor.h"
#include "base/os/interrupt.h"
#include "base/text.h"
#include "data/formats/tfrecord.h"
#include "io/file_system.h"

namespace rowmill::data {
namespace {

class FileStream final : public ByteStream {
 public:
  FileStream(const InputFile& input, uint64_t offset, PipeWaiting waiting)
      : input_(input),
        abandoned_(waiting.abandoned),
        pauses_(waiting.pauses),
        // Without O_NONBLOCK, opening a named pipe waits for a writer and cannot be interrupted.
        file_(input.path == "-" ? fcntl(STDIN_FILENO, F_DUPFD_CLOEXEC, 0)
                                : open(input.path.c_str(), O_RDONLY | O_CLOEXEC | O_NONBLOCK)) {
    if (!file_) throw InputError("{}: cannot open: {}", input.name(), SystemMessage(errno));
    if (offset != 0) position_ = lseek(file_.get(), static_cast<off_t>(offset), SEEK_SET);
    posix_fadvise(file_.get(), 0, 0, POSIX_FADV_SEQUENTIAL);
  }

  size_t Read(std::span<char> out) override {
    PipePauses* const pauses = pauses_ != nullptr && pauses_->is_enabled() ? pauses_ : nullptr;
    while (true) {
      if (pauses != nullptr) out = out.first(pauses->Allowance(file_.get(), out.size()));
      if (input_.is_pipe && !AwaitBytes(pauses)) continue;
      const ssize_t got = read(file_.get(), out.data(), out.size());
      if (got < 0 && (errno == EINTR || errno == EAGAIN)) continue;
      if (got < 0) throw Error("{}: cannot read: {}", input_.name(), SystemMessage(errno));
      if (pauses != nullptr) pauses->AfterRead(static_cast<size_t>(got));
      position_ += static_cast<uint64_t>(got);
      return static_cast<size_t>(got);
    }
  }

  uint64_t stored_bytes() const override { return position_; }
  bool is_as_stored() const override { return true; }

 private:
  // False if none have come in a short while.
  bool AwaitBytes(PipePauses* pauses) const {
    constexpr int kPollMilliseconds = 100;
    pollfd readable{.fd = file_.get(), .events = POLLIN};
    if (poll(&readable, 1, 0) > 0) return true;
    if ((abandoned_ != nullptr && *abandoned_) || (pauses == nullptr && InterruptRequested()))
      throw Interrupted("interrupted");
    const double start = Now();
    const bool has_bytes = poll(&readable, 1, kPollMilliseconds) > 0;
    if (pauses != nullptr) pauses->AfterWait(Now() - start);
    return has_bytes;
  }

  InputFile input_;
  const std::atomic<bool>* abandoned_;
  PipePauses* pauses_;
  Descriptor file_;
  uint64_t position_ = 0;
};

class ObjectStream final : public ByteStream {
 public:
  ObjectStream(const InputFile& input, uint64_t offset)
      : object_(input.Open()), position_(offset) {}

  size_t Read(std::span<char> out) override {
    const size_t count =
        std::min(out.size(), object_->size() - std::min(position_, object_->size()));
    if (count != 0) object_->Read(position_, count, out.data());
    position_ += count;
    return count;
  }

  uint64_t stored_bytes() const override { return position_; }
  bool is_as_stored() const override { return true; }

 private:
  std::unique_ptr<io::ReadableFile> object_;
  uint64_t position_;
};

// Reads every member of a gzip file and checks each one's CRC.
class GzipStream final : public ByteStream {
 public:
  explicit GzipStream(std::unique_ptr<ByteStream> stored) : stored_(std::move(stored)) {
    isal_inflate_init(&state_);
    state_.crc_flag = ISAL_GZIP;
  }

  size_t Read(std::span<char> out) override {
    const auto room = static_cast<uint32_t>(std::min<size_t>(out.size(), 1 << 30));
    while (state_.block_state != ISAL_BLOCK_FINISH || StartNextMember()) {
      // What the library still holds comes out first, since a pipe may keep us waiting for more.
      const bool has_input = state_.avail_out == 0 || Refill();
      state_.next_out = reinterpret_cast<uint8_t*>(out.data());
      state_.avail_out = room;
      const int status = isal_inflate(&state_);
      if (status == ISAL_INCORRECT_CHECKSUM)
        throw DamagedStream("the gzip data fails its checksum");
      if (status != ISAL_DECOMP_OK) throw DamagedStream("the gzip data is damaged");
      if (state_.avail_out < room) return room - state_.avail_out;
      if (!has_input && state_.block_state != ISAL_BLOCK_FINISH) {
        throw DamagedStream("the gzip data is truncated");
      }
    }
    return 0;
  }

  uint64_t stored_bytes() const override { return stored_->stored_bytes() - state_.avail_in; }

 private:
  bool Refill() {
    if (state_.avail_in == 0) {
      state_.next_in = reinterpret_cast<uint8_t*>(input_.data());
      state_.avail_in = static_cast<uint32_t>(stored_->Read(input_));
    }
    return state_.avail_in != 0;
  }

  // Zeros may pad the end, as on a tape.
  bool StartNextMember() {
    for (; Refill() && *state_.next_in == 0; --state_.avail_in) ++state_.next_in;
    if (state_.avail_in == 0) return false;
    isal_inflate_reset(&state_);
    state_.crc_flag = ISAL_GZIP;
    return true;
  }

  std::unique_ptr<ByteStream> stored_;
  std::vector<char> input_ = std::vector<char>(256 << 10);
  inflate_state state_{};
};

class ZstdStream final : public ByteStream {
 public:
  explicit ZstdStream(std::unique_ptr<ByteStream> stored) : stored_(std::move(stored)) {
    if (context_ == nullptr) throw std::bad_alloc();
    // As much as zstd --long can ask for. The memory is touched only as it is used.
    ZSTD_DCtx_setParameter(context_.get(), ZSTD_d_windowLogMax, 31);
  }

  size_t Read(std::span<char> out) override {
    ZSTD_outBuffer output{.dst = out.data(), .size = out.size()};
    while (output.pos == 0) {
      // What the library still holds comes out first, since a pipe may keep us waiting for more.
      if (input_.pos == input_.size && !holds_output_)
        input_ = {.src = buffer_.data(), .size = stored_->Read(buffer_)};
      if (input_.size == 0 && !in_frame_) break;
      const size_t status = ZSTD_decompressStream(context_.get(), &output, &input_);
      if (ZSTD_isError(status) != 0)
        throw DamagedStream("the zstd data is damaged: {}", ZSTD_getErrorName(status));
      in_frame_ = status != 0;
      holds_output_ = in_frame_ && output.pos == output.size;
      if (in_frame_ && input_.size == 0 && output.pos == 0)
        throw DamagedStream("the zstd data is truncated");
    }
    return output.pos;
  }

  uint64_t stored_bytes() const override {
    return stored_->stored_bytes() - (input_.size - input_.pos);
  }

 private:
  std::unique_ptr<ByteStream> stored_;
  std::unique_ptr<ZSTD_DCtx, size_t (*)(ZSTD_DCtx*)> context_{ZSTD_createDCtx(), ZSTD_freeDCtx};
  std::vector<char> buffer_ = std::vector<char>(256 << 10);
  ZSTD_inBuffer input_{};
  bool in_frame_ = false;
  bool holds_output_ = false;
};

class DecodedStream final : public ByteStream {
 public:
  DecodedStream(std::unique_ptr<ByteStream> stored, std::string encoding)
      : stored_(std::move(stored)),
        encoding_(std::move(encoding)),
        converter_(iconv_open("UTF-8", encoding_.c_str())) {
    if (reinterpret_cast<intptr_t>(converter_) == -1)
      throw InputError("--encoding is '{}', which iconv -l does not list", Printable(encoding_));
  }
  DecodedStream(const DecodedStream&) = delete;
  DecodedStream& operator=(const DecodedStream&) = delete;
  ~DecodedStream() override { iconv_close(converter_); }

  size_t Read(std::span<char> out) override {
    while (rest_.empty()) {
      // The text before a fault has been handed out, so that the reader knows its line.
      if (is_at_fault_) throw DamagedStream("the text is not {}. Check --encoding", encoding_);
      const size_t got = stored_->Read(std::span(input_).subspan(held_));
      if (got == 0 && held_ != 0) throw DamagedStream("the {} text is truncated", encoding_);
      if (got == 0) return 0;
      Decode(held_ + got);
    }
    const size_t count = rest_.copy(out.data(), out.size());
    rest_.remove_prefix(count);
    return count;
  }

  uint64_t stored_bytes() const override { return stored_->stored_bytes(); }

 private:
  void Decode(size_t size) {
    char* from = input_.data();
    char* to = output_.data();
    size_t room = output_.size();
    is_at_fault_ = iconv(converter_, &from, &size, &to, &room) == SIZE_MAX && errno != EINVAL;
    held_ = size;
    std::memmove(input_.data(), from, held_);
    rest_ = {output_.data(), to};
  }

  std::unique_ptr<ByteStream> stored_;
  std::string encoding_;
  iconv_t converter_;
  std::vector<char> input_ = std::vector<char>(32 << 10);
  std::vector<char> output_ = std::vector<char>(12 * input_.size());  // Enough for any encoding.
  size_t held_ = 0;  // The start of a character that the last read cut.
  std::string_view rest_;
  bool is_at_fault_ = false;
};

// Shows the first bytes of a stream, which Read still returns.
class PeekedStream final : public ByteStream {
 public:
  explicit PeekedStream(std::unique_ptr<ByteStream> stream)
      : stream_(std::move(stream)), start_(kFrameHeaderBytes, '\0') {
    size_t size = 0;
    for (size_t got = 1; got != 0 && size < start_.size(); size += got)
      got = stream_->Read(std::span(start_).subspan(size));
    start_.resize(size);
  }

  // A TFRecord starts with a length, which may look like any other signature.
  bool StartsWith(std::string_view signature) const {
    return start_.starts_with(signature) && !StartsWithFrame(start_);
  }

  bool is_tfrecord() const { return StartsWithFrame(start_); }

  size_t Read(std::span<char> out) override {
    if (start_.empty()) return stream_->Read(out);
    const size_t count = start_.copy(out.data(), out.size());
    start_.erase(0, count);
    return count;
  }

  uint64_t stored_bytes() const override { return stream_->stored_bytes(); }
  bool is_as_stored() const override { return stream_->is_as_stored(); }

 private:
  std::unique_ptr<ByteStream> stream_;
  std::string start_;
};

}  // namespace

std::unique_ptr<ByteStream> OpenStoredBytes(const InputFile& file, uint64_t offset,
                                            PipeWaiting waiting) {
  if (io::IsUrl(file.path)) return std::make_unique<ObjectStream>(file, offset);
  return std::make_unique<FileStream>(file, offset, waiting);
}

std::unique_ptr<ByteStream> OpenByteStream(const InputFile& file, const std::string& encoding,
                                           PipeWaiting waiting) {
  auto stream = std::make_unique<PeekedStream>(OpenStoredBytes(file, 0, waiting));
  if (stream->StartsWith("\x1f\x8b")) {
    stream = std::make_unique<PeekedStream>(std::make_unique<GzipStream>(std::move(stream)));
  } else if (stream->StartsWith("\x28\xb5\x2f\xfd") || stream->StartsWith("\x50\x2a\x4d\x18")) {
    // The second is the skippable frame that pzstd starts with.
    stream = std::make_unique<PeekedStream>(std::make_unique<ZstdStream>(std::move(stream)));
  }
  std::string declared = encoding;
  if (stream->StartsWith("\xfe\xff") || stream->StartsWith("\xff\xfe")) declared = "UTF-16";
  if (stream->StartsWith({"\0\0\xfe\xff", 4}) || stream->StartsWith({"\xff\xfe\0\0", 4}))
    declared = "UTF-32";
  if (declared.empty() || EqualsIgnoringCase(declared, "utf-8") || stream->StartsWith(kUtf8Mark) ||
      stream->is_tfrecord()) {
    return stream;
  }
  return std::make_unique<DecodedStream>(std::move(stream), declared);
}

}  // namespace rowmill::data
