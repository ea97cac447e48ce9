#pragma once

#include <set>

#include "store/backends/protocol.hpp"
#include "store/backends/table.hpp"

namespace tutti::stores {

/// What a store's server does, without its sockets: bytes from clients go in, and bytes for clients come out.
class ServerCore {
 public:
  /// A client's requests are left unread while it is owed this much, so one that never reads cannot fill the memory.
  static constexpr std::size_t backlog_bytes = 64 << 10;

  /// The state of one client. The caller owns it, and calls `forget` before destroying it.
  class Client {
   public:
    explicit Client(int id) noexcept : id_(id) {}
    Client(const Client&) = delete;
    Client& operator=(const Client&) = delete;
    ~Client() = default;

    /// Whether the client has shown that it speaks the protocol.
    [[nodiscard]] bool is_validated() const noexcept { return is_validated_; }

    std::string output;  ///< Replies, for the caller to take.

   private:
    friend class ServerCore;
    int id_;
    RequestParser parser_;
    bool is_validated_ = false;
    std::set<std::string> awaited_;
    std::optional<std::int64_t> barrier_size_;  // At a barrier: the count that its one key must reach.
  };

  /// Serves requests from `input` until that is empty or the client is owed `backlog_bytes`. Throws `Error` if the
  /// client must be dropped.
  void receive(Client& client, std::string_view& input);

  /// Ends the client's wait, if it has one, without a reply.
  void forget(Client& client);

  /// The ids of the clients whose waits have been answered since the last call.
  std::vector<int> take_woken() noexcept;

 private:
  void serve(Client& client, Request& request);
  void set(const std::string& key, std::string value);
  void wait(Client& client, const std::vector<std::string>& keys);
  void arrive(Client& client, const std::string& key, std::int64_t size);
  void wake(const std::string& key) noexcept;

  Table table_;
  std::map<std::string, std::set<Client*>> waiters_;
  std::vector<int> woken_;
};

}  // namespace tutti::stores
