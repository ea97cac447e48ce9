#include "group/admission.hpp"

#include <numeric>

#include "backend/names.hpp"
#include "base/error_context.hpp"
#include "group/access.hpp"
#include "group/child_group.hpp"
#include "native/agreement.hpp"

namespace tutti::detail {
namespace {

using elastic::Plan;
using runtime::Scheduler;

/// The pause between two rounds of reports is a quarter of the wait so far, within these. An arrival cuts it short.
constexpr Duration shortest_round_pause = std::chrono::milliseconds(5);
constexpr Duration longest_round_pause = std::chrono::milliseconds(250);
constexpr Duration shortest_vote_limit = std::chrono::seconds(10);

}  // namespace

GroupCore& Admission::core() const { return Access::core_of(group_); }

bool Admission::run() try {
  for (std::uint64_t attempt = 0;; ++attempt) {
    open_private_group(attempt);
    const Plan plan = await_plan();
    if (plan.joiners.empty() || request_.only_waits) return false;
    if (try_to_admit(plan)) return true;
    if (group_.size() >= request_.rules.min_size) return false;
  }
} catch (...) {
  const Error error = caught_error();
  if (!has_agreed_to_fail_) {
    if (private_) fail(private_, error);
    // The old group knows of a loss by itself. If a member is only closing it, its last calls must be let finish.
    if (error.code() != errc::peer_lost && error.code() != errc::aborted) fail(group_, error);
  }
  throw Error(error);
}

void Admission::fail(const Group& group, const Error& error) {
  const GroupCore& failed = Access::core_of(group);
  const Scheduler::Lock lock(*failed.scheduler);
  failed.scheduler->contain([&] { failed.communicator->abort(error, /*is_reported=*/true); });
}

/// Throws if the old group has failed, or if any member has left it, and so may never come to the private group.
void Admission::check_group() const {
  if (const std::optional<Error> error = group_.error()) throw Error(*error);
  const Scheduler::Lock lock(*core().scheduler, Scheduler::keep_fast_calls);
  const native::GroupView& members = core().communicator->members;
  if (core().communicator->lifecycle.is_closing()) {
    throw Error(errc::aborted, fmt::format("{}: rank {} closed the group", request_.name, members.rank),
                {members.rank});
  }
  if (!members.left.empty()) throw native::lost_peers(members, members.left);
}

template <class T>
T Admission::await(const Async<T>& call) const {
  while (!call.wait_for(request_.check_interval)) check_group();
  // A member that has closed the old group may never have opened the private one, and would seem to have died.
  if (call.future().handle->failure()) check_group();
  return call.wait();
}

/// The user's calls in the old group then keep their order, and the vote does not end that group.
void Admission::open_private_group(std::uint64_t attempt) {
  private_ = {};
  GroupSettings settings = core().settings;
  settings.name = fmt::format("{}/{}", core().name(), request_.name);
  settings.backends.set(DeviceType::cpu, native_backend);
  settings.timeout = std::min(group_.timeout(), Duration::max() - longest_round_pause) + longest_round_pause;
  std::vector<int> ranks(group_.size());
  std::iota(ranks.begin(), ranks.end(), 0);
  const std::uint64_t context =
      mix(mix(mix(core().members().context, static_cast<int>(ContextSeed::grow)), number_), attempt);
  {
    const Scheduler::Lock lock(*core().scheduler);
    if (!core().communicator->lifecycle.is_closing()) {
      private_ = Access::group_of(open_child(core(), std::move(settings), context, ranks));
      Access::core_of(private_).communicator->set_stall_hook(nullptr);
    }
  }
  if (!private_) check_group();
}

Plan Admission::await_plan() {
  const int place = core().settings.elasticity.value_or(Elasticity()).place;
  for (const Instant since = now();; pause(since)) {
    const elastic::Report own{.place = place,
                              .local_rank = group_.local_rank(),
                              .has_timed_out = now() >= deadline_,
                              .joiners = io_.applications()};
    std::vector<elastic::Report> reports;
    for (const std::string& text : await(private_.all_gather_object(own.text(), {.site = request_.site}))) {
      reports.push_back(elastic::Report::parse(text));
    }
    Plan plan(reports, request_.rules);
    if (group_.size() >= request_.rules.min_size) return plan;
    if (std::ranges::any_of(reports, &elastic::Report::has_timed_out)) time_out();
    if (!plan.joiners.empty()) return plan;
  }
}

void Admission::time_out() {
  const std::string cause = request_.only_waits
                                ? "no process has come to join"
                                : fmt::format("too few processes have come to bring {} ranks to min_size={}",
                                              group_.size(), request_.rules.min_size);
  has_agreed_to_fail_ = true;
  throw Error(errc::timeout, fmt::format("{} timed out after {:g} s: {}", request_.name, seconds_in(timeout_), cause),
              {}, core().name(), {});
}

void Admission::pause(Instant since) const {
  const Duration length = std::clamp((now() - since) / 4, shortest_round_pause, longest_round_pause);
  const Instant end = std::min(now() + length, deadline_);
  while (now() < end && !io_.await_arrival(std::min(end, now() + request_.check_interval))) check_group();
}

bool Admission::try_to_admit(const Plan& plan) {
  const bool has_started = start_up(plan, agree_on_root(plan));
  bool stands = false;
  try {
    stands = vote(has_started);
  } catch (...) {
    io_.conclude(/*stands=*/false);
    throw;
  }
  io_.conclude(stands);
  return stands;
}

elastic::Contact Admission::agree_on_root(const Plan& plan) {
  const auto root = static_cast<int>(std::ranges::find(plan.ranks, 0) - plan.ranks.begin());
  if (root >= group_.size()) return plan.joiners[root - group_.size()].contact;
  ByteWriter own;
  if (root == group_.rank()) io_.listen_as_root().write(own);
  const std::string text = await(private_.broadcast_object(own.bytes(), root, {.site = request_.site}));
  ByteReader reader(text);
  return elastic::Contact::read(reader);
}

/// Once a member has begun this, the others may vote for the grown world. So whatever happens, it goes on to the vote.
bool Admission::start_up(const Plan& plan, const elastic::Contact& root) {
  try {
    io_.begin_start_up(plan, root);
    while (!io_.await_start_up(request_.check_interval)) {
      if (const std::optional<Error> error = private_.error()) throw Error(*error);
      if (const std::optional<Error> error = group_.error()) throw Error(*error);
    }
    return true;
  } catch (...) {
    const Error cause = caught_error();
    io_.cancel_start_up();
    retry_while_out_of_memory([&] { fail(private_, in_context("the joiners could not be admitted", cause)); });
    return false;
  }
}

/// Returns whether the grown world stands. Throws if it may stand without this member.
bool Admission::vote(bool has_started) {
  const GroupCore& voters = Access::core_of(private_);
  bool stands = false;
  try {
    const Duration limit = std::max(group_.timeout(), shortest_vote_limit);
    auto task = std::make_unique<runtime::Task>(voters.scheduler);
    {
      const Scheduler::Lock lock(*voters.scheduler);
      if (voters.communicator->lifecycle.is_closing()) raise(errc::aborted, "its event loop was destroyed");
      voters.communicator->shrink(
          {}, limit, /*with_subgroups=*/false, *task,
          [&stands](const runtime::Survivors& survivors) { stands = survivors.progress > 0; },
          /*progress=*/has_started ? 1 : 0);
    }
    Work({Handle(task.release())}).wait();
  } catch (...) {
    leave_out("it does not know whether the others have grown: " + caught_error().message());
  }
  if (stands && !has_started) leave_out("the others have grown without it");
  return stands;
}

/// Those who grow close the old group, and a closed member no longer counts in a vote. So a member that was left behind
/// could shrink that group to itself, and there would be two jobs.
void Admission::leave_out(const std::string& why) {
  const Error error(errc::aborted, fmt::format("rank {} is out of the job, since {}", group_.rank(), why),
                    {group_.rank()});
  const Scheduler::Lock lock(*core().scheduler);
  core().exclusion = error;
  has_agreed_to_fail_ = true;
  throw Error(error);
}

}  // namespace tutti::detail
