#include "cluster/membership/address_book.h"

#include <utility>

#include "base/error.h"
#include "base/hash.h"
#include "base/os/clock.h"
#include "io/file_system.h"

namespace rowmill::cluster {

AddressBook::AddressBook(const Placement& placement, std::string folder)
    : listed_(placement.server_addresses),
      folder_(std::move(folder)),
      tag_(placement.tag),
      entries_(placement.servers + placement.graph_servers) {}

AddressBook::~AddressBook() {
  if (!announced_path_.empty()) io::SystemFiles().Remove(announced_path_);
}

std::string AddressBook::PathOf(uint32_t server) const {
  return io::JoinPath(
      folder_, fmt::format(".server-{}-{:08x}", server, static_cast<uint32_t>(HashText(tag_))));
}

std::string AddressBook::Find(uint32_t server) {
  constexpr double kFreshSeconds = 0.25;
  if (is_fixed()) return listed_[server].ToString();
  Entry& entry = entries_[server];
  if (entry.address.empty() || Now() > entry.read_at + kFreshSeconds) {
    entry.read_at = Now();
    try {
      if (const auto file = io::SystemFiles().Open(PathOf(server)))
        entry.address = net::Address::Parse(io::ReadAll(*file), "").ToString();
    } catch (const Error&) {
      // It is being replaced. The last address serves until the next look.
    }
  }
  return entry.address;
}

void AddressBook::Announce(uint32_t server, const std::string& address) {
  if (is_fixed()) return;
  io::SystemFiles().MakeFolders(folder_);
  io::SystemFiles().WriteAtomically(PathOf(server), address);
  announced_path_ = PathOf(server);
}

}  // namespace rowmill::cluster
