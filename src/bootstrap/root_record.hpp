#pragma once

#include "bootstrap/bootstrap_store.hpp"
#include "net/acceptor.hpp"

/// How the ranks of a job find rank 0, the root. It publishes a record of its address in the store, and they connect.
///
/// A record that an earlier attempt left is harmless, since nobody accepts its token. Rank 0 opens a TCP port only when
/// a rank that cannot reach its Unix socket asks for one, so a job on one host opens none.
namespace tutti::bootstrap {

/// The version of the bootstrap's messages, the layout of shared memory, frames and control messages.
inline constexpr int wire_version = 9;

/// Where a rank listens: at a Unix socket, and perhaps at a TCP port.
struct ListenAddress {
  std::uint64_t local_name = 0;
  net::Address address;
};

/// Starts to connect, by the Unix socket if it can and else by TCP.
net::Handshake start_handshake(const ListenAddress& rank, const net::Credentials& credentials,
                               const net::Greeting& greeting);

/// Keeps rank 0's record in the store, for as long as the other ranks are registering.
class RootPublisher {
 public:
  static constexpr Duration refresh_interval = std::chrono::milliseconds(20);

  /// Publishes the record. Throws if another rank 0 is using the store.
  RootPublisher(const Job& job, net::Acceptor& acceptor, const Deadline& limit);
  RootPublisher(const RootPublisher&) = delete;
  RootPublisher& operator=(const RootPublisher&) = delete;
  ~RootPublisher();

  /// Opens a port if a rank has asked for one. Throws if another rank 0 has replaced the record.
  void refresh();
  [[nodiscard]] std::string store_name() const { return store_->describe(); }
  [[nodiscard]] std::string reachability_hint() const { return store_->reachability_hint(); }

 private:
  void publish(const std::string& replaced);
  [[noreturn]] void raise_duplicate_root() const;

  const Job& job_;
  net::Acceptor& acceptor_;
  Deadline limit_;
  std::unique_ptr<BootstrapStore> store_;
  std::string published_;
};

/// A connection to rank 0.
struct RootConnection {
  net::Stream stream;
  net::Credentials credentials;
  std::string store_name;  ///< Where the record was found, for messages.
};

/// Waits for rank 0's record, and connects to rank 0.
RootConnection connect_to_root(const Job& job, const Deadline& limit);

}  // namespace tutti::bootstrap
