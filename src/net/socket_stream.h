// Reads and writes a connection.
#pragma once

#include <openssl/types.h>

#include <cstddef>
#include <memory>
#include <span>
#include <string>
#include <string_view>

namespace rowmill::net {

// A server's certificate and key, for TLS 1.2 and later.
class TlsContext {
 public:
  // Both files are PEM, and the first may hold a chain. Throws an InputError that names the file.
  TlsContext(const std::string& certificate_file, const std::string& key_file);

  SSL_CTX* get() const { return context_.get(); }

 private:
  std::shared_ptr<SSL_CTX> context_;
};

// The server's end of a connection, in clear or through TLS. No call blocks.
class SocketStream {
 public:
  // What the socket must become before the same call can get further.
  enum class Wait { kNothing, kReadable, kWritable, kClosed };
  struct Result {
    size_t bytes = 0;  // Not 0 exactly when there is nothing to wait for.
    Wait wait = Wait::kNothing;
  };
  // A read with this much room leaves nothing behind in TLS's buffer, where no wait would see it.
  static constexpr size_t kReadBytes = size_t{64} << 10;

  // Borrows `socket`, which must not block. `tls` is null for a connection in clear.
  SocketStream(int socket, const TlsContext* tls);

  // The first reads carry out the handshake.
  Result Read(std::span<char, kReadBytes> out);
  // May take only the first of the bytes.
  Result Write(std::string_view bytes);
  // Tells the client that nothing more will come. Later reads give bytes that are not decrypted.
  void EndWriting();

  bool is_in_handshake() const;

 private:
  Result ResultOfTls(int count) const;

  int socket_;
  std::unique_ptr<SSL, void (*)(SSL*)> tls_;
};

}  // namespace rowmill::net
