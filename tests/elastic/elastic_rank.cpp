// One process of an elastic test job. It throws if it finds something wrong, and says "done" if it gets to the end.
#include <fmt/format.h>
#include <malloc.h>
#include <tutti/tutti.hpp>

#include <algorithm>
#include <csignal>
#include <cstdlib>
#include <fstream>
#include <map>
#include <numeric>
#include <random>
#include <thread>

#include "support/entries.hpp"
#include "support/expect.hpp"

namespace {

using namespace std::chrono_literals;
using tutti::DistTensor;
using tutti::Group;
using tutti::test::expect;
using tutti::test::report;
using Task = asio::awaitable<void>;

int number_in(const char* variable, int otherwise = 0) {
  const char* text = std::getenv(variable);
  return text == nullptr ? otherwise : std::stoi(text);
}

Task check_sum(Group group) {
  const tutti::Tensor ones = group.zeros({100'000}, tutti::DType::i32);
  std::ranges::fill(ones.span<int>(), 1);
  co_await group.all_reduce(ones);
  expect(std::ranges::count(ones.span<int>(), group.size()) == ones.numel(), "the right sum");
}

/// The old members hold a tensor by rows, and all then hold it by columns.
Task spread_state(Group group) {
  std::vector<int> old(group.size());
  std::iota(old.begin(), old.end(), 0);
  std::erase_if(old, [&](int rank) { return std::ranges::count(group.newcomers(), rank) > 0; });
  const tutti::Tensor whole = tutti::Tensor::empty({12, 12}, tutti::DType::i32);
  std::iota(whole.span<int>().begin(), whole.span<int>().end(), 0);
  const auto before = tutti::DeviceMesh::from_ranks(group, {std::ssize(old)}, old);
  const tutti::AsyncDistTensor rows = DistTensor::distribute(whole, before, {tutti::Shard{0}}, std::nullopt);
  const DistTensor held = co_await rows;
  const tutti::AsyncDistTensor moving = held.reshard(tutti::DeviceMesh(group, {group.size()}), {tutti::Shard{1}});
  const DistTensor columns = co_await moving;
  const tutti::Tensor gathered = co_await columns.full_tensor();
  expect(gathered.to_vector<int>() == whole.to_vector<int>(), "the old members' tensor");
}

Task use_every_kind_of_group(Group group) {
  co_await check_sum(group);
  co_await check_sum(co_await group.split(group.rank() % 2));
  co_await check_sum(group.scope(1));
  co_await spread_state(group);
}

Task await_death(Group group) {
  co_await group.ended();
  expect(group.error() && group.error()->code() == tutti::errc::peer_lost, "a member's death");
}

/// The first processes die one after another, rank 0 first, and each is replaced before the next dies.
Task replace_in_turn(Group group) {
  const int size = group.size();
  const bool keeps_ranks = number_in("REPLACE_DEAD") != 0;
  const int first_rank = group.newcomers().empty() ? group.rank() : -1;
  for (std::array turn{0};;) {
    co_await group.all_reduce(turn, {.op = tutti::ReduceOp::max});
    if (turn[0] > 0) {
      const int newcomer = keeps_ranks ? turn[0] - 1 : size - 1;
      expect(group.size() == size && group.newcomers() == std::vector{newcomer}, "one newcomer, at the right rank");
      expect(!keeps_ranks || group.rank() == number_in("RANK"), "to have the rank that this process was given");
      co_await use_every_kind_of_group(group);
    }
    if (turn[0] == size) break;
    // No call may be under way elsewhere when this rank dies, so the others say by a message that they have finished.
    const std::vector<int> first_ranks = co_await group.all_gather_object(first_rank);
    const auto doomed = static_cast<int>(std::ranges::find(first_ranks, turn[0]) - first_ranks.begin());
    std::array word{0};
    if (group.rank() == doomed) {
      for (int others = size - 1; others > 0; --others) co_await group.recv(word, (doomed + others) % size);
      std::raise(SIGKILL);
    }
    try {
      co_await group.send(word, doomed);
    } catch (const tutti::Error& error) {
      expect(error.code() == tutti::errc::peer_lost, error.what());
    }
    co_await await_death(group);
    group = co_await group.shrink();
    group = co_await group.grow({.min_size = size, .replace_dead = keeps_ranks});
    ++turn[0];
  }
  co_await group.barrier();
  co_await group.close();
  report("done");
}

/// Rank 0 dies, and any process takes its place.
Task lose_first_host(Group group) {
  if (group.newcomers().empty()) {
    if (group.rank() == 0) std::raise(SIGKILL);
    co_await await_death(group);
    group = co_await group.shrink();
    std::ofstream("shrunk") << '.';
    group = co_await group.grow({.min_size = 3});
  }
  co_await use_every_kind_of_group(group);
  co_await group.close();
  report("done");
}

void die_at_random() {
  std::seed_seq seed{number_in("SEED"), number_in("RANK"), number_in("TUTTI_RESTART_COUNT")};
  std::mt19937 random(seed);
  const std::chrono::microseconds life(random() % (1000 * static_cast<std::size_t>(number_in("LIFE_MS"))));
  std::thread([life] {
    std::this_thread::sleep_for(life);
    std::raise(SIGKILL);
  }).detach();
}

/// Every rank but SURVIVOR has DEATHS processes that die, at any moment.
bool is_mortal() {
  return number_in("RANK") != number_in("SURVIVOR") && number_in("TUTTI_RESTART_COUNT") < number_in("DEATHS");
}

struct Holdings {
  static Holdings now() {
    std::ifstream maps("/proc/self/maps");
    std::ptrdiff_t shared = 0;
    for (std::string line; std::getline(maps, line);) shared += line.find("memfd:") != std::string::npos ? 1 : 0;
    return {.descriptors = tutti::test::entries_in("/proc/self/fd"),
            .mappings = shared,
            .heap_kib = static_cast<std::ptrdiff_t>(::mallinfo2().uordblks >> 10U)};
  }

  std::ptrdiff_t descriptors;
  std::ptrdiff_t mappings;  ///< Of shared memory.
  std::ptrdiff_t heap_kib;
};

/// Compares the least that was held in the second quarter of the samples with the least in the last. The loop's thread
/// keeps up to 1,024 small blocks of each size for reuse, so the heap gains a little until those lists are full.
void check_flat(const std::vector<Holdings>& samples) {
  const std::size_t quarter = samples.size() / 4;
  expect(quarter > 0, "the group to reach its full size a few times");
  const auto growth = [&](std::ptrdiff_t Holdings::* field) {
    const auto least = [&](std::size_t from) {
      return std::ranges::min(std::span(samples).subspan(from, quarter), {}, field).*field;
    };
    return least(samples.size() - quarter) - least(quarter);
  };
  const std::string line = fmt::format(
      "# over {} full groups, descriptors grew by {}, mappings by {} and the heap by {} KiB", samples.size(),
      growth(&Holdings::descriptors), growth(&Holdings::mappings), growth(&Holdings::heap_kib));
  report(line);
  expect(growth(&Holdings::descriptors) <= 4 && growth(&Holdings::mappings) <= 4 && growth(&Holdings::heap_kib) < 256,
         line);
}

/// Each member counts the changes of group that it has seen. It notes in the file "groups" who was in each that worked,
/// so two groups with one count are a split.
class GroupLog {
 public:
  explicit GroupLog(const Group& first) : changes_(first.newcomers().empty() ? 0 : unknown) { samples.reserve(10'000); }

  void count_change() noexcept { changes_ += changes_ == unknown ? 0 : 1; }

  /// Returns whether the group is of its full size, and has no member that will die.
  asio::awaitable<bool> note(Group group) {
    const std::vector<int> own{changes_, ::getpid(), is_mortal() ? 1 : 0};
    const std::vector<std::vector<int>> members = co_await group.all_gather_object(own);
    std::string processes;
    bool has_mortal = false;
    for (const std::vector<int>& member : members) {
      if (changes_ == unknown) changes_ = member[0];
      expect(member[0] == unknown || member[0] == changes_, "every member to have seen the same changes");
      processes += fmt::format(" {}", member[1]);
      has_mortal |= member[2] != 0;
    }
    const bool is_full = group.size() == number_in("WORLD_SIZE");
    if (std::exchange(noted_, changes_) != changes_) {
      std::ofstream("groups", std::ios::app) << fmt::format("{}{}\n", changes_, processes) << std::flush;
      if (is_full) samples.push_back(Holdings::now());
    }
    co_return is_full && !has_mortal;
  }

  std::vector<Holdings> samples;  ///< One for each group of the full size.

 private:
  static constexpr int unknown = -1;

  int changes_;
  int noted_ = unknown;
};

Task survive_random_deaths(Group group) {
  GroupLog log(group);
  if (is_mortal() && number_in("TUTTI_RESTART_COUNT") == 0) die_at_random();
  while (true) {
    bool has_failed = false;
    try {
      const bool is_last = co_await log.note(group);
      co_await check_sum(group);
      if (is_last) break;
      const Group next =
          co_await group.grow({.min_size = number_in("MIN_SIZE", 1), .replace_dead = number_in("REPLACE_DEAD") != 0});
      if (std::exchange(group, next) != next) log.count_change();
    } catch (const tutti::Error& error) {
      expect(error.code() == tutti::errc::peer_lost, error.what());
      has_failed = true;
    }
    if (has_failed) {
      group = co_await group.shrink();
      log.count_change();
    }
  }
  if (number_in("CHECK_FLAT") != 0 && number_in("RANK") == number_in("SURVIVOR")) check_flat(log.samples);
  co_await group.barrier();
  co_await group.close();
  report("done");
}

Task sum_once(Group group) {
  co_await check_sum(group);
  co_await group.close();
  report("done");
}

/// A world of one says in the file "listed" when it can be found, and admits one process.
Task admit_one(Group group) {
  if (group.newcomers().empty()) {
    expect(!std::filesystem::exists("listed"), "no second job");
    const std::string store = std::string(std::getenv("TUTTI_INIT")).substr(std::string_view("file://").size());
    const tutti::Store keys = tutti::Store::in_file(tutti::no_loop, store);
    co_await keys.get("members");
    std::ofstream("listed") << '.';
    group = co_await group.grow({.min_size = 2});
  }
  co_await sum_once(group);
}

/// Rank 1 fails where rank 0 finishes, so its second process finds nobody.
Task fail_at_the_end(Group group) {
  if (group.rank() == 1) std::raise(SIGKILL);
  co_return;
}

}  // namespace

int main(int argc, char** argv) {
  const std::map<std::string_view, Task (*)(Group)> scenarios{{"replace_in_turn", replace_in_turn},
                                                              {"lose_first_host", lose_first_host},
                                                              {"survive_random_deaths", survive_random_deaths},
                                                              {"sum_once", sum_once},
                                                              {"admit_one", admit_one},
                                                              {"fail_at_the_end", fail_at_the_end}};
  const auto chosen = scenarios.find(argc == 2 ? argv[1] : "");
  if (chosen == scenarios.end()) return 2;
  if (chosen->second == survive_random_deaths && is_mortal() && number_in("TUTTI_RESTART_COUNT") > 0) die_at_random();
  return tutti::run(chosen->second, {.timeout = 2min, .elastic = true});
}
