#include "bootstrap/root_record.hpp"

#include <algorithm>

#include "base/bytes.hpp"
#include "bootstrap/message.hpp"
#include "bootstrap/own_address.hpp"
#include "net/local_socket.hpp"
#include "store/backends/deadline.hpp"

namespace tutti::bootstrap {
namespace {

constexpr const char* advert_key = "host";
constexpr const char* request_key = "port-wanted";
/// The token of a request, and every address of the host that made it.
constexpr const char* addresses_key = "addresses";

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

/// The addresses that go with `request`. A rank of another wire version may have listed none.
std::vector<Address> parse_addresses(const std::string& text, const Posting& request) {
  if (!text.starts_with(ByteWriter().value(request.token).bytes())) return {request.whereabouts.address};
  return ByteReader(std::string_view(text).substr(sizeof request.token)).values<Address>();
}

}  // namespace

Handshake call_rank(const Whereabouts& rank, const Credentials& credentials, int caller, Purpose purpose,
                    const Deadline& patience, Instant until) {
  Descriptor socket = connect_locally(rank.local_name);
  errno = ECONNREFUSED;
  if (!socket && rank.address) socket = start_connecting(rank.address);
  if (!socket && is_shortage(errno)) raise_errno("connect to another rank");
  Handshake handshake = Handshake::call(std::move(socket), credentials, caller, purpose);
  while (handshake.advance() == Handshake::Status::pending) {
    std::vector<pollfd> watched{handshake.watch()};
    if (!await_any(watched, patience, until)) break;
  }
  return handshake;
}

Advert::Advert(const Job& job, Acceptor& lobby, const Deadline& patience)
    : job_(job), lobby_(lobby), patience_(patience), board_(open_board(job, patience)) {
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
  if (!posted_.empty()) board_->erase({advert_key, request_key, addresses_key});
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
  const std::vector<Address> theirs = parse_addresses(board_->read(addresses_key), *request);
  lobby_.open_port(choose_address(job_, board_->server(), theirs, patience_));
  post(posted_);
}

namespace {

class Seeker {
 public:
  Seeker(const Job& job, const Deadline& patience)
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
                  fmt::format("start-up timed out: rank 0 never came to {}{}{}", board_->describe(), obstacle_,
                              board_->caveat()),
                  {0});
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
    const std::vector<Address> own = list_own_addresses(job_, board_->server(), patience_);
    board_->replace(addresses_key, board_->read(addresses_key), ByteWriter().value(token).values(own).bytes());
    board_->replace(request_key, old, text_of({.token = token, .whereabouts = {.address = own.front()}}));
  }

  const Job& job_;
  const Deadline& patience_;
  std::unique_ptr<Board> board_;
  Duration call_limit_ = first_call_limit;
  std::string obstacle_;
};

}  // namespace

Host find_host(const Job& job, const Deadline& patience) { return Seeker(job, patience).find(); }

}  // namespace tutti::bootstrap
