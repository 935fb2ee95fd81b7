// Counts the bytes that one thread writes and another reads, in whole cache lines.
//
// It stands in for ThreadSanitizer's library, so a program that was built with -fsanitize=thread
// tells it of every access. A line counts once for each thread that reads it after another's write,
// as if no cache ever lost a line. Atomic operations do not count. The total is written, at exit,
// to the file that $ROWMILL_SHARING names.

#include <sys/mman.h>

#include <atomic>
#include <cstdint>
#include <cstdio>
#include <cstdlib>

namespace {

constexpr uintptr_t kLineBytes = 64;

// For each line, a bit for each of the first 32 threads that has its latest contents. A line that
// no thread has written has none.
uint32_t* holders = nullptr;
std::atomic<uint32_t> threads = 0;
std::atomic<uint64_t> lines_moved = 0;
[[gnu::tls_model("initial-exec")]] thread_local uint32_t own_bit = 0;

template <bool kWrites>
void Access(const void* address, size_t bytes) {
  if (holders == nullptr || bytes == 0) return;
  if (own_bit == 0) own_bit = 1U << threads++ % 32;
  const auto first = reinterpret_cast<uintptr_t>(address);
  for (uintptr_t line = first / kLineBytes; line <= (first + bytes - 1) / kLineBytes; ++line) {
    const std::atomic_ref held_by(holders[line]);
    const uint32_t before = held_by.load(std::memory_order_relaxed);
    if (kWrites && before != own_bit) held_by.store(own_bit, std::memory_order_relaxed);
    if (kWrites || before == 0 || (before & own_bit) != 0) continue;
    held_by |= own_bit;
    ++lines_moved;
  }
}

[[gnu::constructor]] void Begin() {
  constexpr size_t kAddresses = size_t{1} << 47;
  void* memory = mmap(nullptr, kAddresses / kLineBytes * sizeof(uint32_t), PROT_READ | PROT_WRITE,
                      MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
  if (memory == MAP_FAILED) std::abort();
  holders = static_cast<uint32_t*>(memory);
}

[[gnu::destructor]] void End() {
  const char* path = std::getenv("ROWMILL_SHARING");
  std::FILE* file = path != nullptr ? std::fopen(path, "w") : nullptr;
  if (file == nullptr || std::fprintf(file, "%lu\n", lines_moved * kLineBytes) < 0 ||
      std::fclose(file) != 0) {
    std::abort();
  }
}

}  // namespace

// The compiler and the C library have chosen these names.
// NOLINTBEGIN
#define ROWMILL_ACCESSES(bytes)                                   \
  void __tsan_read##bytes(void* at) { Access<false>(at, bytes); } \
  void __tsan_write##bytes(void* at) { Access<true>(at, bytes); }

#define ROWMILL_CHANGE(bits, name, builtin)                                               \
  uint##bits##_t __tsan_atomic##bits##_##name(uint##bits##_t* at, uint##bits##_t value) { \
    return builtin(at, value, __ATOMIC_SEQ_CST);                                          \
  }

#define ROWMILL_COMPARE(bits, strength)                                                           \
  bool __tsan_atomic##bits##_compare_exchange_##strength(uint##bits##_t* at, uint##bits##_t* old, \
                                                         uint##bits##_t now) {                    \
    return __atomic_compare_exchange_n(at, old, now, false, __ATOMIC_SEQ_CST, __ATOMIC_SEQ_CST);  \
  }

#define ROWMILL_ATOMICS(bits)                                     \
  uint##bits##_t __tsan_atomic##bits##_load(uint##bits##_t* at) { \
    return __atomic_load_n(at, __ATOMIC_SEQ_CST);                 \
  }                                                               \
  ROWMILL_CHANGE(bits, store, __atomic_exchange_n)                \
  ROWMILL_CHANGE(bits, exchange, __atomic_exchange_n)             \
  ROWMILL_CHANGE(bits, fetch_add, __atomic_fetch_add)             \
  ROWMILL_CHANGE(bits, fetch_sub, __atomic_fetch_sub)             \
  ROWMILL_CHANGE(bits, fetch_and, __atomic_fetch_and)             \
  ROWMILL_CHANGE(bits, fetch_or, __atomic_fetch_or)               \
  ROWMILL_COMPARE(bits, strong)                                   \
  ROWMILL_COMPARE(bits, weak)

#pragma GCC visibility push(default)
extern "C" {

ROWMILL_ACCESSES(1)
ROWMILL_ACCESSES(2)
ROWMILL_ACCESSES(4)
ROWMILL_ACCESSES(8)
ROWMILL_ACCESSES(16)
void __tsan_read_range(void* at, size_t bytes) { Access<false>(at, bytes); }
void __tsan_write_range(void* at, size_t bytes) { Access<true>(at, bytes); }

ROWMILL_ATOMICS(8)
ROWMILL_ATOMICS(16)
ROWMILL_ATOMICS(32)
ROWMILL_ATOMICS(64)
void __tsan_atomic_thread_fence() { std::atomic_thread_fence(std::memory_order_seq_cst); }

void __tsan_init() {}
void __tsan_func_entry() {}
void __tsan_func_exit() {}
void __tsan_vptr_update() {}

// The compiler leaves these calls alone. The C library has each under a second name.
void* Move(void* to, const void* from, size_t bytes, size_t room) asm("__memmove_chk");
void* Fill(void* to, int value, size_t bytes, size_t room) asm("__memset_chk");

void* memmove(void* to, const void* from, size_t bytes) {
  Access<false>(from, bytes);
  Access<true>(to, bytes);
  return Move(to, from, bytes, bytes);
}
void* memcpy(void* to, const void* from, size_t bytes) __attribute__((alias("memmove")));
void* memset(void* to, int value, size_t bytes) {
  Access<true>(to, bytes);
  return Fill(to, value, bytes, bytes);
}
}
#pragma GCC visibility pop
// NOLINTEND
