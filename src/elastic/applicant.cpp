#include "elastic/applicant.hpp"

#include <algorithm>

#include "bootstrap/compatibility.hpp"

namespace tutti::elastic {
namespace {

/// How long a call to a member may take before it is made afresh.
constexpr Duration call_limit = std::chrono::seconds(5);
/// The pause between two readings of the member list doubles from the first of these to the second.
constexpr Duration shortest_list_pause = std::chrono::milliseconds(5);
constexpr Duration longest_list_pause = std::chrono::seconds(1);

}  // namespace

bool Applicant::has_found_job() const noexcept {
  return invitation_ ||
         std::ranges::any_of(members_, [](const Member& member) { return static_cast<bool>(member.stream); });
}

void Applicant::call_members(Instant until) {
  read_member_list();
  serve_once(Clock::now());
  while (!has_found_job() && !members_.empty() && Clock::now() < until) serve_once(until);
}

/// Once members are waiting for heartbeats, a store that does not answer must not hold those up.
void Applicant::read_member_list() {
  const std::string text =
      has_found_job() ? store_.read_briefly(members_key, joiner_heartbeat_interval) : store_.read(members_key);
  const Instant now = Clock::now();
  members_.remove_if([now](const Member& member) { return member.handshake && now >= member.called_at + call_limit; });
  for (const Contact& listed : parse_member_list(text)) {
    const auto is_same = [&listed](const Member& member) { return member.contact.token == listed.token; };
    if (listed.token == 0 || std::ranges::any_of(members_, is_same)) continue;
    members_.push_back({.contact = listed, .credentials = credentials_of(job_, listed.token), .called_at = now});
    if (patient_until_ == never) patient_until_ = now + call_limit;
    Member& member = members_.back();
    member.handshake = start_handshake(listed.listen_address, member.credentials,
                                       {.rank = job_.rank, .purpose = net::Purpose::control});
    if (!advance(member)) members_.pop_back();
  }
}

void Applicant::serve_once(Instant until) {
  std::vector<pollfd> watched;
  for (const Member& member : members_) {
    watched.push_back(member.handshake ? member.handshake->watch()
                                       : pollfd{.fd = member.stream.fd(), .events = POLLIN, .revents = 0});
  }
  bootstrap::await_any(watched, limit_, until);
  members_.remove_if([this](Member& member) { return !advance(member); });
}

bool Applicant::advance(Member& member) {
  if (!member.handshake) return read_answers(member);
  const net::Handshake::Status status = member.handshake->advance();
  if (status == net::Handshake::Status::denied) {
    raise(errc::mismatch, "this process has another TUTTI_SECRET than the job that is running at {}",
          store_.describe());
  }
  if (status == net::Handshake::Status::pending) {
    const bool is_connected = member.handshake->watch().events == POLLIN;
    if (is_connected) patient_until_ = Clock::now() + call_limit;
    return true;
  }
  if (status != net::Handshake::Status::done) return false;
  member.stream = member.handshake->take_stream();
  member.handshake.reset();
  return !invitation_ && apply_to(member);
}

bool Applicant::apply_to(Member& member) {
  if (application_.empty()) {
    // The members can reach the address from which this process has reached one of them.
    const net::Address own = net::Address::local_of(member.stream.socket());
    acceptor_ = open_acceptor(job_, chosen_address_or(job_, own ? own : member.contact.listen_address.address));
    ByteWriter message = describe_settings(job_);
    application_ = Application{.rank = job_.rank, .contact = Contact::of(*acceptor_)}.write(message).bytes();
  }
  return send(member, application_);
}

bool Applicant::send(Member& member, std::string_view text) {
  try {
    return bootstrap::send_message(member.stream, text, {}, {.deadline = Clock::now(), .cancel_fd = -1});
  } catch (const Error& error) {
    if (error.code() != errc::timeout) throw;
    return false;  // The member is frozen, and its socket is full.
  }
}

/// The first invitation stands, and what concerns any other world is ignored.
bool Applicant::read_answers(Member& member) {
  using Status = bootstrap::MessageReader::Status;
  while (true) {
    const Status status = member.reader.advance(member.stream);
    if (status != Status::done) return status == Status::pending;
    const bootstrap::Message message = std::exchange(member.reader, bootstrap::MessageReader(max_answer_bytes)).take();
    ByteReader reader(message.text);
    const auto answer = reader.value<Answer>();
    if (answer == Answer::refusal) throw read_error(reader);
    if (answer == Answer::invitation) {
      const Invitation invitation = Invitation::read(reader);
      if (!invitation_) invitation_ = invitation;
      member.has_invited = invitation.root.token == invitation_->root.token;
    } else if (invitation_ && reader.value<std::uint64_t>() == invitation_->root.token && !verdict_) {
      verdict_ = answer;
    }
  }
}

std::optional<Invitation> Applicant::await_invitation() {
  Duration list_pause = shortest_list_pause;
  Instant next_list = Clock::now() + list_pause;
  Instant next_heartbeat = Clock::now() + joiner_heartbeat_interval;
  while (!invitation_ && has_found_job()) {
    if (Clock::now() >= next_heartbeat) {
      members_.remove_if([](Member& member) { return member.stream && !send(member, ""); });
      next_heartbeat = Clock::now() + joiner_heartbeat_interval;
    }
    if (Clock::now() >= next_list) {
      read_member_list();
      list_pause = std::min(2 * list_pause, longest_list_pause);
      next_list = Clock::now() + list_pause;
    }
    serve_once(std::min(next_heartbeat, next_list));
  }
  return invitation_;
}

bool Applicant::is_dismissed() const noexcept {
  return verdict_ ? verdict_ != Answer::admitted : std::ranges::none_of(members_, &Member::has_invited);
}

void Applicant::check_invitation() {
  serve_once(Clock::now());
  if (is_dismissed()) raise(errc::peer_lost, "the members have given up the grown world");
}

bool Applicant::await_verdict() {
  while (!verdict_ && !is_dismissed()) serve_once(never);
  return !is_dismissed();
}

}  // namespace tutti::elastic
