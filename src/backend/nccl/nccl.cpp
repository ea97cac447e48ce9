#include "backend/nccl/nccl.hpp"

#include "backend/nccl/launcher.hpp"
#include "backend/nccl/translation.hpp"
#include "backend/registry.hpp"

namespace tutti::nccl {
namespace {

class Nccl final : public GpuBackend {
 public:
  Nccl(int rank, int size, int device) : launcher_(Launcher::of(device)), comm_(std::make_shared<Comm>(rank, size)) {}

  /// Each id starts a thread in NCCL that waits for the ranks, so only an id that will be used is made.
  void introduce(std::function<void(std::string, std::optional<Error>)> then) override {
    const bool needs_id = comm_->rank == 0 && comm_->size > 1;
    launcher_->run_soon([needs_id, then = std::move(then)](const std::optional<Error>& obstacle) {
      if (obstacle || !needs_id) return then({}, obstacle);
      ncclUniqueId id{};
      const ncclResult_t result = api().ncclGetUniqueId(&id);
      if (is_fault(result)) return then({}, Error(errc::aborted, error_of(result, "make an id").message()));
      then(std::string(id.internal, sizeof id.internal), std::nullopt);
    });
  }

  void connect(std::string introduction) override { comm_->id = std::move(introduction); }
  void launch(GpuLaunch launch) override { launcher_->submit({.comm = comm_, .launch = std::move(launch)}); }
  void abort() noexcept override { launcher_->abort(*comm_); }
  void release(std::function<void()> then) override { launcher_->release(comm_, std::move(then)); }

 private:
  std::shared_ptr<Launcher> launcher_;
  std::shared_ptr<Comm> comm_;
};

}  // namespace

std::optional<BackendInfo> info() {
  return BackendInfo{.name = std::string(nccl_backend), .devices = {DeviceType::cuda}, .can_run = can_run};
}

std::unique_ptr<GpuBackend> create(int rank, int size, int device) {
  return std::make_unique<Nccl>(rank, size, device);
}

}  // namespace tutti::nccl
