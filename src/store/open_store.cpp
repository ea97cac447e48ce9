// The ways to come by a `Store`.
#include <filesystem>

#include "async/thread_loop.hpp"
#include "base/path.hpp"
#include "base/raise.hpp"
#include "base/shortage.hpp"
#include "net/host_and_port.hpp"
#include "store/backends/file_store.hpp"
#include "store/backends/memory_store.hpp"
#include "store/backends/tcp_server.hpp"
#include "store/core.hpp"

namespace tutti {

using detail::StoreCore;

namespace {

constexpr Duration default_store_timeout = std::chrono::minutes(10);

net::HostAndPort store_address(std::string_view host, int port, int lowest_port) {
  if (port < lowest_port || port > 65'535) reject("port={} must be from {} to 65535", port, lowest_port);
  const std::string source = fmt::format("host='{}'", host);
  net::HostAndPort address = net::parse_host(host, source);
  if (address.port.value_or(port) != port) reject("{} and port={} name different ports", source, port);
  address.port = static_cast<std::uint16_t>(port);
  return address;
}

/// A server, and its owner's way into it.
struct ServedStore {
  ServedStore(const std::string& host, std::uint16_t port, const Deadline& limit)
      : server(stores::listen_at_each(stores::addresses_to_serve(host, net::resolve(host, port, limit)))),
        client(
            server.address().text(),
            [address = server.address()](const Deadline& /*limit*/) { return std::vector{address}; },
            stores::TcpClient::Server::in_this_process) {}

  stores::TcpServer server;
  stores::TcpClient client;
};

}  // namespace

const StoreCore& StoreCore::of(const Store& store) {
  if (!store) reject("this handle refers to no store");
  return *store.core_;
}

Duration StoreCore::checked(Timeout timeout, Duration otherwise) {
  const Duration limit = timeout.limit().value_or(otherwise);
  if (limit <= Duration::zero()) reject("the store's timeout must be positive, but is {:g} s", seconds_in(limit));
  return limit;
}

StoreCore StoreCore::on(LoopRef loop, const StoreOptions& options) {
  const Duration limit = checked(options.timeout, default_store_timeout);
  std::shared_ptr<Loop> bound = loop.is_no_loop() ? runtime::make_lazy_thread_loop() : loop.bind();
  if (!bound) reject("the store's executor is null");
  return {.worker = stores::Worker::create(std::move(bound)), .timeout = limit};
}

Store StoreCore::handle() const {
  Store store;
  store.core_ = std::make_shared<const StoreCore>(*this);
  return store;
}

detail::Handle StoreCore::start(stores::StoreRequest request) const {
  request.owns_server = client() != nullptr && client()->owns_server();
  return worker->start(std::move(request));
}

Store::Store(LoopRef loop, std::shared_ptr<StoreBackend> backend, const StoreOptions& options) {
  reporting_shortage([&] {
    if (!backend) reject("the store's backend is null");
    StoreCore core = StoreCore::on(loop, options);
    core.backend = std::move(backend);
    *this = core.handle();
  });
}

Store Store::in_memory(LoopRef loop, const StoreOptions& options) {
  return reporting_shortage([&] { return Store(loop, std::make_shared<stores::MemoryStore>(), options); });
}

Store Store::in_file(LoopRef loop, std::string_view path, const StoreOptions& options) {
  return reporting_shortage([&] {
    std::error_code failure;
    // The working folder may change.
    const std::string absolute =
        path.starts_with('/') ? std::string(path) : path_in(std::filesystem::current_path(failure).native(), path);
    if (path.empty()) failure = std::make_error_code(std::errc::invalid_argument);
    if (failure) reject("path='{}' cannot name a store: {}", path, failure.message());
    return Store(loop, std::make_shared<stores::FileStore>(absolute), options);
  });
}

Async<Store> Store::serve(LoopRef loop, std::string_view host, int port, const StoreOptions& options) {
  return reporting_shortage([&] {
    const net::HostAndPort address = store_address(host, port, 0);
    StoreCore core = StoreCore::on(loop, options);
    const auto result = std::make_shared<detail::Slot<Store>>();
    auto listen = [core, address, result](stores::Attempt& attempt) mutable {
      const auto served = std::make_shared<ServedStore>(address.host, *address.port, attempt.limit);
      served->client.reach(attempt.limit);
      core.backend = {served, &served->client};
      result->value = core.handle();
      return true;
    };
    const std::string name = "serving a store at " + address.text();
    return Async<Store>(
        {core.worker->start({.name = name, .timeout = core.timeout, .attempt = listen, .owns_server = true}), result});
  });
}

Async<Store> Store::connect(LoopRef loop, std::string_view host, int port, const StoreOptions& options) {
  return reporting_shortage([&] {
    const net::HostAndPort address = store_address(host, port, 1);
    StoreCore core = StoreCore::on(loop, options);
    core.backend = std::make_shared<stores::TcpClient>(
        address.text(), [address](const Deadline& limit) { return net::resolve(address.host, *address.port, limit); });
    const auto result = std::make_shared<detail::Slot<Store>>();
    const auto trouble = std::make_shared<std::string>("it did not answer");
    const auto call = [core, result, trouble, is_worker = options.is_worker](stores::Attempt& attempt) {
      try {
        core.client()->reach(attempt.limit);
      } catch (const Error& error) {
        if (error.code() != errc::peer_lost) throw;
        *trouble = error.message();
        return false;
      }
      if (is_worker) core.client()->announce(attempt.limit);
      result->value = core.handle();
      return true;
    };
    return Async<Store>({core.worker->start({.name = "connecting to the store at " + address.text(),
                                             .timeout = core.timeout,
                                             .is_read_only = true,
                                             .attempt = call,
                                             .stall_cause = [trouble](const Deadline& /*limit*/) { return *trouble; }}),
                         result});
  });
}

Store Store::with_prefix(std::string_view prefix) const {
  return reporting_shortage([&] {
    StoreCore core = StoreCore::of(*this);
    core.prefix.append(prefix).push_back('/');
    return core.handle();
  });
}

Store Store::with_timeout(Timeout timeout) const {
  return reporting_shortage([&] {
    StoreCore core = StoreCore::of(*this);
    core.timeout = StoreCore::checked(timeout, core.timeout);
    return core.handle();
  });
}

int Store::port() const { return stores::server_of(*StoreCore::of(*this).backend).port(); }

}  // namespace tutti
