#pragma once

#include "bootstrap/bootstrap_store.hpp"
#include "net/acceptor.hpp"

/// How the ranks of a job find rank 0. It posts an advert on the board, and they call it.
///
/// An advert that an earlier attempt left is harmless, since nobody answers to its token. Rank 0 opens a TCP port only
/// when a rank that cannot reach its Unix socket asks for one, so a job on one host opens none.
namespace tutti::bootstrap {

/// Covers the meeting's messages, the layout of shared memory, frames and notices.
inline constexpr int wire_version = 5;

/// The ways to call a rank.
struct Whereabouts {
  std::uint64_t local_name = 0;
  Address address;
};

/// Calls by the Unix socket if it can, and else by TCP. Blocks until the handshake has ended, or until `until`.
Handshake call_rank(const Whereabouts& rank, const Credentials& credentials, int caller, Purpose purpose,
                    const Deadline& patience, Instant until = never);

/// Rank 0's advert, for as long as it gathers the ranks.
class Advert {
 public:
  static constexpr Duration refresh_interval = std::chrono::milliseconds(20);

  /// Throws if another rank 0 is using the board.
  Advert(const Job& job, Acceptor& lobby, const Deadline& patience);
  Advert(const Advert&) = delete;
  Advert& operator=(const Advert&) = delete;
  ~Advert();

  /// Opens a port if a rank has asked for one. Throws if another rank 0 has taken the board over.
  void refresh();
  [[nodiscard]] std::string place() const { return board_->describe(); }
  [[nodiscard]] std::string caveat() const { return board_->caveat(); }

 private:
  void post(const std::string& over);
  [[noreturn]] void raise_rival() const;

  const Job& job_;
  Acceptor& lobby_;
  Deadline patience_;
  std::unique_ptr<Board> board_;
  std::string posted_;
};

/// A connection to rank 0.
struct Host {
  Descriptor socket;
  Credentials credentials;
  std::string place;  ///< Of the board, for messages.
};

/// Waits for rank 0's advert, and calls it.
Host find_host(const Job& job, const Deadline& patience);

}  // namespace tutti::bootstrap
