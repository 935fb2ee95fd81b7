#include "data/byte_stream.h"

#include <fcntl.h>
#include <isa-l/igzip_lib.h>
#include <poll.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <string>
#include <vector>

#include "base/descriptor.h"
#include "base/interrupt.h"

namespace rowmill {
namespace {

class FileStream final : public ByteStream {
 public:
  FileStream(const InputFile& input, const std::atomic<bool>& abandoned)
      : input_(input),
        abandoned_(abandoned),
        // Without O_NONBLOCK, opening a named pipe waits for a writer and cannot be interrupted.
        file_(input.path == "-" ? fcntl(STDIN_FILENO, F_DUPFD_CLOEXEC, 0)
                                : open(input.path.c_str(), O_RDONLY | O_CLOEXEC | O_NONBLOCK)) {
    if (!file_) throw InputError("{}: cannot open: {}", input.name(), SystemMessage(errno));
    posix_fadvise(file_.get(), 0, 0, POSIX_FADV_SEQUENTIAL);
  }

  // The first bytes, which Read will still return.
  std::string_view Peek(size_t bytes) {
    for (char byte = 0; peeked_.size() < bytes && ReadFile({&byte, 1}) == 1;) peeked_ += byte;
    return peeked_;
  }

  size_t Read(std::span<char> out) override {
    if (peeked_.empty()) return ReadFile(out);
    const size_t count = peeked_.copy(out.data(), out.size());
    peeked_.erase(0, count);
    return count;
  }

  uint64_t stored_bytes() const override { return position_; }

 private:
  size_t ReadFile(std::span<char> out) {
    constexpr int kPollMilliseconds = 100;
    while (true) {
      pollfd readable{file_.get(), POLLIN, 0};
      if (input_.is_pipe && poll(&readable, 1, kPollMilliseconds) <= 0) {
        if (abandoned_ || InterruptRequested()) throw Interrupted("interrupted");
        continue;
      }
      const ssize_t got = read(file_.get(), out.data(), out.size());
      if (got < 0 && (errno == EINTR || errno == EAGAIN)) continue;
      if (got < 0) throw Error("{}: cannot read: {}", input_.name(), SystemMessage(errno));
      position_ += static_cast<uint64_t>(got);
      return static_cast<size_t>(got);
    }
  }

  InputFile input_;
  const std::atomic<bool>& abandoned_;
  Descriptor file_;
  std::string peeked_;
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
      const bool has_input = Refill();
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

}  // namespace

std::unique_ptr<ByteStream> OpenByteStream(const InputFile& file,
                                           const std::atomic<bool>& abandoned) {
  auto stream = std::make_unique<FileStream>(file, abandoned);
  if (stream->Peek(2) == "\x1f\x8b") return std::make_unique<GzipStream>(std::move(stream));
  return stream;
}

}  // namespace rowmill
