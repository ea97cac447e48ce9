#pragma once

#include <unistd.h>

#include <mutex>

#include "store/backends/tcp_connection.hpp"

namespace tutti::stores {

/// A store that PyTorch or a `TcpServer` serves, with its keys named as PyTorch's client names them. It connects when
/// it must, so a call that throws `peer_lost` does not doom the next.
class TcpClient final : public StoreBackend {
 public:
  /// Finds the server's addresses, or throws. It is asked again if they fail, as a name may appear late or move.
  using Locate = std::function<std::vector<net::Address>(const Deadline&)>;

  enum class Server : std::uint8_t { anywhere, in_this_process };

  TcpClient(std::string name, Locate locate, Server server = Server::anywhere)
      : name_(std::move(name)),
        locate_(std::move(locate)),
        server_process_(server == Server::anywhere ? 0 : ::getpid()) {}

  [[nodiscard]] std::string describe() const override { return name_; }
  std::optional<std::string> get(const std::string& key, const Deadline& limit) override;
  void set(const std::string& key, const std::string& value, const Deadline& limit) override;
  std::string compare_set(const std::string& key, const std::string& expected, const std::string& desired,
                          const Deadline& limit) override;
  bool delete_key(const std::string& key, const Deadline& limit) override;
  std::int64_t add(const std::string& key, std::int64_t amount, const Deadline& limit) override;
  void append(const std::string& key, const std::string& value, const Deadline& limit) override;
  bool check(std::span<const std::string> keys, const Deadline& limit) override;
  std::optional<std::vector<std::string>> multi_get(std::span<const std::string> keys, const Deadline& limit) override;

  /// Connects to the server, unless this client has an idle connection.
  void reach(const Deadline& limit) { keep(take_connection(limit)); }
  /// Counts this client for a PyTorch server that waits for its `world_size`.
  void announce(const Deadline& limit);
  /// Whether the server has BARRIER, which that of PyTorch 2.10 lacks. The first call asks it.
  bool has_barrier(const Deadline& limit);
  /// Whether the server lives as long as this client does, so that it hangs up only when it is short of something.
  [[nodiscard]] bool owns_server() const noexcept { return server_process_ == ::getpid(); }

  // A connection can carry one wait, so each of these gives a socket of its own. The server sends it `all_present`
  // when the wait is over, and closing it ends the wait.
  Descriptor start_wait(std::span<const std::string> keys, const Deadline& limit);
  Descriptor start_barrier(const std::string& key, std::int64_t size, const Deadline& limit);

  /// The address that last answered, or else the first that was found, or else none.
  [[nodiscard]] net::Address server() const;

 private:
  std::vector<net::Address> candidates(const Deadline& limit);
  std::optional<TcpConnection> take_idle();
  TcpConnection take_connection(const Deadline& limit);
  void keep(TcpConnection connection);
  Fields round_trip(const Request& request, const Shape& reply, const Deadline& limit);
  void send_request(const Request& request, const Deadline& limit);
  Descriptor start(const Request& request, const Deadline& limit);

  const std::string name_;
  const Locate locate_;
  const pid_t server_process_;  // 0 unless this client was made with its server.

  mutable std::mutex mutex_;  // Never held while waiting.
  std::vector<TcpConnection> idle_;
  pid_t idle_process_ = ::getpid();  // In a forked child, the parent's connections are dead.
  std::optional<bool> has_barrier_;  // Empty until the server has been asked.
  std::vector<net::Address> addresses_;
  std::string why_no_address_;
  Instant located_at_ = Instant::min();
  net::Address answered_;
};

/// The address of the server behind `store`, if that is a TCP store.
net::Address server_of(const StoreBackend& store);

}  // namespace tutti::stores
