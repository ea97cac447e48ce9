#include "rendezvous/board.hpp"

#include <algorithm>

#include "rendezvous/stores/file_store.hpp"
#include "rendezvous/stores/patience.hpp"
#include "rendezvous/stores/tcp_client.hpp"
#include "rendezvous/stores/tcp_server.hpp"

namespace tutti::rendezvous {
namespace {

/// A server that has said nothing for this long is called afresh, as its name may have moved.
constexpr Duration store_answer_limit = std::chrono::seconds(5);
constexpr Duration store_erase_limit = std::chrono::seconds(1);

class StoreBoard : public Board {
 public:
  StoreBoard(std::shared_ptr<StoreBackend> store, std::string prefix, const Patience& patience) noexcept
      : store_(std::move(store)), prefix_(std::move(prefix)), patience_(patience) {}

  std::string read(const std::string& key) override { return read_within(key, patience_); }

  bool replace(const std::string& key, const std::string& expected, const std::string& desired) override {
    return replace_within(key, expected, desired, patience_);
  }

  void erase(const std::string& key) noexcept override {
    try {
      store_->delete_key(prefix_ + key, {.deadline = Clock::now() + store_erase_limit, .cancel_fd = -1});
    } catch (...) {
      return;  // A key that is left behind does no harm.
    }
  }

  [[nodiscard]] std::string describe() const override { return store_->describe(); }
  [[nodiscard]] Address server() const override { return stores::server_of(*store_); }

 protected:
  std::string read_within(const std::string& key, const Patience& patience) {
    return store_->get(prefix_ + key, patience).value_or("");
  }

  bool replace_within(const std::string& key, const std::string& expected, const std::string& desired,
                      const Patience& patience) {
    return store_->compare_set(prefix_ + key, expected, desired, patience) == desired;
  }

  [[nodiscard]] const Patience& patience() const noexcept { return patience_; }

 private:
  std::shared_ptr<StoreBackend> store_;
  std::string prefix_;
  Patience patience_;
};

/// Its server may come late, or go and come back.
class TcpBoard final : public StoreBoard {
 public:
  TcpBoard(const Job& job, stores::TcpClient::Locate locate, std::unique_ptr<stores::TcpServer> served,
           const Patience& patience)
      : StoreBoard(std::make_shared<stores::TcpClient>(job.venue.server.text(), std::move(locate)), job.venue.prefix,
                   patience),
        served_(std::move(served)),
        must_write_(job.rank == 0) {}

  std::string read(const std::string& key) override {
    std::string value;
    attempt([&](const Patience& brief) { value = read_within(key, brief); });
    return value;
  }

  bool replace(const std::string& key, const std::string& expected, const std::string& desired) override {
    bool has_replaced = false;
    const auto call = [&](const Patience& brief) { has_replaced = replace_within(key, expected, desired, brief); };
    for (stores::Backoff backoff; !attempt(call) && must_write_;) backoff.sleep(patience());
    return has_replaced;
  }

  [[nodiscard]] std::string describe() const override {
    return trouble_.empty() ? StoreBoard::describe() : fmt::format("{} ({})", StoreBoard::describe(), trouble_);
  }

 private:
  /// Returns false if the server could not be reached.
  bool attempt(const std::function<void(const Patience&)>& call) {
    const Patience& whole = patience();
    try {
      call({.deadline = std::min(whole.deadline, Clock::now() + store_answer_limit), .cancel_fd = whole.cancel_fd});
      trouble_.clear();
      return true;
    } catch (const Error& error) {
      if (error.code() != errc::peer_lost && error.code() != errc::timeout) throw;
      const bool is_over = error.code() == errc::timeout && Clock::now() >= whole.deadline;
      if (!is_over || trouble_.empty()) trouble_ = error.message();
      if (is_over) throw;
      return false;
    }
  }

  std::unique_ptr<stores::TcpServer> served_;
  bool must_write_;
  std::string trouble_;
};

/// A job that is on one host keeps to loopback, whatever name it was given for that host.
std::vector<Address> locate_rank_0(const HostAndPort& server, bool is_local) {
  std::vector<Address> addresses = resolve(server.host, *server.port);
  if (is_local) std::erase_if(addresses, [](const Address& address) { return !address.is_loopback(); });
  return addresses.empty() ? resolve("127.0.0.1", *server.port) : addresses;
}

std::unique_ptr<Board> serve_board(const Job& job, const Patience& patience) {
  const HostAndPort& server = job.venue.server;
  const std::vector<Address> named = locate_rank_0(server, job.is_local);
  auto served = std::make_unique<stores::TcpServer>(
      stores::listen_at_each(job.is_local ? named : stores::addresses_to_serve(server.host, named)));
  const auto locate = [address = served->address()] { return std::vector{address}; };
  return std::make_unique<TcpBoard>(job, locate, std::move(served), patience);
}

}  // namespace

std::unique_ptr<Board> open_board(const Job& job, const Patience& patience) {
  using stores::FileStore;
  const Venue& venue = job.venue;
  switch (venue.kind) {
    case Venue::Kind::file:
    case Venue::Kind::derived_file: {
      const auto owner = venue.kind == Venue::Kind::file ? FileStore::Owner::anyone : FileStore::Owner::this_user;
      // With a prefix, the keys of an attempt that crashed would keep the file for ever.
      return std::make_unique<StoreBoard>(std::make_shared<FileStore>(venue.path, owner), "", patience);
    }
    case Venue::Kind::rank_0:
    case Venue::Kind::agent: {
      const bool is_ours = venue.kind == Venue::Kind::rank_0;
      if (is_ours && job.rank == 0) return serve_board(job, patience);
      if (job.rank == 0) resolve(venue.server.host, 0);  // Only a guest waits for the name to appear.
      const auto locate = [server = venue.server, is_local = is_ours && job.is_local] {
        return locate_rank_0(server, is_local);
      };
      return std::make_unique<TcpBoard>(job, locate, nullptr, patience);
    }
    case Venue::Kind::custom: {
      std::shared_ptr<StoreBackend> store =
          venue.open({.url = venue.url, .rank = job.rank, .world_size = job.size, .patience = patience});
      if (!store) reject("the rendezvous scheme of '{}' gave no store", venue.url);
      return std::make_unique<StoreBoard>(std::move(store), venue.prefix, patience);
    }
    case Venue::Kind::none: break;
  }
  reject("this job has no place to meet");
}

}  // namespace tutti::rendezvous
