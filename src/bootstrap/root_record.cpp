#include "bootstrap/root_record.hpp"

#include <algorithm>

#include "base/bytes.hpp"
#include "bootstrap/message.hpp"
#include "bootstrap/own_address.hpp"
#include "store/backends/deadline.hpp"

namespace tutti::bootstrap {
namespace {

constexpr const char* root_key = "host";
constexpr const char* port_request_key = "port-wanted";
/// The key of a port request's token, and of every address of the host that made the request.
constexpr const char* addresses_key = "addresses";

/// How long to try an address from the store at first, as it may be an earlier attempt's and lead nowhere.
constexpr Duration first_connect_limit = std::chrono::seconds(2);

/// What the store holds under `root_key` or `port_request_key`. In a request, the address is that of the rank that
/// asks.
using RootRecord = Contact;

std::string text_of(const RootRecord& record) {
  ByteWriter writer;
  return record.write(writer).bytes();
}

std::optional<RootRecord> parse_record(const std::string& text) {
  if (text.size() != text_of({}).size()) return std::nullopt;
  ByteReader reader(text);
  return Contact::read(reader);
}

/// The addresses that go with `request`. A rank of another wire version may have listed none.
std::vector<net::Address> parse_addresses(const std::string& text, const RootRecord& request) {
  if (!text.starts_with(ByteWriter().value(request.token).bytes())) return {request.listen_address.address};
  return ByteReader(std::string_view(text).substr(sizeof request.token)).values<net::Address>();
}

/// Blocks until the handshake has ended, or until `until`.
net::Handshake connect_to_rank(const ListenAddress& rank, const net::Credentials& credentials, int own_rank,
                               net::Purpose purpose, const Deadline& limit, Instant until) {
  net::Handshake handshake = start_handshake(rank, credentials, {.rank = own_rank, .purpose = purpose});
  while (handshake.advance() == net::Handshake::Status::pending) {
    std::vector<pollfd> watched{handshake.watch()};
    if (!await_any(watched, limit, until)) break;
  }
  return handshake;
}

}  // namespace

RootPublisher::RootPublisher(const Job& job, net::Acceptor& acceptor, const Deadline& limit)
    : job_(job), acceptor_(acceptor), limit_(limit), store_(open_bootstrap_store(job, limit)) {
  const std::string old = store_->read(root_key);
  if (const std::optional<RootRecord> existing = parse_record(old)) {
    const net::Credentials theirs{.token = existing->token, .secret = job.secret};
    const net::Handshake::Status status = connect_to_rank(existing->listen_address, theirs, 0, net::Purpose::probe,
                                                          limit, Clock::now() + first_connect_limit)
                                              .status();
    if (status == net::Handshake::Status::done || status == net::Handshake::Status::denied) raise_duplicate_root();
  }
  publish(old);
}

RootPublisher::~RootPublisher() {
  if (!published_.empty()) store_->erase({root_key, port_request_key, addresses_key});
}

void RootPublisher::raise_duplicate_root() const {
  throw Error(errc::invalid_argument, fmt::format("another process is already rank 0 at {}", store_name()), {0});
}

void RootPublisher::publish(const std::string& replaced) {
  const std::string text = text_of(Contact::of(acceptor_));
  const bool is_published = store_->replace(root_key, replaced, text);
  published_ = is_published ? text : "";
  if (!is_published) raise_duplicate_root();
}

void RootPublisher::refresh() {
  if (const std::string now = store_->read(root_key); now.empty()) {
    publish("");
  } else if (now != published_) {
    published_.clear();
    raise_duplicate_root();
  }
  if (acceptor_.address()) return;
  const std::optional<RootRecord> request = parse_record(store_->read(port_request_key));
  if (!request || request->token != acceptor_.credentials().token) return;
  const std::vector<net::Address> theirs = parse_addresses(store_->read(addresses_key), *request);
  acceptor_.open_port(choose_address(job_, store_->server(), theirs, limit_));
  publish(published_);
}

namespace {

/// Polls the store for the root record, until it leads to a connection.
class RootFinder {
 public:
  RootFinder(const Job& job, const Deadline& limit)
      : job_(job), limit_(limit), store_(open_bootstrap_store(job, limit)) {}

  RootConnection find(const std::function<void()>& while_waiting) {
    try {
      for (stores::Backoff backoff;;) {
        if (const std::optional<RootRecord> record = parse_record(store_->read(root_key))) {
          if (RootConnection root = try_to_connect(*record); root.stream) return root;
        }
        if (while_waiting) while_waiting();
        await_readable({}, limit_, Clock::now() + backoff.next());
      }
    } catch (const Error& error) {
      if (error.code() != errc::timeout) throw;
      throw Error(errc::timeout,
                  fmt::format("start-up timed out: rank 0 never came to {}{}{}", store_->describe(), unreachable_hint_,
                              store_->reachability_hint()),
                  {0});
    }
  }

 private:
  RootConnection try_to_connect(const RootRecord& record) {
    RootConnection root{
        .stream = {}, .credentials = credentials_of(job_, record.token), .store_name = store_->describe()};
    const net::Address& address = record.listen_address.address;
    if (address) {
      unreachable_hint_ =
          fmt::format(", or cannot be reached at {} (TUTTI_SOCKET_IFNAME chooses that)", address.text());
    }
    net::Handshake handshake = connect_to_rank(record.listen_address, root.credentials, job_.rank,
                                               net::Purpose::control, limit_, Clock::now() + connect_limit_);
    switch (handshake.status()) {
      case net::Handshake::Status::done: root.stream = handshake.take_stream(); break;
      case net::Handshake::Status::pending: connect_limit_ += first_connect_limit; break;
      case net::Handshake::Status::denied:
        throw Error(errc::mismatch, fmt::format("rank {} has another TUTTI_SECRET than rank 0", job_.rank),
                    {0, job_.rank});
      default:
        if (!address) request_port(record.token);
    }
    return root;
  }

  void request_port(std::uint64_t token) {
    const std::string old = store_->read(port_request_key);
    if (const std::optional<RootRecord> request = parse_record(old); request && request->token == token) return;
    const std::vector<net::Address> own = list_own_addresses(job_, store_->server(), limit_);
    store_->replace(addresses_key, store_->read(addresses_key), ByteWriter().value(token).values(own).bytes());
    store_->replace(port_request_key, old, text_of({.token = token, .listen_address = {.address = own.front()}}));
  }

  const Job& job_;
  const Deadline& limit_;
  std::unique_ptr<BootstrapStore> store_;
  Duration connect_limit_ = first_connect_limit;
  std::string unreachable_hint_;
};

}  // namespace

RootConnection connect_to_root(const Job& job, const Deadline& limit, const std::function<void()>& while_waiting) {
  return RootFinder(job, limit).find(while_waiting);
}

RootConnection connect_to_root(const Job& job, const Deadline& limit, const Contact& root) {
  RootConnection connection{
      .stream = {}, .credentials = credentials_of(job, root.token), .store_name = known_root_name};
  net::Handshake handshake =
      connect_to_rank(root.listen_address, connection.credentials, job.rank, net::Purpose::control, limit, never);
  if (handshake.status() != net::Handshake::Status::done) {
    throw Error(errc::peer_lost, fmt::format("rank {} could not reach rank 0 of {}", job.rank, known_root_name), {0});
  }
  connection.stream = handshake.take_stream();
  return connection;
}

}  // namespace tutti::bootstrap
