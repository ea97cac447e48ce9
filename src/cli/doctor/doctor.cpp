// Joins the job as any program would, and tries every pair of ranks. Rank 0 reports for all, or each rank for itself
// if they do not get that far.
#include "cli/doctor/doctor.hpp"

#include <fmt/format.h>
#include <tutti/tutti.hpp>

#include <algorithm>
#include <asio/co_spawn.hpp>
#include <asio/io_context.hpp>
#include <cstdio>
#include <numeric>
#include <random>

#include "bootstrap/job.hpp"
#include "cli/doctor/diagnosis.hpp"

template <>
struct tutti::Codec<tutti::cli::Finding> {
  static void encode(const cli::Finding& finding, ObjectWriter& out) {
    for (const std::string* text : {&finding.topic, &finding.value, &finding.reason}) out.write(*text);
  }
  static cli::Finding decode(ObjectReader& in) {
    return {in.read<std::string>(), in.read<std::string>(), in.read<std::string>()};
  }
};

namespace tutti::cli {
namespace {

std::vector<std::uint8_t> message_between(int source, int destination, int ranks) {
  std::minstd_rand random(1 + (source * static_cast<unsigned>(ranks)) + destination);
  std::vector<std::uint8_t> bytes(exchanged_bytes);
  for (std::uint8_t& byte : bytes) byte = static_cast<std::uint8_t>(random());
  return bytes;
}

/// This rank's place, as far as the settings give one.
int presumed_rank() {
  try {
    return bootstrap::find_job({}, /*is_fake=*/true).rank;
  } catch (const Error&) {
    return 0;
  }
}

class DoctorRun {
 public:
  explicit DoctorRun(const DoctorOptions& options)
      : options_(options), diagnosis_{.ranks = {{.rank = presumed_rank(), .findings = survey_process()}}} {}

  asio::awaitable<void> run() {
    const InitOptions settings{.timeout = std::chrono::duration<double>(options_.timeout_seconds)};
    try {
      world_ = co_await init(co_await asio::this_coro::executor, settings);
      survey();
      if (world_.route(world_.rank()).transport == Transport::none) co_return;  // A fake world has nobody to try.
      for (int distance = 1; distance < world_.size(); ++distance) co_await exchange(distance);
      co_await gather();
      co_await reduce();
      co_await world_.close();
    } catch (const std::exception& error) {
      diagnosis_.error = fmt::format("{}: {}", stage_, error.what());
      if (world_) world_.abort(diagnosis_.error);
    }
  }

  /// Prints the diagnosis, and returns the exit status.
  [[nodiscard]] int report() const {
    if (!is_reported_elsewhere_) fmt::print("{}", options_.json ? diagnosis_.json() : diagnosis_.text());
    std::fflush(stdout);
    const std::vector<std::string> problems = diagnosis_.problems();
    for (const std::string& problem : problems) fmt::print(stderr, "tutti doctor: {}\n", problem);
    return problems.empty() ? 0 : 1;
  }

 private:
  RankDiagnosis& own() { return diagnosis_.ranks.front(); }

  void survey() {
    std::vector<Route> routes;
    routes.reserve(world_.size());
    for (int rank = 0; rank < world_.size(); ++rank) routes.push_back(world_.route(rank));
    std::ranges::copy(survey_world(world_.rank(), routes, world_.backend()), std::back_inserter(own().findings));
  }

  asio::awaitable<void> exchange(int distance) {
    const int size = world_.size();
    const int next = (world_.rank() + distance) % size;
    const int previous = (world_.rank() + size - distance) % size;
    stage_ = fmt::format("as rank {} sent to rank {} and received from rank {}", world_.rank(), next, previous);
    const std::vector<std::uint8_t> sent = message_between(world_.rank(), next, size);
    const std::vector<std::uint8_t> expected = message_between(previous, world_.rank(), size);
    std::vector<std::uint8_t> received(expected.size());
    const Work sending = world_.send(sent, next);
    co_await world_.recv(received, previous);
    co_await sending;
    const std::int64_t wrong = std::inner_product(received.begin(), received.end(), expected.begin(), std::int64_t{0},
                                                  std::plus(), std::not_equal_to());
    own().peer_checks.push_back(
        {.peer = previous, .transport = world_.route(previous).transport, .wrong_bytes = wrong});
  }

  /// Gathers the reports with the native backend, so that they survive a backend that does not work.
  asio::awaitable<void> gather() {
    stage_ = fmt::format("as rank {} reported", world_.rank());
    std::ranges::sort(own().peer_checks, {}, &PeerCheck::peer);
    const Group native = co_await world_.new_subgroups(world_.size(), {.backend = "native"});
    const std::vector<std::vector<Finding>> findings = co_await native.gather_object(own().findings, 0);
    const std::vector<std::vector<PeerCheck>> peer_checks = co_await native.gather_object(own().peer_checks, 0);
    co_await native.barrier();  // Now no rank can fail the next check before rank 0 has every report.
    co_await native.close();
    is_reported_elsewhere_ = world_.rank() > 0;
    for (int rank = 1; rank < std::ssize(findings); ++rank) {
      diagnosis_.ranks.push_back({.rank = rank, .findings = findings[rank], .peer_checks = peer_checks[rank]});
    }
  }

  asio::awaitable<void> reduce() {
    stage_ = fmt::format("in an all_reduce on {}, on rank {}", world_.backend(), world_.rank());
    std::vector<std::int64_t> values(exchanged_bytes / sizeof(std::int64_t));
    std::iota(values.begin(), values.end(), world_.rank());
    co_await world_.all_reduce(values);
    const std::int64_t size = world_.size();
    for (std::int64_t index = 0; index < std::ssize(values); ++index) {
      if (values[index] != (index * size) + (size * (size - 1) / 2)) throw std::runtime_error("the sum is wrong");
    }
    diagnosis_.has_reduced = true;
  }

  const DoctorOptions& options_;
  Diagnosis diagnosis_;
  Group world_;
  std::string stage_ = "at start-up";
  bool is_reported_elsewhere_ = false;
};

}  // namespace

int doctor(const DoctorOptions& options) {
  asio::io_context loop;
  DoctorRun doctor_run(options);
  asio::co_spawn(loop, doctor_run.run(), [](const std::exception_ptr& error) {
    if (error) std::rethrow_exception(error);
  });
  loop.run();
  return doctor_run.report();
}

}  // namespace tutti::cli
