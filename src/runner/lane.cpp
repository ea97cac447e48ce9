#include "runner/lane.hpp"

#include <condition_variable>

#include "backend/names.hpp"
#include "native/thresholds.hpp"

namespace tutti::runtime {
namespace {

InternalTag tag_of(DeviceType device, int index) noexcept {
  return static_cast<InternalTag>(static_cast<int>(InternalTag::first_lane) + (static_cast<int>(device) * most_lanes) +
                                  index);
}

}  // namespace

/// `BackendContext::all_gather`. The backend's thread waits in it while the world makes an internal call.
class Lane::AllGatherForThreads : public std::enable_shared_from_this<AllGatherForThreads> {
 public:
  AllGatherForThreads(GroupSink& group, native::Protocol& protocol, InternalTag tag) noexcept
      : calls_(group, protocol, tag), queue_(group.scheduler.queue()) {}

  std::vector<std::string> run(std::string_view bytes) {
    queue_->post([self = shared_from_this(), mine = std::string(bytes)] { self->start(mine); });
    std::unique_lock lock(mutex_);
    changed_.wait(lock, [this] { return error_ || !gathered_.empty(); });
    if (error_) throw Error(*error_);
    return std::exchange(gathered_, {});
  }

  /// Makes `run` throw, now and later. Needs the scheduler's lock.
  void stop(const Error& why) {
    calls_.cancel_all();
    const std::lock_guard lock(mutex_);
    if (!error_) error_ = why;
    changed_.notify_all();
  }

 private:
  void start(const std::string& mine) {
    if (error_) return;  // It is set only under the scheduler's lock, which is held.
    calls_.all_gather(mine, [this](std::vector<std::string> all) {
      const std::lock_guard lock(mutex_);
      gathered_ = std::move(all);
      changed_.notify_all();
    });
  }

  InternalCalls calls_;
  std::shared_ptr<PostQueue> queue_;
  std::mutex mutex_;
  std::condition_variable changed_;
  std::vector<std::string> gathered_;
  std::optional<Error> error_;
};

Lane::Lane(GroupSink& group, const RunnerServices& services, const BackendInfo& info, DeviceType device, int index)
    : group_(group),
      arena_(services.network.arena()),
      sequencer_(group, services, tag_of(device, index), *this),
      all_gather_(std::make_shared<AllGatherForThreads>(group, services.protocol, tag_of(device, index))) {
  const transport::Network& network = services.network;
  backend_ = info.create({.rank = group.members.rank,
                          .size = group.members.size(),
                          .address = group.members.spans_hosts ? network.route(network.rank()).address : "127.0.0.1",
                          .all_gather = std::bind_front(&AllGatherForThreads::run, all_gather_),
                          .lane = index,
                          .device = device,
                          .spans_hosts = group.members.spans_hosts});
  if (!backend_) reject("`create` of the backend '{}' returned null", info.name);
  polled_ = dynamic_cast<PolledBackend*>(backend_.get());
  staging_ = dynamic_cast<StagingBackend*>(backend_.get());
}

void Lane::launch(const Collective& fused, const std::vector<Operation*>& /*calls*/) {
  if (polled_ == nullptr) return backend_->launch(fused, sequencer_.done_from_any_thread());
  const auto done = [this](std::optional<Error> error) {
    outcome_ = std::move(error);
    is_done_ = true;
  };
  try_to_alias(fused) ? staging_->launch_on_alias(aliased_, done) : polled_->launch(fused, done);
  group_.scheduler.keep_polling(*this);
}

bool Lane::try_to_alias(const Collective& call) {
  const std::size_t bytes = call.count * size_of(call.dtype);
  if (staging_ == nullptr || bytes < native::min_mapped_bytes || !StagingBackend::can_use_alias(call)) return false;
  const std::byte* data = (call.output.count() > 0 ? call.output : call.input).dense(0, call.count);
  const std::shared_ptr<void> alias = arena_.alias(data, bytes);
  if (!alias) return false;
  aliased_ = call;
  for (FlatTensors* side : {&aliased_.input, &aliased_.output}) {
    if (side->count() > 0) *side = FlatTensors(Tensor::adopt(alias, alias.get(), {call.count}, call.dtype));
  }
  const bool is_only_read =
      call.output.count() == 0 || (call.kind == CallKind::broadcast && call.root == group_.members.rank);
  exposed_ = is_only_read ? nullptr : data;
  return true;
}

/// A library may have sends of this rank's still to make, so it is polled until the launch has ended everywhere.
bool Lane::poll() {
  const bool has_moved = !is_done_ && sequencer_.is_launching() && polled_->poll();
  if (is_done_ && outcome_ && exposed_ != nullptr && !arena_.unshare(exposed_, native::progress_bytes)) return true;
  const bool has_ended = std::exchange(is_done_, false);
  if (has_ended) {
    exposed_ = nullptr;
    aliased_.input.clear();
    aliased_.output.clear();
    group_.scheduler.fall_back();
    sequencer_.on_launch_done(std::exchange(outcome_, {}));
  }
  if (!sequencer_.is_launching()) Polled::unlink();
  return has_moved || has_ended;
}

void Lane::abort_launch() noexcept {
  if (!std::exchange(is_aborted_, true)) backend_->abort();
}

std::string Lane::stall_cause() const {
  return polled_ != nullptr && sequencer_.is_launching() ? polled_->stall_cause() : "";
}

void Lane::stop(const Error& why) {
  all_gather_->stop(why);
  sequencer_.stop();
  if (polled_ != nullptr && group_.failure()) abort_launch();
  if (!sequencer_.is_launching()) Polled::unlink();
}

}  // namespace tutti::runtime
