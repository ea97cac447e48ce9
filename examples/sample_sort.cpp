// Sorts records across the ranks, so that each ends with one stretch of the order. It is how a program from MPI reads
// on Tutti: scalars, structs, uneven parts and a scan.
//
//   tutti run -n 4 sample_sort [RECORDS_PER_RANK]
#include <tutti/tutti.hpp>

#include <algorithm>
#include <charconv>
#include <random>

namespace {

struct Record {
  std::uint64_t key;
  std::int32_t first_rank;  // These two make records distinct, so that equal keys spread over the ranks.
  std::int32_t first_index;

  auto operator<=>(const Record&) const = default;
};
using Records = std::vector<Record>;

constexpr std::size_t samples_per_rank = 64;

/// Rank 0 sorts a sample of every rank's records, and tells all where each rank's stretch ends.
asio::awaitable<Records> choose_splitters(tutti::Group world, const Records& sorted) {
  Records sample;
  for (std::size_t i = 0; i < samples_per_rank && !sorted.empty(); ++i)
    sample.push_back(sorted[i * sorted.size() / samples_per_rank]);
  const tutti::Concatenation gathered = co_await world.gather_uneven(sample, /*root=*/0);
  Records all = gathered.tensor.to_vector<Record>();
  std::ranges::sort(all);
  Records splitters(world.size() - 1);
  for (std::size_t i = 0; i < splitters.size() && !all.empty(); ++i)
    splitters[i] = all[(i + 1) * all.size() / world.size()];
  co_await world.broadcast(splitters, /*root=*/0);
  co_return splitters;
}

asio::awaitable<Records> sort(tutti::Group world, Records records) {
  std::ranges::sort(records);
  const Records splitters = co_await choose_splitters(world, records);
  std::vector<std::int64_t> splits;
  auto start = records.begin();
  for (const Record& splitter : splitters) {
    const auto end = std::lower_bound(start, records.end(), splitter);
    splits.push_back(end - std::exchange(start, end));
  }
  splits.push_back(records.end() - start);
  const tutti::Concatenation received = co_await world.all_to_all_uneven(records, splits);
  records = received.tensor.to_vector<Record>();
  std::ranges::sort(records);
  co_return records;
}

std::uint64_t checksum_of(const Records& records) {
  std::uint64_t sum = 0;
  for (const Record& record : records) sum += (record.key + 1) * (record.first_rank + 1) * (record.first_index + 1);
  return sum;
}

asio::awaitable<void> sort_and_check(tutti::Group world, int count) {
  std::mt19937_64 random(world.rank());
  Records records;
  for (int index = 0; index < count; ++index)
    records.push_back({.key = random() % 1'000, .first_rank = world.rank(), .first_index = index});
  std::uint64_t lost = checksum_of(records);
  records = co_await sort(world, std::move(records));
  lost -= checksum_of(records);

  // The greatest record of the ranks before this one must not come after this one's first.
  Record before = records.empty() ? Record{} : records.back();
  const auto later = tutti::Reduction::custom<Record>([](Record a, Record b) { return std::max(a, b); });
  co_await world.exclusive_scan(before, {.op = later});
  co_await world.all_reduce(lost);
  if (lost != 0 || (world.rank() > 0 && !records.empty() && records.front() < before))
    throw std::logic_error("the order is wrong");

  std::int64_t position = std::ssize(records);
  tutti::Indexed<std::int64_t> fullest{.value = position, .index = world.rank()};
  co_await world.exclusive_scan(position);
  co_await world.all_reduce(fullest, {.op = tutti::Reduction::argmax<std::int64_t>()});
  fmt::print("rank {} has the {} records from position {}{}\n", world.rank(), records.size(), position,
             fullest.index == world.rank() ? ", and no rank has more" : "");
}

}  // namespace

int main(int argc, char** argv) {
  const std::string_view text = argc > 1 ? argv[1] : "100000";
  int count = 0;
  if (const auto [end, error] = std::from_chars(text.begin(), text.end(), count);
      argc > 2 || error != std::errc() || end != text.end() || count < 0) {
    fmt::print(stderr, "Usage: sample_sort [RECORDS_PER_RANK]\n");
    return 2;
  }
  return tutti::run([count](tutti::Group world) { return sort_and_check(std::move(world), count); });
}
