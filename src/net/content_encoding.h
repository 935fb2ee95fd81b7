// Decompresses the body of a request.
#pragma once

#include <cstddef>
#include <string>
#include <string_view>

namespace rowmill::net {

// Undoes a Content-Encoding: gzip, deflate, br or none. Throws an HttpError for any other, for
// damaged data, and as soon as the result has more than `limit` bytes.
std::string DecodeBody(std::string body, std::string_view encoding, size_t limit);

}  // namespace rowmill::net
