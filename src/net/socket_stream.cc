#include "net/socket_stream.h"

#include <openssl/err.h>
#include <openssl/pem.h>
#include <openssl/ssl.h>
#include <sys/socket.h>

#include <algorithm>
#include <cerrno>
#include <climits>
#include <csignal>
#include <new>

#include "base/error.h"
#include "net/secret_file.h"

namespace rowmill::net {
namespace {

// The first of this thread's errors is the cause, and the others are its effects.
std::string TlsFailure() {
  const auto code = ERR_get_error();
  ERR_clear_error();
  if (ERR_SYSTEM_ERROR(code)) return SystemMessage(ERR_GET_REASON(code));
  const char* reason = ERR_reason_error_string(code);
  return reason != nullptr ? reason : "no reason is given";
}

SocketStream::Result ResultOfSystemCall(ssize_t count, SocketStream::Wait if_busy) {
  if (count > 0) return {static_cast<size_t>(count)};
  const bool is_busy = count < 0 && (errno == EAGAIN || errno == EINTR);
  return {0, is_busy ? if_busy : SocketStream::Wait::kClosed};
}

}  // namespace

TlsContext::TlsContext(const std::string& certificate_file, const std::string& key_file)
    : context_(SSL_CTX_new(TLS_server_method()), SSL_CTX_free) {
  if (context_ == nullptr) throw Error("OpenSSL cannot start: {}", TlsFailure());
  std::signal(SIGPIPE, SIG_IGN);  // OpenSSL writes to sockets without MSG_NOSIGNAL.
  SSL_CTX_set_min_proto_version(get(), TLS1_2_VERSION);
  SSL_CTX_set_options(get(), SSL_OP_NO_RENEGOTIATION);
  SSL_CTX_set_mode(get(), SSL_MODE_ENABLE_PARTIAL_WRITE | SSL_MODE_RELEASE_BUFFERS);
  SSL_CTX_set_session_cache_mode(get(), SSL_SESS_CACHE_OFF);  // Clients resume from tickets.
  if (SSL_CTX_use_certificate_chain_file(get(), certificate_file.c_str()) != 1) {
    throw InputError("{}: cannot use this as a certificate in PEM form: {}", certificate_file,
                     TlsFailure());
  }

  const std::string text = ReadSecretFile(key_file, "TLS key");
  const std::unique_ptr<BIO, decltype(&BIO_free)> source(
      BIO_new_mem_buf(text.data(), static_cast<int>(text.size())), BIO_free);
  std::string no_passphrase;  // Given none at all, OpenSSL would ask on the terminal.
  const std::unique_ptr<EVP_PKEY, decltype(&EVP_PKEY_free)> key(
      PEM_read_bio_PrivateKey(source.get(), nullptr, nullptr, no_passphrase.data()), EVP_PKEY_free);
  if (key == nullptr)
    throw InputError("{}: it must hold a private key in PEM form, with no passphrase", key_file);
  if (SSL_CTX_use_PrivateKey(get(), key.get()) != 1 || SSL_CTX_check_private_key(get()) != 1)
    throw InputError("{}: this is not the key of the certificate {}", key_file, certificate_file);
}

SocketStream::SocketStream(int socket, const TlsContext* tls)
    : socket_(socket), tls_(nullptr, SSL_free) {
  if (tls == nullptr) return;
  tls_.reset(SSL_new(tls->get()));
  if (tls_ == nullptr || SSL_set_fd(tls_.get(), socket) != 1) throw std::bad_alloc();
  SSL_set_accept_state(tls_.get());
}

SocketStream::Result SocketStream::Read(std::span<char, kReadBytes> out) {
  if (tls_ == nullptr)
    return ResultOfSystemCall(recv(socket_, out.data(), out.size(), 0), Wait::kReadable);
  ERR_clear_error();
  return ResultOfTls(SSL_read(tls_.get(), out.data(), static_cast<int>(out.size())));
}

SocketStream::Result SocketStream::Write(std::string_view bytes) {
  if (tls_ == nullptr) {
    return ResultOfSystemCall(send(socket_, bytes.data(), bytes.size(), MSG_NOSIGNAL),
                              Wait::kWritable);
  }
  ERR_clear_error();
  const auto size = static_cast<int>(std::min<size_t>(bytes.size(), INT_MAX));
  return ResultOfTls(SSL_write(tls_.get(), bytes.data(), size));
}

void SocketStream::EndWriting() {
  if (tls_ != nullptr) SSL_shutdown(tls_.get());
  tls_.reset();
  shutdown(socket_, SHUT_WR);
}

bool SocketStream::is_in_handshake() const {
  return tls_ != nullptr && SSL_is_init_finished(tls_.get()) == 0;
}

SocketStream::Result SocketStream::ResultOfTls(int count) const {
  if (count > 0) return {static_cast<size_t>(count)};
  const int error = SSL_get_error(tls_.get(), count);
  if (error == SSL_ERROR_WANT_READ) return {0, Wait::kReadable};
  return {0, error == SSL_ERROR_WANT_WRITE ? Wait::kWritable : Wait::kClosed};
}

}  // namespace rowmill::net
