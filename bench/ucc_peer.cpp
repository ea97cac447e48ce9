// Times UCC's non-blocking all_reduce. `calls.hpp` describes the arguments. Tutti only brings the ranks together.
//
//   tutti run -n 2 ucc_peer - 0.1 all_reduce 1024 1 unchanged vector
#include <ucc/api/ucc.h>
#include <tutti/init.hpp>

#include "peer.hpp"

namespace {

ucc_status_t check(ucc_status_t status) {
  if (status < UCC_OK) throw std::runtime_error(ucc_status_string(status));
  return status;
}

class Ucc {
 public:
  explicit Ucc(const tutti::Group& world) : world_(world) {
    ucc_lib_config_h library_config = nullptr;
    check(ucc_lib_config_read(nullptr, nullptr, &library_config));
    ucc_lib_params_t library_params{};
    library_params.mask = UCC_LIB_PARAM_FIELD_THREAD_MODE;
    library_params.thread_mode = UCC_THREAD_SINGLE;
    ucc_lib_h library = nullptr;
    check(ucc_init(&library_params, library_config, &library));
    ucc_context_config_h config = nullptr;
    check(ucc_context_config_read(library, nullptr, &config));
    ucc_context_params_t context_params{};
    context_params.mask = UCC_CONTEXT_PARAM_FIELD_OOB;
    context_params.oob = out_of_band();
    check(ucc_context_create(library, &context_params, config, &context_));
    ucc_team_params_t team_params{};
    team_params.mask = UCC_TEAM_PARAM_FIELD_OOB;
    team_params.oob = out_of_band();
    check(ucc_team_create_post(&context_, 1, &team_params, &team_));
    while (check(ucc_team_create_test(team_)) != UCC_OK) ucc_context_progress(context_);
  }

  static std::string name() { return std::string("UCC ") + ucc_get_version_string(); }
  [[nodiscard]] int rank() const { return world_.rank(); }
  [[nodiscard]] int ranks() const { return world_.size(); }

  void barrier() const { static_cast<void>(largest(0)); }
  [[nodiscard]] double largest(double value) const {
    all_reduce(&value, 1, UCC_DT_FLOAT64, UCC_OP_MAX);
    return value;
  }
  static double with_receive_posted(const auto& /*time*/) { throw std::invalid_argument("UCC has no receives"); }

  void run(const bench::Work& work, std::int64_t /*turn*/) const {
    if (work.call.kind != bench::Kind::all_reduce || work.call.nonblocking > 1)
      throw std::invalid_argument("only one all_reduce at a time is timed");
    all_reduce(work.output.data(), work.output.size(), UCC_DT_FLOAT32, UCC_OP_SUM);
  }

 private:
  ucc_oob_coll_t out_of_band() {
    const auto gather = [](void* own, void* all, std::size_t bytes, void* self, void** request) {
      const tutti::Group& world = static_cast<Ucc*>(*request = self)->world_;
      world
          .all_gather(std::span(static_cast<char*>(all), bytes * world.size()),
                      std::span(static_cast<char*>(own), bytes))
          .wait();
      return UCC_OK;
    };
    const auto succeed = [](void* /*request*/) { return UCC_OK; };
    return {.allgather = gather,
            .req_test = succeed,
            .req_free = succeed,
            .coll_info = this,
            .n_oob_eps = static_cast<std::uint32_t>(ranks()),
            .oob_ep = static_cast<std::uint32_t>(rank())};
  }

  void all_reduce(void* data, std::size_t count, ucc_datatype_t type, ucc_reduction_op_t op) const {
    ucc_coll_args_t args{};
    args.mask = UCC_COLL_ARGS_FIELD_FLAGS;
    args.flags = UCC_COLL_ARGS_FLAG_IN_PLACE;
    args.coll_type = UCC_COLL_TYPE_ALLREDUCE;
    args.op = op;
    args.src.info =
        args.dst.info = {.buffer = data, .count = count, .datatype = type, .mem_type = UCC_MEMORY_TYPE_HOST};
    ucc_coll_req_h request = nullptr;
    check(ucc_collective_init(&args, &request, team_));
    check(ucc_collective_post(request));
    while (check(ucc_collective_test(request)) != UCC_OK) ucc_context_progress(context_);
    check(ucc_collective_finalize(request));
  }

  const tutti::Group& world_;
  ucc_context_h context_ = nullptr;
  ucc_team_h team_ = nullptr;
};

}  // namespace

int main(int argc, char** argv) try {
  const tutti::Group world = tutti::init(tutti::no_loop, {.backend = "native"}).wait();
  Ucc library(world);
  bench::time_calls(library, {argv + 1, argv + argc});
  world.barrier().wait();
  return 0;
} catch (const std::exception& error) {
  std::fprintf(stderr, "ucc_peer: %s\n", error.what());
  return 1;
}
