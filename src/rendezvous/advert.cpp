#include "rendezvous/advert.hpp"

#include <algorithm>

#include "base/bytes.hpp"
#include "rendezvous/local_socket.hpp"
#include "rendezvous/message.hpp"
#include "rendezvous/stores/patience.hpp"

namespace tutti::rendezvous {
namespace {

constexpr const char* advert_key = "host";
constexpr const char* request_key = "port-wanted";

/// For an address on the board, which may be an earlier attempt's and lead nowhere.
constexpr Duration first_call_limit = std::chrono::seconds(2);

/// What the board holds under either key. In a request, the address is that of the rank that asks.
/// Its layout is the same in every wire version.
struct Posting {
  std::uint64_t token = 0;
  Whereabouts whereabouts;
};

std::string text_of(const Posting& posting) {
  const auto& [local_name, address] = posting.whereabouts;
  return ByteWriter().value(posting.token).value(local_name).value(address).bytes();
}

std::optional<Posting> parse_posting(const std::string& text) {
  if (text.size() != text_of({}).size()) return std::nullopt;
  ByteReader reader(text);
  return Posting{.token = reader.value<std::uint64_t>(),
                 .whereabouts = {.local_name = reader.value<std::uint64_t>(), .address = reader.value<Address>()}};
}

bool is_public(const Address& address) noexcept { return address && !address.is_loopback(); }

/// This host's likeliest address, when nothing says who must reach it: its name's, or that of its default route.
Address guess_address() {
  const std::vector<Interface> interfaces = list_interfaces();
  try {
    for (const Address& address : resolve(host_name(), 0)) {
      const auto has_it = [&](const Interface& interface) { return interface.address.host() == address.host(); };
      if (is_public(address) && std::ranges::any_of(interfaces, has_it)) return address;
    }
  } catch (const Error&) {  // NOLINT(bugprone-empty-catch): a host need not have a name that resolves.
  }
  // An address that is reserved for documentation, so only a default route leads to it. Nothing is sent.
  if (const Address routed = route_to(resolve("192.0.2.1", 0).front()); is_public(routed)) return routed;
  const auto found = std::ranges::find_if(interfaces, is_public, &Interface::address);
  return found == interfaces.end() ? resolve("127.0.0.1", 0).front() : found->address;
}

/// The address at which other hosts can reach this one. Every rank reaches the store, so the way there is the best
/// sign.
Address choose_address(const Job& job, const Address& store, const Address& peer) {
  if (!job.interface.empty()) {
    return address_of_interface(job.interface, "TUTTI_SOCKET_IFNAME", (is_public(store) ? store : peer).family());
  }
  for (const Address& other : {store, peer}) {
    if (const Address routed = other ? route_to(other) : Address(); is_public(routed)) return routed;
  }
  return guess_address();
}

}  // namespace

Handshake call_rank(const Whereabouts& rank, const Credentials& credentials, int caller, Purpose purpose,
                    const Patience& patience, Instant until) {
  Descriptor socket = connect_locally(rank.local_name);
  errno = ECONNREFUSED;
  if (!socket && rank.address) socket = start_connecting(rank.address);
  if (!socket && (errno == EMFILE || errno == ENFILE)) raise_errno("connect to another rank");
  Handshake handshake = Handshake::call(std::move(socket), credentials, caller, purpose);
  while (handshake.advance() == Handshake::Status::pending) {
    std::vector<pollfd> watched{handshake.watch()};
    if (!await_any(watched, patience, until)) break;
  }
  return handshake;
}

Advert::Advert(const Job& job, Lobby& lobby, const Patience& patience)
    : job_(job), lobby_(lobby), board_(open_board(job, patience)) {
  const std::string old = board_->read(advert_key);
  if (const std::optional<Posting> rival = parse_posting(old)) {
    const Credentials theirs{.token = rival->token, .secret = job.secret};
    const Handshake::Status status =
        call_rank(rival->whereabouts, theirs, 0, Purpose::probe, patience, Clock::now() + first_call_limit).status();
    if (status == Handshake::Status::done || status == Handshake::Status::denied) raise_rival();
  }
  post(old);
}

Advert::~Advert() {
  if (posted_.empty()) return;
  board_->erase(request_key);
  board_->erase(advert_key);
}

void Advert::raise_rival() const {
  throw Error(errc::invalid_argument, fmt::format("another process is already rank 0 at {}", place()), {0});
}

void Advert::post(const std::string& over) {
  const std::string text = text_of({.token = lobby_.credentials().token,
                                    .whereabouts = {.local_name = lobby_.local_name(), .address = lobby_.address()}});
  const bool is_posted = board_->replace(advert_key, over, text);
  posted_ = is_posted ? text : "";
  if (!is_posted) raise_rival();
}

void Advert::refresh() {
  if (const std::string now = board_->read(advert_key); now.empty()) {
    post("");
  } else if (now != posted_) {
    posted_.clear();
    raise_rival();
  }
  if (lobby_.address()) return;
  const std::optional<Posting> request = parse_posting(board_->read(request_key));
  if (!request || request->token != lobby_.credentials().token) return;
  lobby_.open_port(choose_address(job_, board_->server(), request->whereabouts.address));
  post(posted_);
}

namespace {

class Seeker {
 public:
  Seeker(const Job& job, const Patience& patience)
      : job_(job), patience_(patience), board_(open_board(job, patience)) {}

  Host find() {
    try {
      for (stores::Backoff backoff;;) {
        if (const std::optional<Posting> advert = parse_posting(board_->read(advert_key))) {
          if (Host host = try_to_call(*advert); host.socket) return host;
        }
        await_readable({}, patience_, Clock::now() + backoff.next());
      }
    } catch (const Error& error) {
      if (error.code() != errc::timeout) throw;
      throw Error(errc::timeout,
                  fmt::format("start-up timed out: rank 0 never came to {}{}", board_->describe(), obstacle_), {0});
    }
  }

 private:
  Host try_to_call(const Posting& advert) {
    Host host{.socket = {}, .credentials = {.token = advert.token, .secret = job_.secret}, .place = board_->describe()};
    const Address& address = advert.whereabouts.address;
    if (address) {
      obstacle_ = fmt::format(", or cannot be reached at {} (TUTTI_SOCKET_IFNAME chooses that)", address.text());
    }
    Handshake handshake = call_rank(advert.whereabouts, host.credentials, job_.rank, Purpose::control, patience_,
                                    Clock::now() + call_limit_);
    switch (handshake.status()) {
      case Handshake::Status::done: host.socket = handshake.take_socket(); break;
      case Handshake::Status::pending: call_limit_ += first_call_limit; break;
      case Handshake::Status::denied:
        throw Error(errc::mismatch, fmt::format("rank {} has another TUTTI_SECRET than rank 0", job_.rank),
                    {0, job_.rank});
      default:
        if (!address) request_port(advert.token);
    }
    return host;
  }

  void request_port(std::uint64_t token) {
    const std::string old = board_->read(request_key);
    if (const std::optional<Posting> request = parse_posting(old); request && request->token == token) return;
    const Whereabouts own{.local_name = 0, .address = choose_address(job_, board_->server(), {})};
    board_->replace(request_key, old, text_of({.token = token, .whereabouts = own}));
  }

  const Job& job_;
  const Patience& patience_;
  std::unique_ptr<Board> board_;
  Duration call_limit_ = first_call_limit;
  std::string obstacle_;
};

}  // namespace

Host find_host(const Job& job, const Patience& patience) { return Seeker(job, patience).find(); }

}  // namespace tutti::rendezvous
