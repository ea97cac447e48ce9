#include "backend/nccl/nccl.hpp"

#include <cstdlib>

#include "backend/names.hpp"
#include "backend/nccl/launcher.hpp"
#include "backend/nccl/translation.hpp"
#include "call/call.hpp"

namespace tutti::nccl {
namespace {

/// Whether NCCL starts a device's kernels in the order of their launches. It then fails launches that overlap.
bool has_implicit_order() noexcept {
  static const bool is_set = [] {
    const char* value = std::getenv("NCCL_LAUNCH_ORDER_IMPLICIT");
    return value != nullptr && std::strtoll(value, nullptr, 0) != 0;
  }();
  return is_set;
}

/// What every group on a device shares, whatever its world.
struct SharedByDevice {
  /// The process has one for each device, for as long as any group holds it.
  static std::shared_ptr<SharedByDevice> of(int device) {
    static std::mutex mutex;
    static std::map<int, std::weak_ptr<SharedByDevice>> all;
    const std::lock_guard lock(mutex);
    std::shared_ptr<SharedByDevice> shared = all[device].lock();
    if (!shared) all[device] = shared = std::make_shared<SharedByDevice>(device);
    return shared;
  }

  explicit SharedByDevice(int device)
      : stream(std::make_shared<LaunchStream>(device, std::nullopt)), launcher(device) {}

  Watchdog watchdog;
  std::shared_ptr<LaunchStream> stream;
  Launcher launcher;
};

/// A group has one communicator on the device's stream, or two on streams of their own: the first for collectives, and
/// the last for transfers. The latter then has a launcher too, since the first launch to a peer waits for that peer.
class NcclBackend final : public GpuBackend {
 public:
  NcclBackend(int rank, int size, int device, StreamChoice choice)
      : shared_(SharedByDevice::of(device)), device_(device) {
    const bool are_own = choice.kind == GpuStreams::own;
    for (int index = 0; index < (are_own ? 2 : 1); ++index) {
      streams_.push_back(are_own ? std::make_shared<LaunchStream>(device, choice.priority) : shared_->stream);
      comms_.push_back(shared_->watchdog.make_comm(rank, size, device));
    }
  }

  /// Each id starts a thread in NCCL that waits for the ranks, so only ids that will be used are made.
  void get_unique_id(std::function<void(std::string, std::optional<Error>)> then) override {
    const std::size_t count = comms_.front()->rank == 0 && comms_.front()->size > 1 ? comms_.size() : 0;
    shared_->launcher.run_soon([count, then = std::move(then)](const std::optional<Error>& unavailable_reason) {
      if (unavailable_reason) return then({}, unavailable_reason);
      std::string ids;
      for (std::size_t index = 0; index < count; ++index) {
        ncclUniqueId id{};
        const ncclResult_t result = api().ncclGetUniqueId(&id);
        if (is_fault(result)) return then({}, Error(errc::aborted, error_of(result, "make an id", 0).message()));
        ids.append(id.internal, sizeof id.internal);
      }
      then(ids, std::nullopt);
    });
  }

  void connect(std::string unique_id) override {
    const std::size_t bytes = unique_id.size() / comms_.size();
    for (std::size_t index = 0; index < comms_.size(); ++index)
      comms_[index]->id = unique_id.substr(index * bytes, bytes);
  }

  [[nodiscard]] bool orders_transfers_apart() const noexcept override {
    return comms_.size() > 1 && !has_implicit_order();
  }

  void launch(GpuLaunch launch) override {
    const bool is_transfer = is_point_to_point(launch.calls.front().collective->kind);
    Launcher& launcher = is_transfer && orders_transfers_apart() ? transfer_launcher() : shared_->launcher;
    const std::size_t index = is_transfer ? comms_.size() - 1 : 0;
    Watchdog::Watch watch = shared_->watchdog.watch(*comms_[index], launch.deadline);
    launcher.submit(
        streams_[index],
        {.comm = comms_[index], .group_comms = comms_, .launch = std::move(launch), .watch = std::move(watch)});
  }

  void abort() noexcept override {
    for (const std::shared_ptr<Comm>& comm : comms_) comm->abort();
  }

  void release(std::function<void()> then) override {
    const auto remaining = std::make_shared<std::size_t>(comms_.size());  // Only the watchdog's thread counts.
    for (const std::shared_ptr<Comm>& comm : comms_) {
      shared_->watchdog.release(*comm, [remaining, then] {
        if (--*remaining == 0) then();
      });
    }
  }

 private:
  Launcher& transfer_launcher() {
    return transfer_launcher_ ? *transfer_launcher_ : transfer_launcher_.emplace(device_);
  }

  std::shared_ptr<SharedByDevice> shared_;
  const int device_;
  std::vector<std::shared_ptr<Comm>> comms_;
  std::vector<std::shared_ptr<LaunchStream>> streams_;  // One for each communicator.
  std::optional<Launcher> transfer_launcher_;
};

}  // namespace

std::optional<BackendInfo> info() {
  return BackendInfo{.name = std::string(nccl_backend), .devices = {DeviceType::cuda}, .can_run = can_run};
}

std::string version() { return library_version(); }

void check_library() { api(); }

std::unique_ptr<GpuBackend> create(int rank, int size, int device, StreamChoice streams) {
  return std::make_unique<NcclBackend>(rank, size, device, streams);
}

}  // namespace tutti::nccl
