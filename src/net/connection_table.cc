#include "net/connection_table.h"

#include <sys/socket.h>

#include <algorithm>
#include <cmath>
#include <utility>

#include "base/os/clock.h"

namespace rowmill::net {

ConnectionTable::Entry::Entry(ConnectionTable& table, int socket)
    : table_(table), socket_(socket), since_(Now()) {
  const std::lock_guard lock(table_.mutex_);
  if (table_.open_ >= table_.limits_.connections) table_.CloseOldestLocked();
  place_ = table_.entries_.insert(table_.entries_.end(), this);
  ++table_.open_;
}

ConnectionTable::Entry::~Entry() {
  const std::lock_guard lock(table_.mutex_);
  table_.entries_.erase(place_);
  table_.bytes_ -= bytes_;
  if (cut_ != Cut::kClosed) --table_.open_;
  if (phase_ == Phase::kComputing) --table_.computing_;
  if (table_.entries_.empty()) table_.emptied_.notify_all();
}

void ConnectionTable::Entry::Update(Phase phase, size_t bytes) {
  const std::lock_guard lock(table_.mutex_);
  if (phase != phase_) {
    if (phase_ == Phase::kComputing) --table_.computing_;
    if (phase == Phase::kComputing) ++table_.computing_;
    phase_ = phase;
    since_ = Now();
    table_.entries_.splice(table_.entries_.end(), table_.entries_, place_);
  }
  table_.bytes_ -= std::exchange(bytes_, bytes);
  table_.bytes_ += bytes;
  // Requests that wait for a thread leave some places, so that a health check always finds one.
  const size_t places = table_.limits_.connections;
  if (phase == Phase::kComputing && table_.computing_ > places - places / 8)
    table_.CutOff(*this, Cut::kOverloaded);
  table_.FreeMemory(*this);
}

void ConnectionTable::CutOverdue() {
  const std::lock_guard lock(mutex_);
  const double now = Now();
  for (Entry* entry : entries_) {
    if (now >= DeadlineOf(*entry)) CutOff(*entry, Cut::kTooSlow);
  }
}

void ConnectionTable::CloseOldest() {
  const std::lock_guard lock(mutex_);
  CloseOldestLocked();
}

void ConnectionTable::Drain() {
  std::unique_lock lock(mutex_);
  drained_from_ = Now();
  is_draining_ = true;
  emptied_.wait(lock, [this] { return entries_.empty(); });
}

double ConnectionTable::DeadlineOf(const Entry& entry) const {
  // Time enough to read a request that has been sent already, and to write a late response.
  constexpr double kLastReadSeconds = 0.1;
  constexpr double kLastWriteSeconds = 1;
  const double stop = is_draining_ ? drained_from_ : HUGE_VAL;
  const double last = stop + limits_.stop_seconds;
  switch (entry.phase_) {
    case Phase::kIdle:
      return std::min(entry.since_ + limits_.idle_seconds, stop + kLastReadSeconds);
    case Phase::kHeader:
      return std::min(entry.since_ + limits_.header_seconds, last);
    case Phase::kBody:
    case Phase::kLingering:
      return std::min(entry.since_ + limits_.body_seconds, last);
    case Phase::kWriting:
      return std::min(entry.since_ + limits_.write_seconds,
                      std::max(last, entry.since_ + kLastWriteSeconds));
    case Phase::kComputing:
      break;
  }
  return HUGE_VAL;
}

void ConnectionTable::CloseOldestLocked() {
  const auto oldest = std::ranges::find_if(entries_, [](const Entry* entry) {
    return entry->phase_ != Phase::kComputing && entry->cut_ != Cut::kClosed;
  });
  if (oldest != entries_.end()) CutOff(**oldest, Cut::kClosed);
}

// The total was within the limit before `growing` grew, so cutting that one is always enough.
void ConnectionTable::FreeMemory(Entry& growing) {
  while (bytes_ > limits_.buffered_bytes) {
    const double now = Now();
    const auto cost = [now](const Entry& entry) {
      return static_cast<double>(entry.bytes_) * (now - entry.since_);
    };
    Entry* worst = &growing;
    for (Entry* entry : entries_) {
      if (entry->phase_ != Phase::kComputing && cost(*entry) > cost(*worst)) worst = entry;
    }
    CutOff(*worst, Cut::kOverloaded);
  }
}

// The connection frees its buffers as soon as it wakes, so they stop counting here.
void ConnectionTable::CutOff(Entry& entry, Cut cause) {
  bytes_ -= std::exchange(entry.bytes_, 0);
  if (entry.cut_ == Cut::kClosed) return;
  const bool is_owed_a_reply = entry.phase_ == Phase::kHeader || entry.phase_ == Phase::kBody ||
                               entry.phase_ == Phase::kComputing;
  // One that has not acted on its first cut is stuck in a write, which only closing will end.
  entry.cut_ = is_owed_a_reply && entry.cut_ == Cut::kNone ? cause : Cut::kClosed;
  if (entry.cut_ == Cut::kClosed) --open_;
  // A request that has arrived whole waits on nothing. Its connection asks for the cut itself.
  if (entry.phase_ != Phase::kComputing)
    shutdown(entry.socket_, entry.cut_ == Cut::kClosed ? SHUT_RDWR : SHUT_RD);
}

}  // namespace rowmill::net
