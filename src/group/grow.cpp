// `Group::grow` and `await_joiner`, as far as the one short call that tells whether there is anything to do.
#include <cstdlib>

#include "base/error_context.hpp"
#include "group/call_launcher.hpp"
#include "group/lobby_io.hpp"
#include "group/validate.hpp"
#include "scheduler/task_thread.hpp"

namespace tutti {
namespace {

using runtime::Scheduler;

/// The short call with which a `grow` begins. The members take the maximum of each value.
struct Poll {
  Poll() = default;
  /// `number` is rank 0's for this call, and 0 elsewhere.
  Poll(bool has_joiner, std::int64_t number, const detail::GrowRequest& request, int rank) noexcept
      : values{has_joiner ? 1 : 0, number} {
    const std::array settings{request.rules.min_size, request.rules.max_size, request.rules.replaces_dead ? 1 : 0};
    for (std::size_t index = 0; index < settings.size(); ++index) {
      values[2 + (2 * index)] = (std::int64_t{settings[index]} * bootstrap::max_world_size) + rank;
      values[3 + (2 * index)] = -values[2 + (2 * index)];
    }
  }

  [[nodiscard]] bool has_joiner() const noexcept { return values[0] != 0; }
  [[nodiscard]] std::int64_t number() const noexcept { return values[1]; }

  /// Throws unless every member gave the same options.
  void check_agreement() const {
    constexpr std::array names{"min_size", "max_size", "replace_dead"};
    for (std::size_t index = 0; index < names.size(); ++index) {
      const auto most = std::div(values[2 + (2 * index)], std::int64_t{bootstrap::max_world_size});
      const auto least = std::div(-values[3 + (2 * index)], std::int64_t{bootstrap::max_world_size});
      if (least.quot == most.quot) continue;
      throw Error(errc::mismatch,
                  fmt::format("the ranks disagree on grow's {}: rank {} gave {}, but rank {} gave {}", names[index],
                              least.rem, least.quot, most.rem, most.quot),
                  {static_cast<int>(std::min(least.rem, most.rem)), static_cast<int>(std::max(least.rem, most.rem))});
    }
  }

  /// After those two, each option with the rank that gave it, and the negative of that.
  std::array<std::int64_t, 8> values{};
};

/// Its result is the group itself, unless the members find that they need an `Admission`, which then has a thread.
class GrowTask final : public runtime::Task, public detail::Waiter {
 public:
  GrowTask(const Group& group, const detail::GrowRequest& request, std::shared_ptr<detail::Slot<Group>> result)
      : Task(Access::core_of(group).scheduler), request_(request), result_(std::move(result)) {
    result_->value = group;
  }

  void describe_poll(CallBuilder& builder) {
    const int min_size = request_.rules.min_size;
    const int max_size = request_.rules.max_size;
    detail::GroupCore& core = Access::core_of(result_->value);
    if (!core.settings.elasticity) {
      reject(
          "only the world of an elastic job can grow, and the groups that shrink makes of it: set "
          "InitOptions::elastic, or TUTTI_ELASTIC=1");
    }
    if (min_size < 1 || min_size > max_size) {
      reject("min_size={} must be from 1 to {}", min_size, max_size);
    }
    lobby_ = core.settings.elasticity->lobby.lock();
    if (lobby_) {
      lobby_->listing().set_position(builder.rank(), builder.size());
    } else if (builder.size() < min_size && !core.settings.elasticity->has_store) {
      reject("no process can join this world, as it has no store: start it with `tutti run`, or set TUTTI_INIT");
    }
    poll_ = Poll(lobby_ && lobby_->has_joiners(), builder.rank() == 0 ? ++core.grows : 0, request_, builder.rank());
    builder.update(poll_.values);
    validate::reduction(builder, ReduceOp::max);
    builder.hash_into_signature(static_cast<int>(detail::ContextSeed::grow) + (request_.only_waits ? 1 : 0));
    builder.run_natively();
  }

  void begin(Work poll) noexcept {
    polling_ = std::move(poll).take_handle();
    {
      const Scheduler::Lock lock(scheduler_, Scheduler::keep_fast_calls);
      if (!scheduler_.is_stopped()) scheduler_.add_pending(*this, never, /*is_short=*/true);
    }
    if (!polling_->subscribe(*this)) notify(polling_->failure());
  }

 private:
  void notify(const std::shared_ptr<runtime::Failure>& failure) noexcept override {
    const Scheduler::Lock lock(scheduler_, Scheduler::keep_fast_calls);
    const detail::GroupCore& core = Access::peek(result_->value);
    const int size = core.members().size();
    if (failure) return scheduler_.finish(*this, failure);
    try {
      poll_.check_agreement();
      const bool is_needed = size < request_.rules.min_size || (poll_.has_joiner() && size < request_.rules.max_size);
      if (!is_needed) return scheduler_.finish(*this, nullptr);
      if (core.exclusion) throw Error(*core.exclusion);
      if (scheduler_.is_stopped() || !lobby_) raise(errc::aborted, "{}: the group is closed", request_.name);
      failure_ = std::make_shared<runtime::Failure>(out_of_memory());
      thread_.start(
          "tutti-grow", scheduler_, [this] { admit(); }, [this] { scheduler_.finish(*this, std::move(failure_)); });
    } catch (...) {
      const Error error = caught_error();
      scheduler_.fall_back();
      scheduler_.contain([&] { core.communicator->abort(error, /*is_reported=*/true); });
      const std::shared_ptr<runtime::Failure>& cause = core.communicator->failure();
      scheduler_.finish(*this, cause ? cause : scheduler_.make_failure(code_of(error), error.what()));
    }
  }

  void admit() noexcept {
    try {
      detail::LobbyIo io(result_->value, lobby_);
      if (detail::Admission(result_->value, request_, io, poll_.number()).run()) result_->value = io.grown();
      failure_.reset();
    } catch (...) {
      failure_->error = caught_error();
    }
  }

  void release_resources() noexcept override {
    lobby_.reset();
    result_.reset();
  }

  Scheduler& scheduler_ = scheduler_of(*this);
  const detail::GrowRequest request_;
  std::shared_ptr<detail::Slot<Group>> result_;
  std::shared_ptr<elastic::Lobby> lobby_;
  Poll poll_;
  detail::Handle polling_;
  std::shared_ptr<runtime::Failure> failure_;  // Made beforehand, so that the call can end when memory is out.
  runtime::TaskThread thread_;
};

Async<Group> start_growing(const Group& group, detail::GrowRequest request, std::uint64_t key) {
  const CallOptions options{.timeout = request.timeout, .key = key, .site = request.site};
  std::shared_ptr<detail::Slot<Group>> result;
  std::unique_ptr<GrowTask> task;
  Work poll = CallLauncher(group, request.name, CallKind::all_reduce, options).start([&](CallBuilder& builder) {
    request.rules.max_size = std::min(request.rules.max_size, bootstrap::max_world_size);
    result = std::make_shared<detail::Slot<Group>>();
    task = std::make_unique<GrowTask>(group, request, result);
    task->describe_poll(builder);
  });
  GrowTask& started = *task;
  Async<Group> growing({detail::Handle(task.release()), result});
  started.begin(std::move(poll));
  return growing;
}

}  // namespace

Async<Group> Group::grow(const GrowOptions& options) const {
  return start_growing(
      *this,
      {.name = "grow",
       .rules = {.min_size = options.min_size, .max_size = options.max_size, .replaces_dead = options.replace_dead},
       .only_waits = false,
       .timeout = options.timeout,
       .site = options.site},
      options.key);
}

Work Group::await_joiner(const CallOptions& options) const {
  return start_growing(*this,
                       {.name = "await_joiner",
                        .rules = {.min_size = size() + 1, .max_size = size() + 1, .replaces_dead = false},
                        .only_waits = true,
                        .timeout = options.timeout.limit() ? options.timeout : forever,
                        .site = options.site},
                       options.key)
      .work();
}

bool Group::can_grow() const { return Access::peek(*this).settings.elasticity.has_value(); }

const std::vector<int>& Group::newcomers() const { return Access::peek(*this).newcomers; }

}  // namespace tutti
