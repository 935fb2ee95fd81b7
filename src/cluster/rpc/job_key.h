// Authenticates the tasks of a job to each other.
#pragma once

#include <cstdint>
#include <string>
#include <string_view>

namespace rowmill::cluster {

// The secret that a job's tasks share. It is never sent: all that they show each other is derived.
class JobKey {
 public:
  // Throws an InputError that names `source` if the secret is too short.
  JobKey(std::string_view secret, std::string_view source);
  static std::string NewSecret();
  // Refuses a file that others can read.
  static JobKey FromFile(const std::string& path);
  // Makes the file first, unless it exists or another task is quicker.
  static JobKey FromFileOrNew(const std::string& path);

  // What the client or the server of a call shows. It is good for that side and port alone.
  std::string Proof(std::string_view side, uint16_t port) const;
  // Takes the same time wherever they differ.
  static bool IsSameProof(std::string_view proof, std::string_view expected);

  // Every task derives the same key pair and self-signed certificate, and trusts no other.
  struct TlsIdentity {
    static constexpr const char* kName = "rowmill-job";
    std::string private_key;
    std::string certificate;
  };
  TlsIdentity Identity() const;

 private:
  std::string Derive(std::string_view purpose) const;

  std::string secret_;
};

}  // namespace rowmill::cluster
