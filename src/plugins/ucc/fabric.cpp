// The plug-in of the ucc backend.
#include <algorithm>
#include <stdexcept>
#include <thread>

#include "backend/plugin/interface.hpp"
#include "plugins/shutdown.hpp"
#include "plugins/ucc/library.hpp"
#include "plugins/ucc/steps.hpp"

namespace tutti::plugin::ucc {
namespace {

/// A lane has a context of its own, since UCC lets a context make only one team at a time, and ranks may come to their
/// groups in different orders.
class UccFabric final : public Fabric {
 public:
  UccFabric(int rank, int size) noexcept : rank_(rank), size_(size) {}
  UccFabric(const UccFabric&) = delete;
  UccFabric& operator=(const UccFabric&) = delete;

  ~UccFabric() override {
    const auto running = Shutdown::instance().hold_off();
    if (!running) return;
    while (team_ != nullptr && ucc_team_destroy(team_) == UCC_INPROGRESS) ucc_context_progress(context_);
    if (context_ != nullptr) is_forsaken_ ? void(ucc_context_destroy(context_)) : give_back(context_);
  }

  [[nodiscard]] bool reduces(DType dtype, ReduceOp op, std::size_t bytes) const noexcept override {
    return has_reduction(dtype, op, bytes, size_);
  }

  [[nodiscard]] bool closes_slowly() const noexcept override { return is_forsaken_ && context_ != nullptr; }

  void connect(const BlockingAllGather& all_gather) override {
    const auto running = Shutdown::instance().hold_off();
    if (!running) throw std::runtime_error("the process is ending");
    make_team(all_gather);
  }

  void start(const chunked::Step& step) override {
    ucc_coll_args_t args = arguments_.of(step, rank_, size_);
    check(ucc_collective_init(&args, &request_, team_), "ucc_collective_init");
    check(ucc_collective_post(request_), "ucc_collective_post");
  }

  bool test() override {
    if (ucc_collective_test(request_) > UCC_OK) progress();
    if (!check(ucc_collective_test(request_), "ucc_collective_test")) return false;
    check(ucc_collective_finalize(std::exchange(request_, nullptr)), "ucc_collective_finalize");
    return true;
  }

  void progress() override { check(ucc_context_progress(context_), "ucc_context_progress"); }

  void forsake() noexcept override { is_forsaken_ = true; }

 private:
  /// UCC's out-of-band `allgather`, which has ended by the time that it returns.
  struct OutOfBand {
    static ucc_status_t gather(void* own, void* all, std::size_t bytes, void* info, void** request) noexcept {
      auto& self = *static_cast<OutOfBand*>(*request = info);
      try {
        auto* place = static_cast<char*>(all);
        for (const std::string& one : self.all_gather({static_cast<const char*>(own), bytes})) {
          if (one.size() != bytes) throw std::invalid_argument("the ranks have different versions or settings of UCC");
          place = std::ranges::copy(one, place).out;
        }
      } catch (...) {
        self.error = std::current_exception();
      }
      return UCC_OK;
    }
    static ucc_status_t test(void* request) noexcept {
      return static_cast<OutOfBand*>(request)->error ? UCC_ERR_NO_MESSAGE : UCC_OK;
    }
    static ucc_status_t release(void* /*request*/) noexcept { return UCC_OK; }

    BlockingAllGather all_gather;
    std::exception_ptr error;
  };

  /// A team that has not been completed may not be destroyed, and so nor may its context.
  void make_team(const BlockingAllGather& all_gather) {
    out_of_band_.all_gather = all_gather;
    ucc_team_params_t params{};
    params.mask =
        UCC_TEAM_PARAM_FIELD_EP | UCC_TEAM_PARAM_FIELD_EP_RANGE | UCC_TEAM_PARAM_FIELD_OOB | UCC_TEAM_PARAM_FIELD_ID;
    params.ep = rank_;
    params.ep_range = UCC_COLLECTIVE_EP_RANGE_CONTIG;
    params.id = 1;
    params.oob = {.allgather = OutOfBand::gather,
                  .req_test = OutOfBand::test,
                  .req_free = OutOfBand::release,
                  .coll_info = &out_of_band_,
                  .n_oob_eps = static_cast<std::uint32_t>(size_),
                  .oob_ep = static_cast<std::uint32_t>(rank_)};
    ucc_context_h context = take_context();
    ucc_team_h team = nullptr;
    ucc_status_t status = ucc_team_create_post(&context, 1, &params, &team);
    for (bool is_posted = status >= UCC_OK; is_posted && !Shutdown::instance().has_begun(); std::this_thread::yield()) {
      status = ucc_team_create_test(team);
      if (status <= UCC_OK) break;
      ucc_context_progress(context);
    }
    if (out_of_band_.error) std::rethrow_exception(out_of_band_.error);
    if (!check(status, "ucc_team_create")) throw std::runtime_error("the process is ending");
    context_ = context;
    team_ = team;
  }

  const int rank_;
  const int size_;
  OutOfBand out_of_band_;
  ucc_context_h context_ = nullptr;
  ucc_team_h team_ = nullptr;
  bool is_forsaken_ = false;
  Arguments arguments_;
  ucc_coll_req_h request_ = nullptr;
};

}  // namespace
}  // namespace tutti::plugin::ucc

void tutti_plugin_2(const tutti::plugin::Request& /*request*/, tutti::plugin::Plugin& plugin) {
  using namespace tutti::plugin::ucc;
  library();
  plugin.version = ucc_get_version_string();
  plugin.open = [](int rank, int size, int /*lane*/) { return std::make_unique<UccFabric>(rank, size); };
}
