// Reserves ports for a task.
#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "base/os/descriptor.h"
#include "jobs/spec/job_spec.h"

namespace rowmill::jobs {

// Free ports of this host, held so that no other task picks them until this is destroyed.
class PortReservation {
 public:
  // Where a fixed range is taken, it warns in the name of `task` and picks other ports.
  PortReservation(const std::vector<PortRequest>& requests, const std::string& task);

  const PortsByLabel& by_label() const { return by_label_; }

 private:
  enum class Choice : uint8_t { kFixed, kAny };

  bool Take(int64_t port, const std::string& label, Choice choice);

  PortsByLabel by_label_;
  std::vector<Descriptor> sockets_;
};

// The address at which other hosts reach this one. Empty if it has none.
std::string AddressForOtherHosts();

}  // namespace rowmill::jobs
