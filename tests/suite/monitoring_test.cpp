// What an operator sees: metrics, hooks, and errors that name their group.
#include <fmt/ranges.h>

#include "suite/suite.hpp"

namespace tutti::test {
namespace {

CallMetrics part_of(const Metrics& metrics, std::string_view group, CallKind kind) {
  for (const CallMetrics& part : metrics.by_kind) {
    if (part.group == group && part.kind == kind) return part;
  }
  return {};
}

TEST_CASE("metrics count every group's calls by name, kind and error, and outlive the groups") {
  in_world(2, [](Group world) -> Task {
    std::vector<float> data(100'000);
    std::array<std::int16_t, 8> buffer{};
    const std::span few = std::span(buffer).first(3);
    co_await world.all_reduce(data);
    co_await world.scope(1).all_reduce(buffer);
    {
      const Group named = co_await world.new_group({1, 0}, {.name = "tp"});
      const Group unnamed = co_await named.new_group({0, 1});
      const Work message = world.rank() == 0 ? unnamed.send(few, 0) : unnamed.recv(buffer, 1).work();
      co_await message;
      CHECK_REFUSED(invalid_argument, "root", named.broadcast(buffer, 2));
      CHECK(co_await comes_true([&] { return named.counters().pending == 0; }));
      co_await world.barrier();
      named.abort();
      CHECK_SAYS(co_await ending_of(named.barrier()), "aborted");
    }
    co_await world.barrier();
    co_await world.close();

    const Metrics metrics = world.metrics();
    CHECK(metrics.rank == world.rank());
    CHECK(metrics.calls == 7);
    CHECK(metrics.failed_calls == 2);
    CHECK(metrics.bytes == 400'000 + 16 + 6);
    const std::map<errc, std::uint64_t> failures{{errc::invalid_argument, 1}, {errc::aborted, 1}};
    CHECK(metrics.failures == failures);
    CHECK(metrics.scopes == 1);
    CHECK(metrics.failed_scopes == 0);
    CHECK(metrics.failed_groups == 1);
    CHECK(part_of(metrics, "world", CallKind::all_reduce).calls == 2);
    CHECK(part_of(metrics, "tp", world.rank() == 0 ? CallKind::send : CallKind::recv).bytes == 6);
    CHECK(part_of(metrics, "tp", CallKind::barrier).failures.at(errc::aborted) == 1);
  });
}

TEST_CASE("a call's latency goes in the bucket whose bounds it lies between") {
  in_world(1, [](Group world) -> Task {
    std::array value{0};
    co_await pause_for(200ms);
    const auto start = std::chrono::steady_clock::now();
    CHECK_SAYS(co_await ending_of(world.recv(value, 0, {.timeout = 50ms}).work()), "timeout");
    const auto elapsed = std::chrono::steady_clock::now() - start;
    const LatencyHistogram latency = part_of(world.metrics(), "world", CallKind::recv).latency;
    CHECK(latency.sum > 40ms);
    CHECK(latency.sum < elapsed * 1.2);
    const std::size_t bucket = std::ranges::find(latency.counts, 1) - latency.counts.begin();
    CHECK(latency.sum <= LatencyHistogram::bound_of(bucket));
    CHECK(latency.sum > LatencyHistogram::bound_of(bucket - 1));
  });
}

TEST_CASE("groups with many names share a bounded number of series" * doctest::test_suite("once")) {
  in_world(1, [](Group world) -> Task {
    for (int index = 0; index < 200; ++index) {
      const std::string name = fmt::format("group {}", index);
      const Group group = co_await world.new_group({0}, {.name = name});
      co_await group.barrier();
    }
    CHECK(world.metrics().by_kind.size() == 64);
    CHECK(part_of(world.metrics(), "world", CallKind::barrier).calls == 200 - 63);
  });
}

TEST_CASE("to_prometheus escapes names, and its buckets are cumulative" * doctest::test_suite("once")) {
  CallMetrics part{
      .group = "a\"b\\c\nd\xff", .kind = CallKind::reduce, .calls = 3, .bytes = 24, .failures = {}, .latency = {}};
  part.failures[errc::timeout] = 1;
  part.latency.counts[1] = 2;
  part.latency.counts.back() = 1;
  part.latency.sum = 100s;
  Metrics metrics;
  metrics.rank = 5;
  metrics.by_kind.push_back(part);
  metrics.failed_scopes = 4;
  const std::string text = to_prometheus(metrics);
  const std::string labels = "{rank=\"5\",group=\"a\\\"b\\\\c\\nd\uFFFD\",kind=\"reduce\"";
  for (const std::string& line : {
           "tutti_calls_total" + labels + "} 3",
           "tutti_failed_calls_total" + labels + ",error=\"timeout\"} 1",
           "tutti_call_bytes_total" + labels + "} 24",
           "tutti_call_duration_seconds_bucket" + labels + ",le=\"1e-06\"} 0",
           "tutti_call_duration_seconds_bucket" + labels + ",le=\"67.108864\"} 2",
           "tutti_call_duration_seconds_bucket" + labels + ",le=\"+Inf\"} 3",
           "tutti_call_duration_seconds_sum" + labels + "} 100",
           "tutti_call_duration_seconds_count" + labels + "} 3",
           std::string("# TYPE tutti_call_duration_seconds histogram"),
           std::string("tutti_failed_scopes_total{rank=\"5\"} 4"),
       }) {
    CHECK_MESSAGE(text.find("\n" + line + "\n") != std::string::npos, line);
  }
}

TEST_CASE("on_call hears of each call of the world, and a cancelled scope is no error in the log") {
  in_world(2, [](Group world) -> Task {
    const auto calls = std::make_shared<std::vector<FinishedCall>>();
    const auto levels = std::make_shared<std::vector<LogLevel>>();
    world.on_call([calls](const FinishedCall& call) { calls->push_back(call); });
    world.on_log([levels](const LogRecord& record) { levels->push_back(record.level); });
    std::array value{1};
    const auto start = std::chrono::system_clock::now();
    const int line = __LINE__ + 1;
    co_await world.all_reduce(value, {.key = 9});
    const Group scope = world.scope(4);
    if (world.rank() == 0) scope.abort();
    CHECK_SAYS(co_await ending_of(scope.barrier()), "aborted");
    CHECK(co_await comes_true([&] { return calls->size() == 2 && !levels->empty(); }));
    world.on_call(nullptr);
    co_await world.barrier();
    co_await pause_for(1ms);

    REQUIRE(calls->size() == 2);
    const FinishedCall& sum = calls->front();
    CHECK(std::tuple(sum.group, sum.kind, sum.key, sum.bytes) == std::tuple("world", CallKind::all_reduce, 9U, 4U));
    CHECK((!sum.error && !sum.scope && std::cmp_equal(sum.site.line, line) && sum.began > start - 1s));
    CHECK(calls->back().scope == 4);
    CHECK(calls->back().error == errc::aborted);
    CHECK(*levels == std::vector{LogLevel::info});
  });
}

TEST_CASE("on_stall reaches sub-groups and scopes, and survives a shrink") {
  in_world(2, [](Group world) -> Task {
    const auto stalls = std::make_shared<std::vector<std::string>>();
    const auto hook_for = [stalls](const char* owner) {
      return [stalls, owner](const Stall& stall) {
        if (!stall.message.starts_with("barrier")) return;
        stalls->push_back(fmt::format("{} in {} for {}", owner, stall.group, fmt::join(stall.global_ranks, ",")));
      };
    };
    const Group earlier = co_await world.new_group({1, 0}, {.name = "earlier"});
    const Group with_own = co_await world.new_group({0, 1}, {.name = "with own"});
    Group parent = co_await world.new_group({0, 1}, {.name = "shrunk"});
    with_own.on_stall(hook_for("own"), 10ms);
    world.on_stall(hook_for("world's"), 10ms);
    parent.on_stall(hook_for("parent's"), 10ms);
    parent = co_await parent.shrink();

    std::array value{0};
    const std::array groups{earlier, with_own, world.scope(1), parent};
    if (world.rank() == 1) world.on_stall(nullptr);
    for (const Group& group : groups) {
      if (world.rank() == 1) co_await world.recv(value, 0);
      const std::size_t before = stalls->size();
      const Work work = group.barrier();
      if (world.rank() == 0) {
        CHECK(co_await comes_true([&] { return stalls->size() > before; }));
        co_await world.send(value, 1);
      }
      co_await work;
    }
    if (world.rank() == 1) co_return;
    CHECK(fmt::format("{}", fmt::join(*stalls, "; ")) ==
          "world's in earlier for 1; own in with own for 1; world's in world#1 for 1; parent's in shrunk for 1");
  });
}

TEST_CASE("a stall hook is dropped from every group when the one that it was given to closes") {
  in_world(1, [](Group world) -> Task {
    const Group child = co_await world.new_group({0});
    const auto captured = std::make_shared<int>();
    world.on_stall([captured](const Stall& /*stall*/) {});
    co_await world.scope(1).close();
    CHECK(captured.use_count() == 2);
    co_await world.close();
    CHECK(captured.use_count() == 1);
  });
}

TEST_CASE("an error has its group's name and the world's ranks, in its text too") {
  in_world(3, [](Group world) -> Task {
    const Group pair = co_await world.new_group({2, 1}, {.name = "tp"});
    if (world.rank() == 2) co_await pair.close();
    if (world.rank() != 1) co_return;
    const Error error = (co_await failure_of(pair.barrier())).value();
    CHECK(error.group() == "tp");
    CHECK(error.ranks() == std::vector{0});
    CHECK(error.global_ranks() == std::vector{2});
    CHECK(error.message() == "world rank 2 has closed the group (in 'tp', where rank 0 is world rank 2)");
    try {
      pair.broadcast(Tensor::zeros({1}, DType::f32), 7);
      FAIL("a bad root was taken");
    } catch (const Error& refusal) {
      CHECK(refusal.group() == "tp");
    }
  });
}

TEST_CASE("shrinking with sub-groups fails them on every member, and no other group") {
  in_world(4, [](Group world) -> Task {
    const Group mesh = co_await world.new_group({0, 1, 2, 3}, {.name = "mesh"});
    Group row = co_await mesh.new_subgroups(2);
    const Group nested = co_await row.new_group({0, 1});
    row = {};
    const Group scope = mesh.scope(1);
    co_await world.barrier();
    // Rank 0 is in no group with ranks 2 and 3, which wait for each other.
    std::array value{0};
    if (world.rank() > 0) {
      const Work stuck = nested.recv(value, 1 - nested.rank()).work();
      CHECK_SAYS(co_await ending_of(stuck), "aborted {}", "is shrinking 'mesh' with its sub-groups");
    }
    const Group next = co_await mesh.shrink({.with_subgroups = world.rank() == 0});
    CHECK(next.size() == 4);
    CHECK_SAYS(outcome_of(scope.error()), "aborted");
    CHECK_SAYS(outcome_of(mesh.scope(2).error()), "aborted");
    CHECK(co_await mesh.shrink({.with_subgroups = true}) == next);
    co_await try_out(co_await next.new_subgroups(2));
    co_await try_out(next);
    co_await try_out(world);
  });
}

}  // namespace
}  // namespace tutti::test
