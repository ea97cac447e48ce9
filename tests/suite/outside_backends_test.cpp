// Backends that are not Tutti's: threaded and polled ones, their lanes, and their claim to a device.
#include <random>
#include <thread>

#include "suite/suite.hpp"

namespace tutti::test {
namespace {

TEST_SUITE_BEGIN("once");

/// Broadcasts `i32` tensors through `BackendContext::all_gather`, and can do nothing else.
class BroadcastOnlyBackend final : public Backend {
 public:
  explicit BroadcastOnlyBackend(BackendContext context) : context_(std::move(context)) {}

  void launch(const Collective& call, Done done) override {
    thread_ = std::jthread([this, &call, finish = std::move(done)] {
      std::string bytes(call.input.count() * sizeof(int), '\0');
      call.input.read(0, call.input.count(), reinterpret_cast<std::byte*>(bytes.data()));
      bytes = context_.all_gather(bytes).at(call.root);
      call.output.write(0, call.count, reinterpret_cast<const std::byte*>(bytes.data()));
      finish(std::nullopt);
    });
  }
  void abort() noexcept override {}

 private:
  BackendContext context_;
  std::jthread thread_;
};

BackendInfo courier_named(std::string name) {
  return {.name = std::move(name),
          .can_run = [](CallKind kind, DType dtype,
                        ReduceOp) { return kind == CallKind::broadcast && dtype == DType::i32; },
          .create = [](const BackendContext& context) { return std::make_unique<BroadcastOnlyBackend>(context); }};
}

TEST_CASE("an outside backend is registered, asked what it supports, and used") {
  BackendRegistry registry;
  CHECK(registry.find("NATIVE") == registry.find("native"));
  CHECK(registry.find("courier") == nullptr);
  CHECK_REFUSED(invalid_argument, "already", registry.add(courier_named("native")));
  CHECK_REFUSED(invalid_argument, "'a b'", registry.add(courier_named("a b")));
  CHECK_REFUSED(invalid_argument, "mpi and ucc", registry.load("courier"));
  CHECK_REFUSED(invalid_argument, "create", registry.add({.name = "idle"}));
  registry.add(courier_named("courier"));
  CHECK(registry.find("courier")->supports(CallKind::broadcast, DType::i32));
  CHECK_FALSE(registry.find("courier")->supports(CallKind::broadcast, DType::f32));

  const auto program = [](Group world) -> Task {
    CHECK_REFUSED(unsupported, "courier", world.all_reduce(sample(0, {3})));
    for (int root = 0; root < 3; ++root) co_await try_out(world, {.kind = CallKind::broadcast, .root = root});
    // It was written before there were scans and structs, and so never sees one.
    Indexed<int> best{.value = world.rank(), .index = world.rank()};
    co_await world.all_reduce(best, {.op = Reduction::argmax<int>()});
    co_await world.scan(best.value);
    CHECK(best.value == 2 * (world.rank() + 1));
    CHECK(world.counters().launches == 3);
  };
  on_ranks(3, program, {.backend = "cpu:courier", .registry = &registry});
}

/// What a `PolledStandIn` has been given on one rank, and whether it may end a long launch.
struct Launches {
  std::vector<Collective> calls;
  std::vector<int> lanes;
  std::vector<std::thread::id> pollers;
  bool holds_long_calls = false;
};

/// A stand-in for a polled backend, which moves no data.
class PolledStandIn final : public PolledBackend {
 public:
  PolledStandIn(Launches& launches, int lane) noexcept : launches_(launches), lane_(lane) {}

  void launch(const Collective& call, Done done) override {
    launches_.calls.push_back(call);
    launches_.lanes.push_back(lane_);
    done_ = std::move(done);
  }
  bool poll() noexcept override {
    if (!done_ || (lane_ == 1 && launches_.holds_long_calls)) return false;
    launches_.pollers.push_back(std::this_thread::get_id());
    std::exchange(done_, nullptr)(std::nullopt);
    return true;
  }
  void abort() noexcept override {
    if (done_) std::exchange(done_, nullptr)(Error(errc::aborted, "aborted"));
  }
  [[nodiscard]] std::string stall_cause() const override { return "the stand-in is holding it"; }

 private:
  Launches& launches_;
  int lane_;
  Done done_;
};

void on_stand_in(int size, std::string_view backend, const std::function<Task(Group, Launches&)>& program,
                 std::int64_t fusion_bytes = 0) {
  std::vector<Launches> launches(size);
  BackendRegistry registry;
  registry.add({.name = "polled",
                .devices = {DeviceType::cpu, DeviceType::xpu},
                .create =
                    [&](const BackendContext& context) {
                      return std::make_unique<PolledStandIn>(launches[context.rank], context.lane);
                    },
                .lanes = 3});
  on_ranks(size, [&](Group world) { return program(world, launches[world.rank()]); },
           {.backend = backend, .registry = &registry, .fusion_bytes = fusion_bytes});
}

TEST_CASE("a short call passes a long one in another lane, and a polled backend runs on the loop's thread") {
  on_stand_in(3, "polled", [](Group world, Launches& launches) -> Task {
    launches.holds_long_calls = true;
    const Work long_call = world.all_reduce(sample(0, {1 << 20}));
    const auto is_launched = [&] { return launches.calls.size() == 1; };
    co_await comes_true(is_launched);
    co_await world.all_reduce(sample(0, {2}));
    const Sizes splits{0, world.rank() + 1, 0};
    co_await world.all_to_all_uneven(sample(0, {world.rank() + 1}), splits);
    CHECK_FALSE(long_call.is_done());
    co_await pause_for(80ms);  // The waiter then sleeps between polls.
    launches.holds_long_calls = false;
    co_await long_call;
    CHECK(launches.lanes == std::vector{1, 0, 2});
    CHECK(launches.calls.back().longest_share == 3);
    CHECK(launches.pollers == std::vector(3, std::this_thread::get_id()));
  });
}

TEST_CASE("a launch that never ends times out, with the backend's own account of it") {
  on_stand_in(2, "polled", [](Group world, Launches& launches) -> Task {
    launches.holds_long_calls = true;
    CHECK_SAYS(co_await ending_of(world.all_reduce(sample(0, {1 << 20}), {.timeout = 300ms})), "timeout",
               "the stand-in is holding it");
  });
}

TEST_CASE("every rank launches in one order, though each comes to its keys at random") {
  constexpr int keys = 3;
  constexpr int rounds = 700;
  std::array<Sizes, 3> orders;
  on_stand_in(3, "polled", [&](Group world, Launches& launches) -> Task {
    std::minstd_rand random(world.rank() + 1);
    for (int round = 0; round < rounds; ++round) {
      std::array<int, keys> order{0, 1, 2};
      if (round % 2 == 0) std::ranges::shuffle(order, random);
      std::vector<Work> calls;
      for (const int key : order) {
        calls.push_back(world.all_reduce(sample(0, {key + 1}), {.key = static_cast<std::uint64_t>(key)}));
        if (random() % 2 == 0) co_await pause_for(std::chrono::microseconds(random() % 60));
      }
      co_await when_all(calls);
    }
    for (const Collective& call : launches.calls) orders[world.rank()].push_back(call.count);
  });
  CHECK(orders[0].size() == keys * rounds);
  CHECK((orders[0] == orders[1] && orders[0] == orders[2]));
}

TEST_CASE("a call that is alone on every rank is launched with no word from rank 0") {
  on_stand_in(2, "polled", [](Group world, Launches& /*launches*/) -> Task {
    const std::uint64_t before = world.counters().frames_sent;
    for (int call = 0; call < 10; ++call) co_await world.all_reduce(sample(0, {2}));
    CHECK(world.counters().frames_sent - before == 20);
  });
}

TEST_CASE("an outside backend claims a device, whose memory Tutti never touches") {
  const auto program = [](Group world, Launches& launches) -> Task {
    const Device device{.type = DeviceType::xpu, .index = 2};
    void* const address = reinterpret_cast<void*>(0x1000);
    auto* const queue = reinterpret_cast<Stream>(0x2000);
    const Tensor tensor = Tensor::borrow(address, {4, 2}, DType::f32, device, queue);
    CHECK(world.backend(DeviceType::xpu) == "polled");
    co_await world.all_reduce_coalesced(tensor.chunk(2));
    co_await try_out(world);
    REQUIRE(launches.calls.size() == 2);
    const Collective& call = launches.calls.front();
    CHECK((call.device == device && call.stream == queue && call.output.dense(0, 4) == address));

    CHECK_REFUSED(unsupported, "contiguous", world.all_reduce(tensor.select(1, 0)));
    CHECK_REFUSED(unsupported, "a send", world.send(tensor, 0));
    CHECK_REFUSED(unsupported, "allocates", world.all_gather_uneven(tensor));
    CHECK_REFUSED(unsupported, "a scan", world.scan(tensor));
    CHECK_REFUSED(unsupported, "xpu:2", tensor.clone());
    CHECK_REFUSED(invalid_argument, "one device", world.all_gather(sample(0, {16}, DType::f32), tensor));
    const Group plain = co_await world.new_group({0, 1}, {.backend = "native"});
    CHECK_REFUSED(unsupported, "no backend for it", plain.all_reduce(tensor));
    const Tensor on_host = sample(0, {8}, DType::f32);
    const Group other = co_await world.new_group({0, 1});
    CHECK_SAYS(co_await ending_of(other.all_reduce(world.rank() == 0 ? tensor : on_host)), "mismatch", "device");
  };
  on_stand_in(2, "cpu:native,xpu:polled", program, /*fusion_bytes=*/1 << 20);
}

TEST_SUITE_END();

}  // namespace
}  // namespace tutti::test
