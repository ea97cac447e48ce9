// Rank 0 collects a greeting from every rank and sends each the roster of addresses. Each rank then calls the ranks
// below it and is called by those above. All report to rank 0, which lets them go together.
#include "rendezvous/meeting.hpp"

#include <array>

#include "base/bytes.hpp"
#include "base/text.hpp"
#include "rendezvous/local_socket.hpp"
#include "rendezvous/meeting_file.hpp"

namespace tutti::rendezvous {
namespace {

constexpr std::uint64_t magic = 0x216974747574;  // "tutti!"
/// Covers these messages, the layout of shared memory and the frames in it.
constexpr int wire_version = 1;

struct Greeting {
  int version = wire_version;
  int rank = 0;
  int size = 0;
  std::string terms;
  std::string address;
  std::string card;
};

/// Empty for a stranger's message. Only the version is read from a rank of another version.
std::optional<Greeting> parse_greeting(std::string_view text) {
  try {
    ByteReader reader(text);
    if (reader.value<std::uint64_t>() != magic) return std::nullopt;
    Greeting greeting;
    greeting.version = reader.value<int>();
    if (greeting.version != wire_version) return greeting;
    greeting.rank = reader.value<int>();
    greeting.size = reader.value<int>();
    greeting.terms = reader.text();
    greeting.address = reader.text();
    greeting.card = reader.text();
    return greeting;
  } catch (const Error&) {
    return std::nullopt;
  }
}

Error lost(int rank) { return {errc::peer_lost, fmt::format("rank {} went away during start-up", rank), {rank}}; }

class Meeting {
 public:
  Meeting(const Job& job, const Card& card, const Patience& patience)
      : job_(job), card_(card), patience_(patience), met_(job.size), addresses_(job.size) {}

  std::vector<Acquaintance> host() {
    try {
      gather();
      ByteWriter roster = good_news().text(card_.text);
      for (const std::string& address : addresses_) roster.text(address);
      for (int rank = 1; rank < job_.size; ++rank) send(rank, roster, card_.fds);
      collect_reports();
      for (int rank = 1; rank < job_.size; ++rank) send(rank, good_news(), {});
    } catch (const Error& error) {
      for (const Acquaintance& other : met_) tell(other.socket, error);
      throw;
    }
    return std::move(met_);
  }

  std::vector<Acquaintance> attend() {
    find_host();
    try {
      send(0, greeting(), card_.fds);
      Message roster = receive(0);
      ByteReader reader(roster.text);
      met_[0].text = reader.text();
      met_[0].fds = std::move(roster.fds);
      for (std::string& address : addresses_) address = reader.text();
      for (int rank = 1; rank < job_.rank; ++rank) call(rank);
      for (int callers = job_.size - job_.rank - 1; callers > 0;) callers -= answer() ? 1 : 0;
      send(0, good_news(), {});
      receive(0);
    } catch (const Error& error) {
      tell(met_[0].socket, error);
      if (error.code() != errc::timeout || !error.ranks().empty()) throw;
      raise(errc::timeout, "start-up timed out while rank 0 was still waiting for other ranks at {}", job_.file);
    }
    return std::move(met_);
  }

 private:
  [[nodiscard]] ByteWriter greeting() const {
    ByteWriter writer = ByteWriter().value(magic).value(wire_version).value(job_.rank).value(job_.size);
    return writer.text(job_.terms).text(lobby_->address()).text(card_.text);
  }

  /// Every message but a greeting starts with a byte that says whether the rest is an error.
  static ByteWriter good_news() { return ByteWriter().value<char>(0); }

  static void tell(const Descriptor& socket, const Error& error) noexcept {
    try {
      ByteWriter writer = ByteWriter().value<char>(1);
      write_error(writer, error);
      if (socket) send_message(socket, writer.bytes(), {}, {.deadline = Clock::now(), .cancel_fd = -1});
    } catch (const std::exception&) {
      return;  // The socket is about to close, which tells it enough.
    }
  }

  /// A rank that has gone is noticed when it is next listened to, and may have said why.
  void send(int rank, const ByteWriter& message, std::span<const int> fds) {
    send_message(met_[rank].socket, message.bytes(), fds, patience_);
  }

  Message receive(int rank) {
    std::optional<Message> message = receive_message(met_[rank].socket, patience_);
    if (!message) throw lost(rank);
    ByteReader reader(message->text);
    if (reader.value<char>() != 0) throw read_error(reader);
    message->text.erase(0, 1);
    return std::move(*message);
  }

  /// The sockets of `ranks`, where -1 stands for one that is not connected.
  [[nodiscard]] std::vector<int> sockets_of(const std::vector<int>& ranks) const {
    std::vector<int> fds;
    fds.reserve(ranks.size());
    for (const int rank : ranks) fds.push_back(met_[rank].socket.get());
    return fds;
  }

  [[nodiscard]] std::vector<int> guests(bool have_come) const {
    std::vector<int> ranks;
    for (int rank = 1; rank < job_.size; ++rank) {
      if (static_cast<bool>(met_[rank].socket) == have_come) ranks.push_back(rank);
    }
    return ranks;
  }

  void gather() {
    const MeetingFile file(job_.file, lobby_->address());
    try {
      while (!guests(false).empty()) {
        const std::vector<int> present = guests(true);
        const std::vector<int> fds = sockets_of(present);
        if (std::optional<Lobby::Visitor> visitor = lobby_->next(fds, patience_)) {
          welcome(*visitor);
        } else {
          receive(present[await_readable(fds, patience_).value_or(0)]);
        }
      }
    } catch (const Error& error) {
      if (error.code() != errc::timeout) throw;
      const std::vector<int> absent = guests(false);
      throw Error(errc::timeout, fmt::format("start-up timed out: {} never came to {}", name_ranks(absent), job_.file),
                  absent);
    }
    lobby_.reset();  // Before anyone can finish and come back for a second world.
  }

  /// Returns the visitor's rank, or nothing for a stranger.
  std::optional<int> welcome(Lobby::Visitor& visitor) {
    const std::optional<Greeting> greeting = parse_greeting(visitor.greeting.text);
    if (!greeting) return std::nullopt;
    try {
      check(*greeting);
    } catch (const Error& error) {
      tell(visitor.socket, error);
      throw;
    }
    addresses_[greeting->rank] = greeting->address;
    met_[greeting->rank] = {
        .socket = std::move(visitor.socket), .text = greeting->card, .fds = std::move(visitor.greeting.fds)};
    return greeting->rank;
  }

  void check(const Greeting& other) const {
    if (other.version != wire_version) {
      raise(errc::mismatch, "a rank speaks wire version {}, but rank {} speaks {}: use one version of Tutti",
            other.version, job_.rank, wire_version);
    }
    const auto differ = [&](const std::string& theirs, const std::string& ours) {
      return Error(errc::mismatch,
                   fmt::format("rank {} has {}, but rank {} has {}", other.rank, theirs, job_.rank, ours),
                   {job_.rank, other.rank});
    };
    if (other.size != job_.size) {
      throw differ(fmt::format("WORLD_SIZE={}", other.size), fmt::format("WORLD_SIZE={}", job_.size));
    }
    if (other.terms != job_.terms) throw differ(other.terms, job_.terms);
    if (other.rank <= job_.rank || other.rank >= job_.size || met_[other.rank].socket) {
      throw Error(errc::mismatch, fmt::format("two processes have RANK={}", other.rank), {other.rank});
    }
  }

  void collect_reports() {
    for (std::vector<int> busy = guests(true); !busy.empty();) {
      const auto reporter = busy.begin() + static_cast<int>(await_readable(sockets_of(busy), patience_).value_or(0));
      receive(*reporter);
      busy.erase(reporter);
    }
  }

  void find_host() {
    constexpr Duration longest_pause = std::chrono::milliseconds(50);
    for (Duration pause = std::chrono::microseconds(200);; pause = std::min(pause * 3 / 2, longest_pause)) {
      const std::string address = MeetingFile::read(job_.file);
      if (!address.empty()) met_[0].socket = connect_to(address);
      if (met_[0].socket) return;
      if (patience_.deadline - Clock::now() <= 2 * pause) {
        throw Error(errc::timeout, fmt::format("start-up timed out: rank 0 never came to {}", job_.file), {0});
      }
      await_readable({}, patience_, Clock::now() + pause);
    }
  }

  /// One call at a time, since the kernel limits how many descriptors a user may have in flight.
  void call(int rank) {
    met_[rank].socket = connect_to(addresses_[rank]);
    try {
      if (!met_[rank].socket) throw lost(rank);
      send(rank, greeting(), card_.fds);
      Message reply = receive(rank);
      met_[rank].text = std::move(reply.text);
      met_[rank].fds = std::move(reply.fds);
    } catch (const Error& error) {
      if (error.code() == errc::peer_lost) receive(0);  // That rank may only have heard of the first failure sooner.
      throw;
    }
  }

  bool answer() {
    std::optional<Lobby::Visitor> visitor = lobby_->next(std::array{met_[0].socket.get()}, patience_);
    if (!visitor) receive(0);  // Rank 0 speaks now only to report a failure.
    const std::optional<int> rank = visitor ? welcome(*visitor) : std::nullopt;
    if (rank) send_message(met_[*rank].socket, good_news().bytes() + card_.text, card_.fds, patience_);
    return rank.has_value();
  }

  const Job& job_;
  const Card& card_;
  const Patience& patience_;
  std::unique_ptr<Lobby> lobby_ = std::make_unique<Lobby>();
  std::vector<Acquaintance> met_;
  std::vector<std::string> addresses_;
};

}  // namespace

std::vector<Acquaintance> meet(const Job& job, const Card& card, const Patience& patience) {
  if (job.size == 1) return std::vector<Acquaintance>(1);
  Meeting meeting(job, card, patience);
  return job.rank == 0 ? meeting.host() : meeting.attend();
}

}  // namespace tutti::rendezvous
