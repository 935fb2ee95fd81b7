// The framing of TFRecord files, which TensorBoard's events share: a 64-bit length, its checksum,
// the payload, and the payload's checksum.
#pragma once

#include <cstddef>
#include <cstdint>
#include <string_view>

namespace rowmill::data {

inline constexpr size_t kFrameHeaderBytes = 12;

uint32_t MaskedCrc(std::string_view bytes);

// Whether `bytes` start with a length and its right checksum.
bool StartsWithFrame(std::string_view bytes);

// Takes the first frame off `bytes` and returns its payload and checksum, or nothing if the frame
// is not whole yet. Throws a DamagedStream for a bad or oversized length.
std::string_view TakeFrame(std::string_view& bytes);

}  // namespace rowmill::data
