#pragma once

#include <tutti/group.hpp>

#include "elastic/plan.hpp"
#include "group/core.hpp"

namespace tutti::detail {

/// One member's call of `grow` or `await_joiner`.
struct GrowRequest {
  const char* name;
  elastic::GrowRules rules;
  bool only_waits;  ///< The call ends when it could admit somebody.
  Timeout timeout;
  CallSite site;
  /// How often a wait looks whether the old group has failed.
  Duration check_interval = std::chrono::milliseconds(20);
};

/// All that an `Admission` does outside its group: with the joiners, and with the grown world. Its members may block.
class AdmissionIo {
 public:
  /// The joiners that wait at this member.
  virtual std::vector<elastic::Application> applications() = 0;
  /// Waits until another has come since `applications`, which it returns true for, or until `until`.
  virtual bool await_arrival(Instant until) = 0;
  /// Starts to listen, as rank 0 of the next grown world.
  virtual elastic::Contact listen_as_root() = 0;
  /// Invites the joiners, and begins this member's start-up. That can succeed only if every process has begun its own.
  virtual void begin_start_up(const elastic::Plan& plan, const elastic::Contact& root) = 0;
  /// Returns whether the start-up has succeeded within `limit`, and throws if it has failed.
  virtual bool await_start_up(Duration limit) = 0;
  virtual void cancel_start_up() noexcept = 0;
  /// Tells the joiners whether the grown world stands, and closes it if not.
  virtual void conclude(bool stands) noexcept = 0;

 protected:
  ~AdmissionIo() = default;
};

/// The long way through `grow`, for when somebody is waiting or the group is too small. Its members block.
///
/// 1. The members swap reports, in a group that serves only this try, until those give a `Plan` with joiners.
/// 2. They invite the joiners, and all start a new world together.
/// 3. They vote, as in `shrink`. The new world stands if it has started on every member that the vote counts.
/// 4. They tell the joiners.
class Admission {
 public:
  /// `number` is the same on every member, and differs from that of the group's other admissions.
  Admission(Group group, const GrowRequest& request, AdmissionIo& io, std::int64_t number)
      : group_(std::move(group)), request_(request), io_(io), number_(number) {}

  /// Returns whether a grown world stands.
  bool run();

 private:
  void open_private_group(std::uint64_t attempt);
  elastic::Plan await_plan();
  [[noreturn]] void time_out();
  void pause(Instant since) const;
  bool try_to_admit(const elastic::Plan& plan);
  elastic::Contact agree_on_root(const elastic::Plan& plan);
  bool start_up(const elastic::Plan& plan, const elastic::Contact& root);
  bool vote(bool has_started);
  [[noreturn]] void leave_out(const std::string& why);

  template <class T>
  T await(const Async<T>& call) const;
  void check_group() const;
  static void fail(const Group& group, const Error& error);
  [[nodiscard]] GroupCore& core() const;
  [[nodiscard]] Instant now() const { return core().scheduler->time().now(); }

  const Group group_;
  const GrowRequest request_;
  AdmissionIo& io_;
  const std::int64_t number_;
  const Duration timeout_ = request_.timeout.limit().value_or(group_.timeout());
  const Instant deadline_ = after(now(), timeout_);
  Group private_;
  bool has_agreed_to_fail_ = false;
};

}  // namespace tutti::detail
