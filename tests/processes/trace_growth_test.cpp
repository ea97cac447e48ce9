// `tutti trace` on large dumps, which are written here in version 1 of the format.
#include <sys/resource.h>

#include <chrono>

#include "processes/jobs.hpp"

namespace tutti::test {
namespace {

struct MadeUpDump {
  void add_group(int id, int calls_made) {
    groups += fmt::format(R"({}{{"id":"{:016x}","name":"group {}","ranks":[0,1],"calls_made":{}}})",
                          groups.empty() ? "" : ",", id, id, calls_made);
  }

  /// Adds a call. They are listed newest first. `fields` has those of its kind.
  void add_call(int group, std::string_view kind, std::string_view fields, std::string_view state = "pending") {
    calls += fmt::format(
        R"({}{{"group":"{:016x}","kind":"{}","call":"{}",{},"file":"a.cpp","line":1,"began_us":{},"state":"{}"}})",
        calls.empty() ? "\n" : ",\n", group, kind, kind, fields, --time_us, state);
  }

  void add_message(std::string_view kind, int peer, int tag) {
    add_call(0, kind, fmt::format(R"("peer":{},"tag":{})", peer, tag));
  }

  void write(const Folder& folder, int rank) const {
    folder.write(fmt::format("rank{}.json", rank),
                 fmt::format(R"({{"format":"tutti-trace","version":1,"world":"1","rank":{},"world_size":2,)"
                             R"("time_us":2000000,"calls_dropped":0,"groups":[{}],"calls":[{}]}})",
                             rank, groups, calls));
  }

  std::string groups;
  std::string calls;
  int time_us = 1'000'000;
};

using MakeUp = void (*)(MadeUpDump& dump, int rank, int count);

/// Every message has a counterpart, by its source or by any, but for rank 0's newest send.
void pending_messages(MadeUpDump& dump, int rank, int count) {
  dump.add_group(0, 0);
  if (rank == 0) dump.add_message("send", 1, count);
  for (int tag = 0; tag < count; ++tag) dump.add_message(rank == 0 ? "send" : "recv", rank == 0 ? 1 : -(tag % 2), tag);
}

/// Rank 1 has finished the first barrier of each group, and rank 0 waits in the second.
void stalled_groups(MadeUpDump& dump, int rank, int count) {
  for (int group = 0; group < count; ++group) {
    dump.add_group(group, 2 - rank);
    dump.add_call(group, "barrier", fmt::format(R"("key":0,"digest":"0","number":{})", 1 - rank),
                  rank == 0 ? "pending" : "done");
  }
}

std::chrono::microseconds cpu_of_children() {
  rusage usage{};
  ::getrusage(RUSAGE_CHILDREN, &usage);
  return std::chrono::seconds(usage.ru_utime.tv_sec + usage.ru_stime.tv_sec) +
         std::chrono::microseconds(usage.ru_utime.tv_usec + usage.ru_stime.tv_usec);
}

/// The CPU time, which other processes do not add to, of a run that makes both the JSON and the timeline.
std::chrono::microseconds cost_of_tracing(MakeUp make_up, int count, const std::string& finding) {
  const Folder folder;
  for (const int rank : {0, 1}) {
    MadeUpDump dump;
    make_up(dump, rank, count);
    dump.write(folder, rank);
  }
  const std::chrono::microseconds before = cpu_of_children();
  const Outcome outcome = run(fmt::format(R"("$TUTTI" trace {} --json --timeline timeline)", folder.path().string()));
  CHECK_MESSAGE(outcome.status == 0, outcome.err);
  CHECK(contains(outcome.out, fmt::format(fmt::runtime(finding), count, count - 1)));
  return cpu_of_children() - before;
}

TEST_CASE("forty times the messages or groups are traced in far less than forty squared times the time" *
          doctest::test_suite("trace")) {
  for (const auto& [make_up, finding] : {std::pair<MakeUp, std::string>{pending_messages, R"("tag": {0},)"},
                                         {stalled_groups, "rank 1 never entered call 1 of group 'group {1}'"}}) {
    const std::chrono::microseconds few = cost_of_tracing(make_up, 750, finding);
    CHECK(cost_of_tracing(make_up, 30'000, finding).count() < 120 * few.count());
  }
}

}  // namespace
}  // namespace tutti::test
