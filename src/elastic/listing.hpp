#pragma once

#include <atomic>
#include <thread>

#include "bootstrap/bootstrap_store.hpp"
#include "elastic/messages.hpp"

namespace tutti::elastic {

/// Keeps a member in the store's member list, on a thread of its own. If a TCP store has lost its server and this host
/// has its address, it serves the store too.
class Listing {
 public:
  /// `server` is the job's store, if this process serves that already.
  Listing(bootstrap::Job job, const Contact& contact, std::unique_ptr<stores::TcpServer> server);
  Listing(const Listing&) = delete;
  Listing& operator=(const Listing&) = delete;
  ~Listing();

  /// Says where the member now stands in its group. Only the first `max_listed_members` ranks are listed.
  void set_position(int rank, int size) noexcept;

 private:
  struct Position {
    bool operator==(const Position&) const = default;

    int rank;
    int size;
  };

  void run() noexcept;
  void renew(Position position);
  bool renew_in(bootstrap::BootstrapStore& store, Position position) const;
  void withdraw() const;
  void blank_own_entry(std::vector<Contact>& members) const noexcept;

  bootstrap::Job job_;
  const Contact contact_;
  std::atomic<Position> position_{{.rank = max_listed_members, .size = 0}};
  Doorbell moved_;
  Doorbell stop_;
  const Deadline until_stopped_{.deadline = never, .cancel_fd = stop_.fd()};

  std::unique_ptr<stores::TcpServer> server_;
  std::unique_ptr<bootstrap::BootstrapStore> named_;  // The store that the job's settings lead to.
  std::unique_ptr<bootstrap::BootstrapStore>
      served_;  // That of `server_`, which differs if the name has several addresses.
  bool is_listed_ = false;
  std::thread thread_;
};

}  // namespace tutti::elastic
