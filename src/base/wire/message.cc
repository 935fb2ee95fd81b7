#include "base/wire/message.h"

#include <algorithm>
#include <utility>

#include "base/math.h"

namespace rowmill {

size_t Message::size() const {
  size_t total = 0;
  for (const Piece& piece : pieces) total += piece.bytes.size();
  return total;
}

std::string Flatten(const Message& message) {
  std::string bytes;
  for (const Message::Piece& piece : message.pieces) bytes += piece.bytes;
  return bytes;
}

Message Unflatten(std::string bytes) {
  const auto owner = std::make_shared<const std::string>(std::move(bytes));
  return {{{*owner, owner}}};
}

void Writer::Reserve(size_t bytes) {
  block_.reset(new char[bytes]);
  block_size_ = bytes;
  used_ = 0;
}

void Writer::Append(const Message& more) {
  message_.Append(more);
  block_size_ = 0;  // The last piece is no longer ours to extend, so the next value starts a block.
}

Writer& Writer::PutBytes(std::string_view bytes) {
  std::ranges::copy(bytes, Extend(bytes.size(), 1));
  return *this;
}

char* Writer::Extend(size_t bytes, size_t alignment) {
  if (bytes == 0) return nullptr;
  size_t start = RoundUp(used_, alignment);
  if (start + bytes > block_size_) {
    // Blocks grow with the number of pieces, not with the last block's size. Only a few bytes
    // follow a block of rows, and a server keeps its replies.
    block_size_ = std::max(bytes, size_t{256} << std::min<size_t>(message_.pieces.size(), 8));
    block_.reset(new char[block_size_]);
    start = 0;
  }
  char* room = block_.get() + start;
  if (start != 0 && start == used_) {
    std::string_view& last = message_.pieces.back().bytes;
    last = {last.data(), last.size() + bytes};
  } else {
    message_.pieces.push_back({{room, bytes}, block_});
  }
  used_ = start + bytes;
  return room;
}

size_t Reader::GetCount(size_t bytes_each) {
  const auto count = Get<uint64_t>();
  if (count > left_ / bytes_each) throw BadMessage("a count is larger than the message");
  return count;
}

std::string Reader::GetString() {
  std::string text(GetCount(1), '\0');
  Read(text.data(), text.size());
  return text;
}

void Reader::Read(void* out, size_t bytes) {
  if (bytes > left_) throw BadMessage("it ends early");
  left_ -= bytes;
  for (size_t done = 0; done < bytes;) {
    const std::string_view piece = message_.pieces[piece_].bytes;
    const size_t count = piece.copy(static_cast<char*>(out) + done, bytes - done, offset_);
    done += count;
    offset_ += count;
    if (offset_ < piece.size()) break;
    ++piece_;
    offset_ = 0;
  }
}

void Reader::ExpectEnd() const {
  if (left_ != 0) throw BadMessage("it goes on past its end");
}

}  // namespace rowmill
