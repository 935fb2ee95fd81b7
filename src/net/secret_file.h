// Reads a secret from a file.
#pragma once

#include <string>
#include <string_view>

namespace rowmill::net {

// The contents of a file that holds a key or a token. Throws an InputError, in which `what` names
// the secret, if the file is missing or if every user of the machine can read it.
std::string ReadSecretFile(const std::string& path, std::string_view what);

}  // namespace rowmill::net
