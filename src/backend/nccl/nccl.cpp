#include "backend/nccl/nccl.hpp"

#include "backend/names.hpp"
#include "backend/nccl/device_thread.hpp"
#include "backend/nccl/translation.hpp"

namespace tutti::nccl {
namespace {

class NcclBackend final : public GpuBackend {
 public:
  NcclBackend(int rank, int size, int device)
      : thread_(DeviceThread::of(device)), comm_(std::make_shared<Comm>(rank, size)) {}

  /// Each id starts a thread in NCCL that waits for the ranks, so only an id that will be used is made.
  void get_unique_id(std::function<void(std::string, std::optional<Error>)> then) override {
    const bool needs_id = comm_->rank == 0 && comm_->size > 1;
    thread_->run_soon([needs_id, then = std::move(then)](const std::optional<Error>& unavailable_reason) {
      if (unavailable_reason || !needs_id) return then({}, unavailable_reason);
      ncclUniqueId id{};
      const ncclResult_t result = api().ncclGetUniqueId(&id);
      if (is_fault(result)) return then({}, Error(errc::aborted, error_of(result, "make an id").message()));
      then(std::string(id.internal, sizeof id.internal), std::nullopt);
    });
  }

  void connect(std::string unique_id) override { comm_->id = std::move(unique_id); }
  void launch(GpuLaunch launch) override { thread_->submit({.comm = comm_, .launch = std::move(launch)}); }
  void abort() noexcept override { thread_->abort(*comm_); }
  void release(std::function<void()> then) override { thread_->release(comm_, std::move(then)); }

 private:
  std::shared_ptr<DeviceThread> thread_;
  std::shared_ptr<Comm> comm_;
};

}  // namespace

std::optional<BackendInfo> info() {
  return BackendInfo{.name = std::string(nccl_backend), .devices = {DeviceType::cuda}, .can_run = can_run};
}

std::string version() { return library_version(); }

void check_library() { api(); }

std::unique_ptr<GpuBackend> create(int rank, int size, int device) {
  return std::make_unique<NcclBackend>(rank, size, device);
}

}  // namespace tutti::nccl
