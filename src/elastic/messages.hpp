#pragma once

#include "bootstrap/contact.hpp"

/// What the members of an elastic job and a joiner say to each other, and what they keep in the job's store.
///
/// A joiner calls the listed members, and sends each its settings and an `Application`. An empty message then serves
/// as its heartbeat. A member answers with a refusal, or in time with an `Invitation` and a verdict.
namespace tutti::elastic {

using bootstrap::Contact;

/// The key of the member list, which has a `Contact` for each of the group's first ranks. A token of 0 is a gap.
inline constexpr const char* members_key = "members";
inline constexpr int max_listed_members = 8;
/// `tutti run` sets this key once a rank has finished, after which the job can never start afresh. A process that then
/// finds no member changes it, so that no rank is started again in vain.
inline constexpr const char* progress_key = "progress";
inline constexpr const char* rank_has_finished = "finishing";
inline constexpr const char* job_has_ended = "ended";

/// In a list of local ranks: a joiner, which chooses its own.
inline constexpr int newcomer = -1;

/// How often a listed member looks whether the store still has it.
inline constexpr Duration listing_interval = std::chrono::milliseconds(100);
inline constexpr Duration joiner_heartbeat_interval = std::chrono::milliseconds(200);

std::string member_list_text(const std::vector<Contact>& members);
/// Empty if `text` is no member list.
std::vector<Contact> parse_member_list(std::string_view text);

struct Application {
  static Application read(ByteReader& reader);
  ByteWriter& write(ByteWriter& writer) const;

  int rank;         ///< The rank that the process was started with, or `Job::no_rank`.
  Contact contact;  ///< Where it listens if it becomes rank 0. The token is the application's id.
};

enum class Answer : std::uint8_t {
  refusal,     ///< An `Error` follows.
  invitation,  ///< An `Invitation` follows.
  admitted,    ///< The members have voted for the grown world. The token of its root follows.
  dismissed,   ///< They have given it up, and the joiner may apply again. The same follows.
};

/// A process's part in the start-up of a grown world.
struct Invitation {
  static Invitation read(ByteReader& reader);
  ByteWriter& write(ByteWriter& writer) const;

  Contact root;
  int rank;
  int place;                     ///< See `Plan::places`.
  std::vector<int> local_ranks;  ///< One for each rank.
  int first_size;                ///< The job's WORLD_SIZE.
  bool is_local;                 ///< As in `Job`.
};

/// How long the start-up of a grown world may take, and so how long a joiner that stalls in it holds the group up.
constexpr Duration start_up_limit(int size) noexcept {
  return std::chrono::seconds(5) + (std::chrono::milliseconds(50) * size);
}

}  // namespace tutti::elastic
