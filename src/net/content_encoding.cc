#include "net/content_encoding.h"

#include <brotli/decode.h>
#include <zlib.h>

#include <array>
#include <cstdint>
#include <memory>
#include <new>

#include "base/text.h"
#include "net/http_message.h"

namespace rowmill::net {
namespace {

using DecodedPiece = std::array<uint8_t, 16 << 10>;

void AppendDecoded(const DecodedPiece& piece, size_t unused, size_t limit, std::string& out) {
  const size_t size = piece.size() - unused;
  if (out.size() + size > limit) throw HttpError::BodyTooLarge(limit);
  out.append(reinterpret_cast<const char*>(piece.data()), size);
}

std::string Inflate(std::string& body, size_t limit) {
  constexpr int kGzipOrZlibHeader = 32;
  z_stream stream{};
  if (inflateInit2(&stream, MAX_WBITS + kGzipOrZlibHeader) != Z_OK) throw std::bad_alloc();
  const std::unique_ptr<z_stream, decltype(&inflateEnd)> owner(&stream, inflateEnd);
  stream.next_in = reinterpret_cast<uint8_t*>(body.data());
  stream.avail_in = static_cast<uInt>(body.size());
  std::string out;
  DecodedPiece piece;
  while (true) {
    stream.next_out = piece.data();
    stream.avail_out = piece.size();
    const int status = inflate(&stream, Z_NO_FLUSH);
    if (status != Z_OK && status != Z_STREAM_END)
      throw HttpError(400, "the body's gzip or deflate data is damaged");
    AppendDecoded(piece, stream.avail_out, limit, out);
    if (status == Z_OK) continue;
    if (stream.avail_in == 0) return out;
    inflateReset(&stream);  // gzip data may have several members.
  }
}

std::string DecodeBrotli(const std::string& body, size_t limit) {
  const std::unique_ptr<BrotliDecoderState, decltype(&BrotliDecoderDestroyInstance)> state(
      BrotliDecoderCreateInstance(nullptr, nullptr, nullptr), BrotliDecoderDestroyInstance);
  if (state == nullptr) throw std::bad_alloc();
  const auto* input = reinterpret_cast<const uint8_t*>(body.data());
  size_t unread = body.size();
  std::string out;
  DecodedPiece piece;
  while (true) {
    uint8_t* output = piece.data();
    size_t unused = piece.size();
    const BrotliDecoderResult result =
        BrotliDecoderDecompressStream(state.get(), &unread, &input, &unused, &output, nullptr);
    AppendDecoded(piece, unused, limit, out);
    if (result == BROTLI_DECODER_RESULT_SUCCESS && unread == 0) return out;
    if (result != BROTLI_DECODER_RESULT_NEEDS_MORE_OUTPUT)
      throw HttpError(400, "the body's br data is damaged");
  }
}

}  // namespace

std::string DecodeBody(std::string body, std::string_view encoding, size_t limit) {
  const std::string name = Lower(encoding);
  if (name.empty() || name == "identity") return body;
  if (name == "gzip" || name == "deflate") return Inflate(body, limit);
  if (name == "br") return DecodeBrotli(body, limit);
  throw HttpError(415, fmt::format("Content-Encoding: it is '{}', but must be gzip, deflate or br",
                                   Printable(encoding)));
}

}  // namespace rowmill::net
