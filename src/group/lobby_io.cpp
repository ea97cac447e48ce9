#include "group/lobby_io.hpp"

#include "group/access.hpp"

namespace tutti::detail {

using elastic::Application;

std::vector<Application> LobbyIo::applications() {
  arrivals_ = lobby_->arrivals();
  return reported_ = lobby_->applications();
}

elastic::Contact LobbyIo::listen_as_root() {
  acceptor_ = bootstrap::open_acceptor(lobby_->job(), lobby_->address());
  return elastic::Contact::of(*acceptor_);
}

elastic::Invitation LobbyIo::invitation_for(const elastic::Plan& plan, int process) const {
  return {.root = root_,
          .rank = plan.ranks[process],
          .place = plan.places[process],
          .local_ranks = plan.local_ranks,
          .first_size = lobby_->job().size,
          .is_local = lobby_->job().is_local};
}

void LobbyIo::begin_start_up(const elastic::Plan& plan, const elastic::Contact& root) {
  root_ = root;
  invited_ = plan.joiners;
  for (int index = 0; index < std::ssize(invited_); ++index) {
    lobby_->invite(invited_[index].contact.token, invitation_for(plan, group_.size() + index));
  }
  const auto connect = [this, own = invitation_for(plan, group_.rank())](
                           const bootstrap::Job& job, const Doorbell& doorbell, const Deadline& limit) {
    elastic::Entry entry = elastic::enter_grown_world(job, own, {.acceptor = std::move(acceptor_)}, doorbell, limit);
    entry.lobby = lobby_;
    return entry;
  };
  const GroupCore& core = Access::core_of(group_);
  WorldSpec spec{.loop = core.scheduler->loop().shared_from_this(),
                 .limits = core.world.limits(),
                 .settings = core.settings,
                 .job = lobby_->job(),
                 .connect = connect,
                 .connect_limit = Duration::max()};
  spec.settings.timeout = group_.timeout();
  spec.settings.resume_point = 0;
  spec.job.local_rank = group_.local_rank();
  spec.job.warning.clear();
  start_up_.emplace(std::move(spec));
}

bool LobbyIo::await_start_up(Duration limit) {
  if (start_up_ && start_up_->world().wait_for(limit)) {
    grown_ = start_up_->world().wait();
    return true;
  }
  for (const Application& joiner : reported_) {
    const auto is_same = [&joiner](const Application& other) { return other.contact.token == joiner.contact.token; };
    if (std::ranges::any_of(invited_, is_same) && !lobby_->is_connected(joiner.contact.token)) {
      raise(errc::peer_lost, "one of them has gone");
    }
  }
  return false;
}

void LobbyIo::cancel_start_up() noexcept {
  if (!start_up_) return;
  retry_while_out_of_memory([this] { start_up_->cancel(); });
  start_up_->world().future().handle->wait();
}

void LobbyIo::conclude(bool stands) noexcept {
  for (const Application& joiner : invited_) {
    lobby_->give_verdict(joiner.contact.token, stands ? elastic::Answer::admitted : elastic::Answer::dismissed, root_);
  }
  invited_.clear();
  start_up_.reset();
  acceptor_.reset();
  if (!stands) {
    grown_ = {};
    return;
  }
  const Membership& members = Access::peek(grown_).members();
  lobby_->listing().set_position(members.rank, members.size());
  share_hooks();
}

void LobbyIo::share_hooks() const noexcept {
  using runtime::Scheduler;
  const GroupCore& old = Access::peek(group_);
  runtime::Telemetry::Hooks hooks;
  std::shared_ptr<runtime::Watchdog::StallHook> stall_hook;
  {
    const Scheduler::Lock lock(*old.scheduler);
    hooks = old.world.telemetry().hooks();
    stall_hook = old.communicator->watchdog().stall_hook();
  }
  const GroupCore& successor = Access::peek(grown_);
  const Scheduler::Lock lock(*successor.scheduler);
  if (successor.communicator->lifecycle.is_closing()) return;
  successor.world.telemetry().share_hooks(hooks);
  successor.communicator->watchdog().set_stall_hook(stall_hook);
}

}  // namespace tutti::detail
