#include "data/byte_stream.h"

#include <fcntl.h>
#include <isa-l/igzip_lib.h>
#include <poll.h>
#include <unistd.h>
#include <zstd.h>

#include <algorithm>
#include <array>
#include <cerrno>
#include <cstring>
#include <string>
#include <vector>

#include "base/clock.h"
#include "base/descriptor.h"
#include "base/interrupt.h"
#include "base/utf8.h"
#include "data/frame.h"
#include "data/tfrecord.h"

namespace rowmill {
namespace {

class FileStream final : public ByteStream {
 public:
  FileStream(const InputFile& input, const std::atomic<bool>& abandoned, PipePauses* pauses)
      : input_(input),
        abandoned_(abandoned),
        pauses_(pauses),
        // Without O_NONBLOCK, opening a named pipe waits for a writer and cannot be interrupted.
        file_(input.path == "-" ? fcntl(STDIN_FILENO, F_DUPFD_CLOEXEC, 0)
                                : open(input.path.c_str(), O_RDONLY | O_CLOEXEC | O_NONBLOCK)) {
    if (!file_) throw InputError("{}: cannot open: {}", input.name(), SystemMessage(errno));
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

 private:
  // False if none have come in a short while.
  bool AwaitBytes(PipePauses* pauses) const {
    constexpr int kPollMilliseconds = 100;
    pollfd readable{file_.get(), POLLIN, 0};
    if (poll(&readable, 1, 0) > 0) return true;
    if (abandoned_ || (pauses == nullptr && InterruptRequested())) throw Interrupted("interrupted");
    const double start = Now();
    const bool has_bytes = poll(&readable, 1, kPollMilliseconds) > 0;
    if (pauses != nullptr) pauses->AfterWait(Now() - start);
    return has_bytes;
  }

  InputFile input_;
  const std::atomic<bool>& abandoned_;
  PipePauses* pauses_;
  Descriptor file_;
  uint64_t position_ = 0;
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
    ZSTD_outBuffer output{out.data(), out.size(), 0};
    while (output.pos == 0) {
      // What the library still holds comes out first, since a pipe may keep us waiting for more.
      if (input_.pos == input_.size && !holds_output_)
        input_ = {buffer_.data(), stored_->Read(buffer_), 0};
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

// Gives UTF-16 as UTF-8.
class Utf16Stream final : public ByteStream {
 public:
  Utf16Stream(std::unique_ptr<ByteStream> stored, bool big_endian)
      : stored_(std::move(stored)), high_byte_(big_endian ? 0 : 1) {}

  size_t Read(std::span<char> out) override {
    while (rest_.empty()) {
      const size_t got = stored_->Read(std::span(input_).subspan(held_));
      if (got == 0 && held_ != 0) throw DamagedStream("the UTF-16 text is truncated");
      if (got == 0) return 0;
      Decode(held_ + got);
    }
    const size_t count = rest_.copy(out.data(), out.size());
    rest_.remove_prefix(count);
    return count;
  }

  uint64_t stored_bytes() const override { return stored_->stored_bytes(); }

 private:
  char32_t UnitAt(size_t at) const {
    return static_cast<unsigned char>(input_[at + high_byte_]) * 256U +
           static_cast<unsigned char>(input_[at + 1 - high_byte_]);
  }

  void Decode(size_t size) {
    decoded_.clear();
    size_t at = 0;
    for (; at + 2 <= size; at += 2) {
      char32_t point = UnitAt(at);
      if ((point & 0xfc00) == 0xd800) {
        if (at + 4 > size) break;
        if (const char32_t low = UnitAt(at + 2); (low & 0xfc00) == 0xdc00) {
          point = 0x10000 + ((point & 0x3ff) << 10 | (low & 0x3ff));
          at += 2;
        }
      }
      AppendUtf8((point & 0xfff800) == 0xd800 ? U'\ufffd' : point, decoded_);
    }
    held_ = size - at;
    std::memmove(input_.data(), input_.data() + at, held_);
    rest_ = decoded_;
  }

  std::unique_ptr<ByteStream> stored_;
  size_t high_byte_;
  std::vector<char> input_ = std::vector<char>(64 << 10);
  size_t held_ = 0;  // The start of a character that the last read cut.
  std::string decoded_;
  std::string_view rest_;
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

  // Whether it starts with Latin letters in UTF-16 whose zero bytes are at these places.
  bool HasZerosAt(size_t parity) const {
    for (size_t i = 0; i < start_.size(); ++i) {
      if ((start_[i] == 0) != (i % 2 == parity)) return false;
    }
    return start_.size() == kFrameHeaderBytes;
  }

  size_t Read(std::span<char> out) override {
    if (start_.empty()) return stream_->Read(out);
    const size_t count = start_.copy(out.data(), out.size());
    start_.erase(0, count);
    return count;
  }

  uint64_t stored_bytes() const override { return stream_->stored_bytes(); }

 private:
  std::unique_ptr<ByteStream> stream_;
  std::string start_;
};

}  // namespace

std::unique_ptr<ByteStream> OpenByteStream(const InputFile& file,
                                           const std::atomic<bool>& abandoned, PipePauses* pauses) {
  if (file.frame != nullptr) return file.frame->Open(file.bytes);
  auto stream =
      std::make_unique<PeekedStream>(std::make_unique<FileStream>(file, abandoned, pauses));
  if (stream->StartsWith(kParquetSignature) && TheParquetOpener() && !file.is_pipe)
    return TheParquetOpener()(file)->Open(file.bytes);
  if (stream->StartsWith("\x1f\x8b")) {
    stream = std::make_unique<PeekedStream>(std::make_unique<GzipStream>(std::move(stream)));
  } else if (stream->StartsWith("\x28\xb5\x2f\xfd") || stream->StartsWith("\x50\x2a\x4d\x18")) {
    // The second is the skippable frame that pzstd starts with.
    stream = std::make_unique<PeekedStream>(std::make_unique<ZstdStream>(std::move(stream)));
  }
  const bool big_endian = stream->StartsWith("\xfe\xff") || stream->HasZerosAt(0);
  if (big_endian || stream->StartsWith("\xff\xfe") || stream->HasZerosAt(1))
    return std::make_unique<Utf16Stream>(std::move(stream), big_endian);
  return stream;
}

}  // namespace rowmill
