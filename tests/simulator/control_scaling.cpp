// Prints the table of control links and messages in docs/scaling.md. The production overlay runs on simulated links.
#include <fmt/format.h>

#include "base/text.hpp"
#include "bootstrap/neighbours.hpp"
#include "simulator/network.hpp"

namespace tutti::simulator {
namespace {

using namespace std::chrono_literals;

constexpr std::array sizes{16, 64, 256, 1024, 4096, 16'384};
/// Each rank keeps a number for every other on each of its links, and one process has no room for more ranks than this.
constexpr int most_simulated = 1024;

/// The control planes of a world, with up to 100 µs between any two.
class ControlPlanes {
 public:
  explicit ControlPlanes(int size)
      : hardware_{.hosts = std::vector<int>(size), .control_delay = 100us, .wake_delay = 10us, .is_relayed = true} {
    for (int rank = 0; rank < size; ++rank) {
      cluster_.hooks(rank).signal = [] {};
      planes_.push_back(make_control_plane(cluster_, rank));
      control::Handlers handlers;
      handlers.on_message = [this](int /*peer*/, const std::string& /*message*/) { note_delivery(); };
      planes_.back()->listen(std::move(handlers));
    }
  }

  /// Has the first `senders` ranks each tell all, within a millisecond. Gives the messages and the time as columns.
  std::string count(int senders) {
    for (int rank = 0; rank < senders; ++rank) {
      timeline_.in(cluster_.random.up_to(senders > 1 ? 1ms : 0ms),
                   [this, rank] { planes_[rank]->broadcast_to_all("news"); });
    }
    timeline_.run_all();
    if (deliveries_ != senders * (cluster_.size() - 1)) throw std::logic_error("news was lost or repeated");
    return fmt::format("{} | {:.1f} ms", cluster_.control_messages,
                       1e3 * seconds_in(last_delivery_ - Timeline::beginning));
  }

 private:
  void note_delivery() noexcept {
    ++deliveries_;
    last_delivery_ = timeline_.now();
  }

  Hardware hardware_;
  Timeline timeline_{100'000'000};
  Cluster cluster_{hardware_, timeline_, 1};
  std::vector<std::unique_ptr<control::ControlPlane>> planes_;
  int deliveries_ = 0;
  Instant last_delivery_;
};

void print_table(int most_ranks) {
  fmt::print(
      "| Ranks | Links of a rank | Links in all | One notice, at most | One notice | Its time | A notice from all | "
      "Its time |\n");
  fmt::print("|--:|--:|--:|--:|--:|--:|--:|--:|\n");
  for (const int size : sizes) {
    if (size > most_ranks) break;
    const std::int64_t links = std::ssize(bootstrap::neighbours_of(0, size));
    const auto count = [size](int senders) {
      return size > most_simulated ? "- | -" : ControlPlanes(size).count(senders);
    };
    // Every rank but the first has the notice from one of its links, and does not send it back there.
    const std::int64_t bound = (size * (links - 1)) + 1;
    fmt::print("| {} | {} | {} | {} | {} | {} |\n", size, links, size * links / 2, bound, count(1), count(size));
  }
}

}  // namespace
}  // namespace tutti::simulator

int main(int argc, char** argv) try {
  const std::optional<int> most_ranks = argc == 2 ? tutti::parse_integer<int>(argv[1]) : std::nullopt;
  if (!most_ranks) {
    fmt::print(stderr, "Usage: control_scaling MOST_RANKS\n");
    return 2;
  }
  tutti::simulator::print_table(*most_ranks);
} catch (const std::exception& error) {
  fmt::print(stderr, "control_scaling: {}\n", error.what());
  return 1;
}
