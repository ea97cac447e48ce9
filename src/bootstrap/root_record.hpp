#pragma once

#include "bootstrap/bootstrap_store.hpp"
#include "bootstrap/contact.hpp"

/// How the ranks of a job find rank 0, the root. It publishes a record of its address in the store, and they connect.
///
/// A record that an earlier attempt left is harmless, since nobody accepts its token. Rank 0 opens a TCP port only when
/// a rank that cannot reach its Unix socket asks for one, so a job on one host opens none.
namespace tutti::bootstrap {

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

/// What messages say in place of a store's name, when the ranks know where rank 0 is.
inline constexpr const char* known_root_name = "the new world";

/// A connection to rank 0.
struct RootConnection {
  net::Stream stream;
  net::Credentials credentials;
  std::string store_name;  ///< Where the record was found, for messages.
};

/// Waits for rank 0's record, and connects to rank 0. It calls `while_waiting`, if set, before each pause.
RootConnection connect_to_root(const Job& job, const Deadline& limit, const std::function<void()>& while_waiting = {});

/// Connects to a rank 0 that is listening already, with no store.
RootConnection connect_to_root(const Job& job, const Deadline& limit, const Contact& root);

}  // namespace tutti::bootstrap
