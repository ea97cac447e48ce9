#include "elastic/listing.hpp"

#include <algorithm>
#include <array>

#include "base/thread.hpp"

namespace tutti::elastic {
namespace {

constexpr Duration lookup_limit = std::chrono::seconds(1);
constexpr Duration withdrawal_limit = std::chrono::milliseconds(250);

}  // namespace

Listing::Listing(bootstrap::Job job, const Contact& contact, std::unique_ptr<stores::TcpServer> server)
    : job_(std::move(job)), contact_(contact), server_(std::move(server)) {
  job_.rank = bootstrap::Job::no_rank;  // Rank 0 would wait for a store that cannot be reached.
  named_ = bootstrap::open_bootstrap_store(job_, until_stopped_);
  thread_ = start_thread("tutti-listing", [this] { run(); });
}

Listing::~Listing() {
  stop_.ring();
  thread_.join();
  try {
    if (is_listed_) withdraw();
  } catch (...) {  // NOLINT(bugprone-empty-catch): an entry that is left behind leads nowhere.
  }
}

/// The last member to leave takes the list away.
void Listing::withdraw() const {
  const auto store =
      bootstrap::open_bootstrap_store(job_, {.deadline = Clock::now() + withdrawal_limit, .cancel_fd = -1});
  for (std::string text = store->read(members_key); !text.empty(); text = store->read(members_key)) {
    std::vector<Contact> members = parse_member_list(text);
    blank_own_entry(members);
    if (!store->replace(members_key, text, member_list_text(members))) continue;
    if (std::ranges::count(members, 0U, &Contact::token) == std::ssize(members)) store->erase({members_key});
    return;
  }
}

void Listing::blank_own_entry(std::vector<Contact>& members) const noexcept {
  std::ranges::replace(members, contact_.token, Contact(), &Contact::token);
}

void Listing::set_position(int rank, int size) noexcept {
  const Position position{.rank = rank, .size = size};
  if (position_.load(std::memory_order_relaxed) == position) return;
  position_ = position;
  moved_.ring();
}

void Listing::run() noexcept {
  std::array<pollfd, 2> watched{
      {{.fd = stop_.fd(), .events = POLLIN, .revents = 0}, {.fd = moved_.fd(), .events = POLLIN, .revents = 0}}};
  while (watched[0].revents == 0) {
    if (watched[1].revents != 0) std::ignore = moved_.drain();
    const Position position = position_;
    const bool is_listed = position.rank < max_listed_members;
    try {
      if (is_listed) renew(position);
    } catch (...) {  // NOLINT(bugprone-empty-catch): the job goes on without its store, which may come back.
    }
    poll_until(watched, is_listed ? Clock::now() + listing_interval : never);
  }
}

void Listing::renew(Position position) {
  if (server_) {
    if (!served_) {
      bootstrap::Job here = job_;
      here.store_location.server.host = server_->address().host();
      served_ = bootstrap::open_bootstrap_store(here, until_stopped_);
    }
    renew_in(*served_, position);
  }
  is_listed_ = renew_in(*named_, position);
  if (is_listed_ || server_ || job_.store_location.kind != bootstrap::StoreLocation::Kind::rank_0) return;
  server_ = bootstrap::serve_store(job_, {.deadline = Clock::now() + lookup_limit, .cancel_fd = stop_.fd()});
  moved_.ring();
}

/// Returns false if the store cannot be reached.
bool Listing::renew_in(bootstrap::BootstrapStore& store, Position position) const {
  for (std::string text = store.read(members_key);;) {
    std::vector<Contact> members = parse_member_list(text);
    if (position.rank < std::ssize(members) && members[position.rank].token == contact_.token) return true;
    blank_own_entry(members);
    members.resize(std::min(position.size, max_listed_members));
    members[position.rank] = contact_;
    if (store.replace(members_key, text, member_list_text(members))) return true;
    if (const std::string before = std::exchange(text, store.read(members_key)); text == before) return false;
  }
}

}  // namespace tutti::elastic
