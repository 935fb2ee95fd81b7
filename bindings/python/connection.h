// A Python process's connection to the servers of its job.
#pragma once

#include <unistd.h>

#include <memory>
#include <tuple>
#include <utility>

#include "bindings.h"
#include "cluster/client.h"
#include "cluster/rpc/grpc_transport.h"

namespace rowmill::python {

// Owns, for Python, something whose threads may need the GIL before they can end. A forked child
// has none of those threads, and so must not wait for them: it lets the object be.
template <class T>
class ProcessOwned {
 public:
  explicit ProcessOwned(std::unique_ptr<T> value) : value_(std::move(value)) {}
  ProcessOwned(const ProcessOwned&) = delete;
  ProcessOwned& operator=(const ProcessOwned&) = delete;
  ~ProcessOwned() {
    const nb::gil_scoped_release released;
    if (getpid() == process_) {
      value_.reset();
    } else {
      std::ignore = value_.release();
    }
  }

  T* operator->() const { return value_.get(); }

 private:
  pid_t process_ = getpid();
  std::unique_ptr<T> value_;
};

// A worker's link to its job's servers.
struct Link {
  Link(const cluster::GrpcOptions& key, const cluster::TaskConfig& config)
      : transport(cluster::MakeGrpcTransport(key)), client(*transport, config, CheckSignals) {}

  std::unique_ptr<cluster::Transport> transport;
  cluster::Client client;
};

using Connection = ProcessOwned<Link>;

}  // namespace rowmill::python
