#include "elastic/lobby.hpp"

#include <algorithm>

#include "base/thread.hpp"
#include "bootstrap/compatibility.hpp"

namespace tutti::elastic {
namespace {

/// A joiner that has been unheard for this long is not offered to the group, and after the second time is dropped.
constexpr Duration joiner_pause_limit = 5 * joiner_heartbeat_interval;
constexpr Duration joiner_silence_limit = std::chrono::seconds(10);
constexpr Duration answer_limit = std::chrono::milliseconds(250);
/// The most messages that are read from one joiner before the next has its turn.
constexpr int messages_per_turn = 16;

}  // namespace

Lobby::Lobby(const bootstrap::Job& job, const net::Address& address, std::unique_ptr<stores::TcpServer> server)
    : job_(job),
      acceptor_(bootstrap::open_acceptor(job, address)),
      listing_(job, Contact::of(*acceptor_), std::move(server)),
      thread_(start_thread("tutti-lobby", [this] { run(); })) {}

Lobby::~Lobby() {
  is_stopping_ = true;
  changed_.ring();
  thread_.join();
}

bool Lobby::is_waiting(const Joiner& joiner, Instant now) noexcept {
  return joiner.application && !joiner.is_invited && !joiner.has_ended && now < joiner.heard_at + joiner_pause_limit;
}

void Lobby::count_joiners() noexcept {
  has_joiners_ =
      std::ranges::any_of(joiners_, [now = Clock::now()](const Joiner& one) { return is_waiting(one, now); });
}

std::vector<Application> Lobby::applications() const {
  const std::lock_guard lock(mutex_);
  const Instant now = Clock::now();
  std::vector<Application> found;
  for (const Joiner& joiner : joiners_) {
    if (joiner.application && is_waiting(joiner, now)) found.push_back(*joiner.application);
  }
  return found;
}

std::uint64_t Lobby::arrivals() const {
  const std::lock_guard lock(mutex_);
  return arrivals_;
}

bool Lobby::await_arrival(std::uint64_t seen, Instant until) const {
  std::unique_lock lock(mutex_);
  return arrived_.wait_until(lock, until, [&] { return arrivals_ != seen; });
}

bool Lobby::is_connected(std::uint64_t joiner) const {
  const std::lock_guard lock(mutex_);
  return std::ranges::any_of(joiners_, [joiner](const Joiner& one) { return one.is(joiner); });
}

void Lobby::invite(std::uint64_t joiner, const Invitation& invitation) {
  ByteWriter message = ByteWriter().value(Answer::invitation);
  invitation.write(message);
  const std::lock_guard lock(mutex_);
  for (Joiner& one : joiners_) {
    if (!one.is(joiner)) continue;
    one.is_invited = true;
    send(one, message);
  }
  count_joiners();
}

void Lobby::give_verdict(std::uint64_t joiner, Answer verdict, const Contact& root) noexcept {
  const std::lock_guard lock(mutex_);
  for (Joiner& one : joiners_) {
    if (!one.is(joiner)) continue;
    try {
      send(one, ByteWriter().value(verdict).value(root.token));
    } catch (const std::bad_alloc&) {  // NOLINT(bugprone-empty-catch): to the joiner, this member has then gone.
    }
    one.has_ended = true;
  }
  count_joiners();
  changed_.ring();
}

void Lobby::send(Joiner& joiner, const ByteWriter& message) {
  try {
    const Deadline brief{.deadline = Clock::now() + answer_limit, .cancel_fd = -1};
    joiner.has_ended |= !bootstrap::send_message(joiner.stream, message.bytes(), {}, brief);
  } catch (const Error&) {
    joiner.has_ended = true;
  }
}

void Lobby::run() noexcept {
  while (!is_stopping_) {
    try {
      serve_once();
    } catch (const std::exception&) {  // A shortage, which joiners can wait out.
      std::this_thread::sleep_for(listing_interval);
    }
  }
}

void Lobby::serve_once() {
  std::vector<pollfd> watched;
  Instant until = acceptor_->watch(watched);
  watched.push_back({.fd = changed_.fd(), .events = POLLIN, .revents = 0});
  std::unique_lock lock(mutex_);
  for (const Joiner& joiner : joiners_) {
    watched.push_back({.fd = joiner.stream.fd(), .events = POLLIN, .revents = 0});
    until = std::min(until, Clock::now() + (joiner.stream.holds_input() ? Duration() : joiner_heartbeat_interval));
  }
  const std::size_t first_joiner = watched.size() - joiners_.size();
  lock.unlock();
  poll_until(watched, until);
  std::ignore = changed_.drain();

  const Instant now = Clock::now();
  lock.lock();
  auto event = watched.begin() + static_cast<std::ptrdiff_t>(first_joiner);
  for (Joiner& joiner : joiners_) {
    if ((event++)->revents != 0 || joiner.stream.holds_input()) read_from(joiner, now);
    joiner.has_ended |= !joiner.is_invited && now >= joiner.heard_at + joiner_silence_limit;
    if (joiner.has_ended) joiner.stream.close();
  }
  joiners_.remove_if([](const Joiner& joiner) { return joiner.has_ended; });
  count_joiners();
  acceptor_->serve(watched);
  while (acceptor_->has_accepted()) joiners_.push_back({.stream = acceptor_->take_accepted().stream, .heard_at = now});
}

void Lobby::read_from(Joiner& joiner, Instant now) try {
  using Status = bootstrap::MessageReader::Status;
  for (int turn = 0; turn < messages_per_turn && !joiner.has_ended; ++turn) {
    const Status status = joiner.reader.advance(joiner.stream);
    joiner.has_ended = status == Status::ended;
    if (status != Status::done) return;
    const bootstrap::Message message = std::exchange(joiner.reader, bootstrap::MessageReader(0)).take();
    joiner.heard_at = now;
    if (!joiner.application) check_application(joiner, message.text);
  }
} catch (const std::exception&) {
  joiner.has_ended = true;
}

void Lobby::check_application(Joiner& joiner, std::string_view text) {
  ByteReader reader(text);
  if (const std::optional<bootstrap::Difference> difference = bootstrap::find_difference(reader, job_)) {
    ByteWriter refusal = ByteWriter().value(Answer::refusal);
    write_error(refusal, Error(errc::mismatch, fmt::format("this process has {}, but the job that it would join has {}",
                                                           difference->theirs, difference->ours)));
    send(joiner, refusal);
    joiner.has_ended = true;
    return;
  }
  joiner.application = Application::read(reader);
  ++arrivals_;
  arrived_.notify_all();
}

}  // namespace tutti::elastic
