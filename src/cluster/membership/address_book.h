// Finds the addresses of a job's servers.
#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "cluster/membership/discovery.h"

namespace rowmill::cluster {

// Where the servers are: as the launcher listed them, or else as each has written in a folder that
// all tasks see. A restarted server may then come back anywhere, and no port is fixed in advance.
class AddressBook {
 public:
  AddressBook(const Placement& placement, std::string folder);
  AddressBook(const AddressBook&) = delete;
  AddressBook& operator=(const AddressBook&) = delete;
  ~AddressBook();

  bool is_fixed() const { return !listed_.empty(); }
  // Empty if the server has not said yet. One thread at a time.
  std::string Find(uint32_t server);
  // The address is withdrawn when this object is destroyed.
  void Announce(uint32_t server, const std::string& address);

 private:
  struct Entry {
    std::string address;
    double read_at = 0;
  };

  std::string PathOf(uint32_t server) const;

  std::vector<net::Address> listed_;
  std::string folder_;
  std::string tag_;
  std::vector<Entry> entries_;
  std::string announced_path_;
};

}  // namespace rowmill::cluster
