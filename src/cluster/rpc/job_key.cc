#include "cluster/rpc/job_key.h"

#include <fcntl.h>
#include <fmt/ranges.h>
#include <openssl/crypto.h>
#include <openssl/evp.h>
#include <openssl/hmac.h>
#include <openssl/pem.h>
#include <openssl/rand.h>
#include <openssl/x509.h>
#include <unistd.h>

#include <array>
#include <cerrno>
#include <filesystem>
#include <memory>
#include <span>

#include "base/error.h"
#include "base/os/descriptor.h"
#include "base/text.h"
#include "io/file_system.h"
#include "net/secret_file.h"

namespace rowmill::cluster {
namespace {

constexpr size_t kShortestSecret = 16;

const unsigned char* Unsigned(std::string_view bytes) {
  return reinterpret_cast<const unsigned char*>(bytes.data());
}

std::string Hex(std::string_view bytes) {
  return fmt::format("{:02x}", fmt::join(std::span(Unsigned(bytes), bytes.size()), ""));
}

void RequireOpenSsl(bool worked) {
  if (!worked) throw Error("OpenSSL cannot make the job's credentials");
}

template <class Write>
std::string Pem(const Write& write) {
  const std::unique_ptr<BIO, decltype(&BIO_free)> memory(BIO_new(BIO_s_mem()), BIO_free);
  RequireOpenSsl(memory != nullptr && write(memory.get()) == 1);
  std::string text(BIO_ctrl_pending(memory.get()), '\0');
  BIO_read(memory.get(), text.data(), static_cast<int>(text.size()));
  return text;
}

}  // namespace

JobKey::JobKey(std::string_view secret, std::string_view source) : secret_(Trim(secret)) {
  if (secret_.size() < kShortestSecret) {
    throw InputError(
        "{}: a job key needs at least {} characters. Make one with: openssl rand -hex 32", source,
        kShortestSecret);
  }
}

std::string JobKey::NewSecret() {
  std::string bytes(32, '\0');
  RequireOpenSsl(RAND_bytes(reinterpret_cast<unsigned char*>(bytes.data()),
                            static_cast<int>(bytes.size())) == 1);
  return Hex(bytes);
}

JobKey JobKey::FromFile(const std::string& path) {
  return {net::ReadSecretFile(path, "job key"), path};
}

JobKey JobKey::FromFileOrNew(const std::string& path) {
  if (io::SystemFiles().Open(path) != nullptr) return FromFile(path);
  io::SystemFiles().MakeFolders(std::filesystem::absolute(path).parent_path());
  // A link appears whole, and fails if the name is taken, on network file systems too.
  std::string partial = path + ".XXXXXX";
  const Descriptor file(mkostemp(partial.data(), O_CLOEXEC));
  if (file) file.Write(NewSecret() + '\n', partial);
  const bool is_made = file && fsync(file.get()) == 0 && link(partial.c_str(), path.c_str()) == 0;
  const int failure = errno;
  if (file) unlink(partial.c_str());
  if (is_made || failure == EEXIST) return FromFile(path);
  throw InputError("{}: cannot create: {}. Give the key in --key-file or ROWMILL_KEY", path,
                   SystemMessage(failure));
}

std::string JobKey::Derive(std::string_view purpose) const {
  std::array<unsigned char, 32> digest{};
  RequireOpenSsl(HMAC(EVP_sha256(), secret_.data(), static_cast<int>(secret_.size()),
                      Unsigned(purpose), purpose.size(), digest.data(), nullptr) != nullptr);
  return {digest.begin(), digest.end()};
}

std::string JobKey::Proof(std::string_view side, uint16_t port) const {
  return Hex(Derive(fmt::format("rowmill {} {}", side, port)));
}

bool JobKey::IsSameProof(std::string_view proof, std::string_view expected) {
  return proof.size() == expected.size() &&
         CRYPTO_memcmp(proof.data(), expected.data(), proof.size()) == 0;
}

// An Ed25519 key is any 32 bytes, and its signatures have no random part.
JobKey::TlsIdentity JobKey::Identity() const {
  const std::string seed = Derive("rowmill tls");
  const std::unique_ptr<EVP_PKEY, decltype(&EVP_PKEY_free)> key(
      EVP_PKEY_new_raw_private_key(EVP_PKEY_ED25519, nullptr, Unsigned(seed), seed.size()),
      EVP_PKEY_free);
  const std::unique_ptr<X509, decltype(&X509_free)> owner(X509_new(), X509_free);
  X509* certificate = owner.get();
  RequireOpenSsl(key != nullptr && certificate != nullptr);
  X509_NAME* name = X509_get_subject_name(certificate);
  RequireOpenSsl(
      ASN1_INTEGER_set(X509_get_serialNumber(certificate), 1) == 1 &&
      ASN1_TIME_set_string_X509(X509_getm_notBefore(certificate), "20000101000000Z") == 1 &&
      ASN1_TIME_set_string_X509(X509_getm_notAfter(certificate), "99991231235959Z") == 1 &&
      X509_NAME_add_entry_by_txt(name, "CN", MBSTRING_ASC, Unsigned(TlsIdentity::kName), -1, -1,
                                 0) == 1 &&
      X509_set_issuer_name(certificate, name) == 1 &&
      X509_set_pubkey(certificate, key.get()) == 1 &&
      X509_sign(certificate, key.get(), nullptr) > 0);
  return {Pem([&](BIO* out) {
            return PEM_write_bio_PrivateKey(out, key.get(), nullptr, nullptr, 0, nullptr, nullptr);
          }),
          Pem([&](BIO* out) { return PEM_write_bio_X509(out, certificate); })};
}

}  // namespace rowmill::cluster
