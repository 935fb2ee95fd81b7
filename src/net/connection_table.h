// Tracks the open connections of an HTTP server.
#pragma once

#include <atomic>
#include <condition_variable>
#include <cstddef>
#include <list>
#include <mutex>

#include "net/http_limits.h"

namespace rowmill::net {

// Holds an HTTP server's connections to its limits on their number, time and memory. Thread-safe.
//
// It cuts a connection off by shutting its socket down. That ends any wait on the socket, so the
// connection needs neither a timer nor a lock of its own.
class ConnectionTable {
 public:
  // In every phase but kComputing, the connection waits for its client.
  enum class Phase { kIdle, kHeader, kBody, kComputing, kWriting, kLingering };
  // After kTooSlow and kOverloaded the socket can still be written to, to tell the client why.
  enum class Cut { kNone, kTooSlow, kOverloaded, kClosed };

  // One connection. It starts idle, and must be destroyed before its socket is closed.
  class Entry {
   public:
    // If the table is full, this closes the connection that has waited longest for its client.
    Entry(ConnectionTable& table, int socket);
    Entry(const Entry&) = delete;
    Entry& operator=(const Entry&) = delete;
    ~Entry();

    // A change of phase starts that phase's clock. If `bytes` takes the table over its limit, the
    // connections that have held most for longest are cut, and this may be one of them.
    void Update(Phase phase, size_t bytes);
    Cut cut() const { return cut_; }

   private:
    friend class ConnectionTable;

    ConnectionTable& table_;
    const int socket_;
    std::list<Entry*>::iterator place_;
    Phase phase_ = Phase::kIdle;
    double since_;
    size_t bytes_ = 0;
    std::atomic<Cut> cut_ = Cut::kNone;
  };

  explicit ConnectionTable(const HttpLimits& limits) : limits_(limits) {}

  // Cuts the connections whose time is up.
  void CutOverdue();
  // Closes the connection that has waited longest for its client, if there is one.
  void CloseOldest();

  // Shortens the time limits, and returns when there is no connection left. CutOverdue must go on
  // being called meanwhile.
  void Drain();
  bool is_draining() const { return is_draining_; }

 private:
  // These need the mutex.
  double DeadlineOf(const Entry& entry) const;
  void CloseOldestLocked();
  void FreeMemory(Entry& growing);
  void CutOff(Entry& entry, Cut cause);

  const HttpLimits limits_;
  std::mutex mutex_;
  std::condition_variable emptied_;
  std::list<Entry*> entries_;  // In the order in which they entered their phases.
  size_t open_ = 0;            // Those that are not cut as kClosed.
  size_t computing_ = 0;
  size_t bytes_ = 0;
  std::atomic<bool> is_draining_ = false;
  double drained_from_ = 0;
};

}  // namespace rowmill::net
