#pragma once

#include <unistd.h>

#include <functional>
#include <memory>
#include <tuple>
#include <utility>

#include "cluster/client.h"
#include "cluster/remote_table_store.h"

namespace rowmill::python {

// Owns something that has threads. A forked child has none of them, and so must not wait for them
// to end: it lets the object be.
template <class T>
class ProcessOwned {
 public:
  template <class... Args>
  explicit ProcessOwned(Args&&... args)
      : value_(std::make_unique<T>(std::forward<Args>(args)...)) {}
  ProcessOwned(ProcessOwned&&) = delete;
  ProcessOwned& operator=(ProcessOwned&&) = delete;
  ~ProcessOwned() {
    if (getpid() != process_) std::ignore = value_.release();
  }

  T& operator*() const { return *value_; }
  T* operator->() const { return value_.get(); }

 private:
  pid_t process_ = getpid();
  std::unique_ptr<T> value_;
};

// A worker's link to its job's servers.
struct Connection {
  Connection(std::unique_ptr<Node> node, const TaskConfig& config,
             std::function<void()> keep_waiting, bool in_step)
      : client(std::move(node), config, std::move(keep_waiting)), tables(*client, in_step) {}

  ProcessOwned<Client> client;
  RemoteTableStore tables;
};

}  // namespace rowmill::python
