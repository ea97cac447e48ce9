#include "bootstrap/bootstrap_store.hpp"

#include <algorithm>

#include "net/resolver.hpp"
#include "store/backends/deadline.hpp"
#include "store/backends/file_store.hpp"
#include "store/backends/tcp_client.hpp"

namespace tutti::bootstrap {
namespace {

/// How long a server may be silent before the client connects afresh, as its name may have moved.
constexpr Duration store_answer_limit = std::chrono::seconds(5);
constexpr Duration store_erase_limit = std::chrono::seconds(1);
/// The pause between rank 0's look-ups of a name that does not resolve yet.
constexpr Duration lookup_pause = std::chrono::milliseconds(250);

/// The address of the host that a store names. It only helps to choose an interface, so there may be none.
net::Address address_of(const StoreBackend& store, const Deadline& limit) {
  const std::string host = store.host();
  if (host.empty()) return {};
  try {
    return net::resolve(host, 0, limit).front();
  } catch (const Error& error) {
    if (error.code() != errc::invalid_argument) throw;
    return {};
  }
}

class PrefixedStore : public BootstrapStore {
 public:
  PrefixedStore(std::shared_ptr<StoreBackend> store, std::string prefix, const Deadline& limit)
      : store_(std::move(store)),
        prefix_(std::move(prefix)),
        limit_(limit),
        named_server_(address_of(*store_, limit)) {}

  std::string read(const std::string& key) override { return read_within(key, limit_); }

  std::string read_briefly(const std::string& key, Duration wait) override {
    try {
      return read_within(key, {.deadline = Clock::now() + wait, .cancel_fd = limit_.cancel_fd});
    } catch (const Error& error) {
      if (error.code() != errc::peer_lost && error.code() != errc::timeout) throw;
      return {};
    }
  }

  bool replace(const std::string& key, const std::string& expected, const std::string& desired) override {
    return replace_within(key, expected, desired, limit_);
  }

  void erase(std::initializer_list<const char*> keys) noexcept override {
    const Deadline brief{.deadline = Clock::now() + store_erase_limit, .cancel_fd = -1};
    try {
      for (const char* key : keys) store_->delete_key(prefix_ + key, brief);
    } catch (...) {
      return;  // A key that is left behind does no harm.
    }
  }

  [[nodiscard]] std::string describe() const override { return store_->describe(); }
  [[nodiscard]] net::Address server() const override {
    return named_server_ ? named_server_ : stores::server_of(*store_);
  }

 protected:
  std::string read_within(const std::string& key, const Deadline& limit) {
    return store_->get(prefix_ + key, limit).value_or("");
  }

  bool replace_within(const std::string& key, const std::string& expected, const std::string& desired,
                      const Deadline& limit) {
    return store_->compare_set(prefix_ + key, expected, desired, limit) == desired;
  }

  [[nodiscard]] StoreBackend& backend() const noexcept { return *store_; }
  [[nodiscard]] const Deadline& limit() const noexcept { return limit_; }

 private:
  std::shared_ptr<StoreBackend> store_;
  std::string prefix_;
  Deadline limit_;
  net::Address named_server_;
};

/// A TCP store whose server may come late, or go and come back.
class RetryingTcpStore final : public PrefixedStore {
 public:
  RetryingTcpStore(const Job& job, stores::TcpClient::Locate locate, std::unique_ptr<stores::TcpServer> served,
                   const Deadline& limit)
      : PrefixedStore(std::make_shared<stores::TcpClient>(job.store_location.server.text(), std::move(locate)),
                      job.store_location.prefix, limit),
        served_(std::move(served)),
        must_write_(job.rank == 0),
        must_announce_(job.rank != 0 && !job.is_elastic && job.store_location.kind == StoreLocation::Kind::rank_0),
        is_local_(job.is_local) {}

  std::string read(const std::string& key) override {
    std::string value;
    attempt([&](const Deadline& brief) {
      if (must_announce_) static_cast<stores::TcpClient&>(backend()).announce(brief);
      must_announce_ = false;
      value = read_within(key, brief);
    });
    return value;
  }

  bool replace(const std::string& key, const std::string& expected, const std::string& desired) override {
    bool has_replaced = false;
    const auto call = [&](const Deadline& brief) { has_replaced = replace_within(key, expected, desired, brief); };
    for (stores::Backoff backoff; !attempt(call) && must_write_;) backoff.sleep(limit());
    return has_replaced;
  }

  [[nodiscard]] std::string describe() const override {
    return last_error_.empty() ? PrefixedStore::describe()
                               : fmt::format("{} ({})", PrefixedStore::describe(), last_error_);
  }

  [[nodiscard]] std::string reachability_hint() const override {
    const bool is_loopback = served_ ? served_->is_on_loopback_only() : server().is_loopback();
    if (is_local_ || !is_loopback) return {};
    return served_
               ? "; rank 0 listens only on loopback, so for ranks on other hosts give it an address that they can reach"
               : "; that is a loopback address, which leads to rank 0 only on the same host";
  }

 private:
  /// Tries `call` once. Returns false if the server could not be reached.
  bool attempt(const std::function<void(const Deadline&)>& call) {
    const Deadline& overall = limit();
    try {
      call({.deadline = std::min(overall.deadline, Clock::now() + store_answer_limit), .cancel_fd = overall.cancel_fd});
      last_error_.clear();
      return true;
    } catch (const Error& error) {
      if (error.code() != errc::peer_lost && error.code() != errc::timeout) throw;
      if (served_) served_->throw_if_stopped();
      const bool is_over = error.code() == errc::timeout && Clock::now() >= overall.deadline;
      if (!is_over || last_error_.empty()) last_error_ = error.message();
      if (is_over) throw;
      return false;
    }
  }

  std::unique_ptr<stores::TcpServer> served_;
  bool must_write_;
  bool must_announce_;  // Rank 0 may be PyTorch's, whose store waits until it has counted every rank.
  bool is_local_;
  std::string last_error_;
};

/// The server's address for a job on one host, which keeps to loopback whatever name it was given for that host.
std::vector<net::Address> locate_on_this_host(const net::HostAndPort& server) {
  if (net::is_literal(server.host)) {
    if (std::vector<net::Address> given = net::resolve(server.host, *server.port); given.front().is_loopback()) {
      return given;
    }
  }
  return net::resolve("127.0.0.1", *server.port);
}

/// Resolves `server`, trying until `limit`: a name service may learn of a host only after its programs have started.
std::vector<net::Address> await_name(const net::HostAndPort& server, const Deadline& limit) {
  std::string last_error;
  try {
    while (true) {
      try {
        return net::resolve(server.host, *server.port, limit);
      } catch (const Error& error) {
        if (error.code() != errc::invalid_argument || net::is_literal(server.host)) throw;
        last_error = error.message();
      }
      stores::await_event(-1, 0, limit, Clock::now() + lookup_pause);
    }
  } catch (const Error& error) {
    if (error.code() != errc::timeout) throw;
    raise(errc::timeout, "{}, and start-up timed out waiting for it",
          last_error.empty() ? error.message() : last_error);
  }
}

/// Whether `host` is written as an address that one of this host's interfaces has, other than loopback.
bool is_own_address(const std::string& host) {
  if (!net::is_literal(host)) return false;
  const net::Address given = net::resolve(host, 0).front();
  const auto has_it = [&](const net::Interface& interface) { return interface.address.is_same_host(given); };
  return !given.is_loopback() && std::ranges::any_of(net::list_interfaces(), has_it);
}

std::vector<net::Address> addresses_to_listen_at(const Job& job, const Deadline& limit) {
  const net::HostAndPort& server = job.store_location.server;
  if (job.is_local) return locate_on_this_host(server);
  // An operator may tell rank 0 `localhost`, a service's name or its virtual address, and the others anything else.
  const bool is_in_pod = read_variable("KUBERNETES_SERVICE_HOST").has_value();
  if (is_in_pod && !is_own_address(server.host)) return stores::every_address(*server.port);
  return stores::addresses_to_serve(server.host, await_name(server, limit));
}

std::unique_ptr<BootstrapStore> serve_tcp_store(const Job& job, const Deadline& limit) {
  auto served = serve_store(job, limit);
  served->stop_on_shortage(true);
  const auto locate = [address = served->address()](const Deadline& /*brief*/) { return std::vector{address}; };
  return std::make_unique<RetryingTcpStore>(job, locate, std::move(served), limit);
}

}  // namespace

std::unique_ptr<stores::TcpServer> serve_store(const Job& job, const Deadline& limit) {
  return std::make_unique<stores::TcpServer>(stores::listen_at_each(addresses_to_listen_at(job, limit)));
}

std::unique_ptr<BootstrapStore> open_bootstrap_store(const Job& job, const Deadline& limit) {
  using stores::FileStore;
  const StoreLocation& store_location = job.store_location;
  switch (store_location.kind) {
    case StoreLocation::Kind::file:
    case StoreLocation::Kind::derived_file: {
      const auto owner =
          store_location.kind == StoreLocation::Kind::file ? FileStore::Owner::anyone : FileStore::Owner::this_user;
      // With a prefix, the keys of an attempt that crashed would keep the file for ever.
      return std::make_unique<PrefixedStore>(std::make_shared<FileStore>(store_location.path, owner), "", limit);
    }
    case StoreLocation::Kind::rank_0:
    case StoreLocation::Kind::agent: {
      const bool is_ours = store_location.kind == StoreLocation::Kind::rank_0;
      if (is_ours && job.rank == 0 && !job.is_elastic) return serve_tcp_store(job, limit);
      // A look-up may last until the deadline, since it may take longer than one try at the server.
      const auto locate = [server = store_location.server, is_local = is_ours && job.is_local,
                           limit](const Deadline& /*brief*/) {
        return is_local ? locate_on_this_host(server) : net::resolve(server.host, *server.port, limit);
      };
      return std::make_unique<RetryingTcpStore>(job, locate, nullptr, limit);
    }
    case StoreLocation::Kind::custom: {
      std::shared_ptr<StoreBackend> store =
          store_location.open({.url = store_location.url, .rank = job.rank, .world_size = job.size, .patience = limit});
      if (!store) reject("the rendezvous scheme of '{}' gave no store", store_location.url);
      return std::make_unique<PrefixedStore>(std::move(store), store_location.prefix, limit);
    }
    case StoreLocation::Kind::none: break;
  }
  reject("this job has no place to meet");
}

}  // namespace tutti::bootstrap
