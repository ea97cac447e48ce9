#include "shortage/steps.hpp"

#include <algorithm>

#include "shortage/injector.hpp"

namespace tutti::test {
namespace {

constexpr int total = 6;  // The sum of rank + 1 over the ranks.
constexpr int long_count = 120'000;

bool is_all(std::span<const int> values, int expected) {
  return !values.empty() && std::ranges::count(values, expected) == std::ssize(values);
}

/// What the steps of one rank work on.
struct State {
  State(int own_rank, Groups& own_groups) : rank(own_rank), groups(own_groups), world(own_groups.world) {}

  std::span<int> fresh(std::vector<int>& values) const {
    std::ranges::fill(values, rank + 1);
    return values;
  }

  int rank;
  int next = (rank + 1) % world_size;
  int previous = (rank + world_size - 1) % world_size;
  Groups& groups;
  Group& world;
  std::vector<int> few = std::vector<int>(4);
  std::vector<int> more = std::vector<int>(4);
  std::vector<int> many = std::vector<int>(long_count);
  std::vector<int> received = std::vector<int>(long_count);
  std::vector<Tensor> both{Tensor::borrow(few), Tensor::borrow(more)};
  Ranks everyone{0, 1, 2};
  std::string text = std::string(100, 'x');
  Tensor tensor;
  std::optional<Batch> batch;
  Work kept;
  std::optional<AsyncTensor> lazy;
  Async<Group> group;
  Async<Concatenation> concatenation;
  Async<std::vector<std::string>> texts;
  std::vector<AsyncTensor> sums;
  Placements shards{Shard{0}};
  Placements replicas{Replicate{}};
  Placements partials{Partial{ReduceOp::product}};
  DeviceMesh mesh;
  AsyncDistTensor spread;
};

void add_collectives(std::vector<Step>& steps, State& s) {
  steps.push_back(
      {"short all_reduce", [&] { return s.world.all_reduce(s.fresh(s.few)); }, [&] { return is_all(s.few, total); }});
  steps.push_back({"short all_reduce, left pending", [&] {
                     s.kept = s.world.all_reduce(s.fresh(s.more));
                     return Work();
                   }});
  steps.push_back({"barrier behind it", [&] { return s.world.barrier({.key = 7}); }});
  steps.push_back({"the pending all_reduce", [&] { return s.kept; }, [&] { return is_all(s.more, total); }});
  steps.push_back(
      {"long all_reduce", [&] { return s.world.all_reduce(s.fresh(s.many)); }, [&] { return is_all(s.many, total); }});
  steps.push_back({"zeros",
                   [&] {
                     s.tensor = s.world.zeros({long_count}, DType::i32);
                     std::ranges::fill(s.tensor.span<int>(), s.rank + 1);
                     return Work();
                   },
                   [&] { return s.tensor.numel() == long_count; }, Reporter::program});
  steps.push_back({"shared all_reduce", [&] { return s.world.all_reduce(s.tensor); },
                   [&] { return is_all(s.tensor.span<int>(), total); }});
  steps.push_back({"all_to_all in place", [&] { return s.world.all_to_all(s.many, s.fresh(s.many)); },
                   [&] { return s.many.front() == 1 && s.many.back() == world_size; }});
  steps.push_back({"all_reduce_coalesced",
                   [&] {
                     s.fresh(s.few);
                     s.fresh(s.more);
                     std::optional<Exempt> exempt(std::in_place);
                     const Outputs outputs(s.both);
                     exempt.reset();
                     return s.world.all_reduce_coalesced(outputs);
                   },
                   [&] { return is_all(s.few, total) && is_all(s.more, total); }});
  steps.push_back({"monitored_barrier", [&] { return s.world.monitored_barrier(); }});
}

void add_allocating_calls(std::vector<Step>& steps, State& s) {
  steps.push_back({"functional all_reduce", [&] {
                     s.lazy.emplace(all_reduce(s.fresh(s.few), s.world));
                     return Work();
                   }});
  steps.push_back({"functional all_gather of that",
                   [&] {
                     s.kept = s.lazy->work();
                     s.lazy.emplace(all_gather(AsyncTensor(*s.lazy), s.world));
                     return s.lazy->work();
                   },
                   [&] { return is_all(s.lazy->wait().span<int>(), total); }});
  steps.push_back(
      {"all_gather_uneven",
       [&] { return (s.concatenation = s.world.all_gather_uneven(s.fresh(s.few).first(s.rank + 1))).work(); },
       [&] { return s.concatenation.wait().tensor.to_vector<int>() == std::vector{1, 2, 2, 3, 3, 3}; }});
  steps.push_back({"all_gather_object", [&] { return (s.texts = s.world.all_gather_object(s.text)).work(); },
                   [&] { return s.texts.wait() == std::vector(world_size, s.text); }});
  steps.push_back(
      {"functional all_reduce_coalesced",
       [&] {
         s.fresh(s.more);
         std::optional<Exempt> exempt(std::in_place);
         const Inputs inputs(s.both);
         exempt.reset();
         return (s.sums = all_reduce_coalesced(inputs, s.world)).back().work();
       },
       [&] { return is_all(s.sums.front().span<int>(), total) && is_all(s.sums.back().span<int>(), total); }});
}

void add_mesh_calls(std::vector<Step>& steps, State& s) {
  steps.push_back({"distribute", [&] {
                     std::optional<Exempt> exempt(std::in_place);
                     s.mesh = DeviceMesh(s.world, {world_size});
                     exempt.reset();
                     return (s.spread = DistTensor::distribute(s.fresh(s.many), s.mesh, s.shards)).work();
                   }});
  const auto redistribute = [&](const Placements& to) {
    return [&] { return (s.spread = s.spread.redistribute(to)).work(); };
  };
  steps.push_back({"redistribute", redistribute(s.replicas)});
  steps.push_back({.name = "redistribute locally", .start = redistribute(s.partials), .reporter = Reporter::program});
  steps.push_back({"full_tensor", [&] { return s.lazy.emplace(s.spread.full_tensor()).work(); },
                   [&] { return is_all(s.lazy->span<int>(), 1); }});
  steps.push_back({"from_local", [&] { return DistTensor::from_local(s.few, s.mesh, s.shards).work(); }});
  steps.push_back({"check_tensor_meta", [&] { return check_tensor_meta(s.few, s.mesh); }});
}

void add_messages(std::vector<Step>& steps, State& s) {
  const auto add = [&](const char* name, std::function<Work()> start,
                       std::function<bool()> is_right = Step{}.is_right) {
    steps.push_back({name, std::move(start), std::move(is_right), Reporter::program});
  };
  add("room", [&] { return s.world.room(); });
  add("recv from any source", [&] {
    s.kept = s.world.recv(s.received, any_source).work();
    return Work();
  });
  add("long send", [&] { return s.world.send(s.fresh(s.many), s.next); });
  add("that recv", [&] { return s.kept; }, [&] { return is_all(s.received, s.previous + 1); });
  add(
      "batch",
      [&] {
        s.batch.emplace(s.world.batch());
        s.batch->send(s.fresh(s.few), s.previous, {.tag = 1});
        s.batch->recv(s.more, s.next, {.tag = 1});
        return s.batch->submit();
      },
      [&] { return is_all(s.more, s.next + 1); });
}

void add_groups(std::vector<Step>& steps, State& s) {
  const auto is_whole = [&](Group& group) { return (group = s.group.wait()).size() == world_size; };
  steps.push_back({"split", [&] { return (s.group = s.world.split(0)).work(); },
                   [&, is_whole] { return is_whole(s.groups.doomed); }});
  steps.push_back({"barrier in it", [&] { return s.groups.doomed.barrier(); }});
  steps.push_back({"barrier before the abort", [&] { return s.world.barrier(); }});
  steps.push_back({"ended, after an abort",
                   [&] {
                     if (s.rank == 1) s.groups.doomed.abort("on purpose");
                     return s.groups.doomed.ended();
                   },
                   [&] { return s.groups.doomed.error().has_value(); }, Reporter::program});
  steps.push_back({"shrink", [&] { return (s.group = s.groups.doomed.shrink()).work(); },
                   [&] { return static_cast<bool>(s.groups.child = s.group.wait()); }});
  steps.push_back({"barrier after that", [&] { return s.world.barrier(); }});
  steps.push_back({"close", [&] { return s.groups.child.close(); }, Step{}.is_right, Reporter::program});
}

/// Rank 0 aborts the second scope, which no other rank opens.
void add_scopes(std::vector<Step>& steps, State& s) {
  steps.push_back({"all_reduce in a scope", [&] { return s.groups.scope.all_reduce(s.fresh(s.few)); },
                   [&] { return is_all(s.few, total); }});
  steps.push_back({"barrier after a scope has failed", [&] {
                     s.groups.scope = {};
                     if (s.rank == 0) s.world.scope(2).abort("on purpose");
                     return s.world.barrier();
                   }});
}

}  // namespace

std::vector<Step> steps_for(int rank, Groups& groups) {
  const auto state = std::make_shared<State>(rank, groups);
  State& s = *state;
  std::vector<Step> steps;
  // The first step owns the state.
  steps.push_back({"new_group", [state] { return (state->group = state->world.new_group(state->everyone)).work(); },
                   [&] { return (s.groups.spare = s.group.wait()).size() == world_size; }});
  // It is opened now, so that a rank which fails in a later step can abort it.
  steps.push_back({"scope", [&] {
                     s.groups.scope = s.world.scope(1);
                     return Work();
                   }});
  for (const auto add : {add_collectives, add_allocating_calls, add_mesh_calls, add_messages, add_scopes, add_groups})
    add(steps, s);
  return steps;
}

}  // namespace tutti::test
