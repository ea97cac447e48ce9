// The work that every library is timed on, and how its results are checked.
//
// A program's arguments are PROBE SECONDS, and then NAME BYTES NONBLOCKING INPUT MEMORY for each call. It prints the
// library's name, and then a line for each call: its microseconds, and the `Probe`'s nanoseconds before and after.
#pragma once

#include <algorithm>
#include <array>
#include <chrono>
#include <cstdint>
#include <cstdio>
#include <span>
#include <stdexcept>
#include <string>
#include <string_view>
#include <vector>

namespace bench {

enum class Kind : std::uint8_t {
  all_reduce,
  keyed,           ///< An all_reduce, with a new key each time in a library that has keys.
  receive_posted,  ///< An all_reduce, while a receive is pending.
  late,            ///< An all_reduce, before which each rank in turn computes for `lateness`.
  functional,      ///< An all_reduce into new memory.
  barrier,
  broadcast,          ///< From rank 0.
  broadcast_in_turn,  ///< From each rank in turn, so that no root runs ahead.
  all_gather,
  reduce_scatter,
  all_to_all,
  // Each even rank and the next are partners in these three.
  send,
  ping_pong,
  exchange,  ///< A receive and a send, started together.
  decode,
};

/// When a call's input is written: once, before each call outside the timer, or before each call within it.
enum class Input : std::uint8_t { unchanged, refilled, fresh };

inline constexpr std::chrono::microseconds lateness(100);

struct Call {
  Kind kind = Kind::all_reduce;
  std::size_t bytes = 0;  ///< In the larger buffer. For `decode`, in each layer's result.
  int nonblocking = 0;    ///< If not 0, so many all-reduces of `bytes` each are started together and then waited for.
  Input input = Input::unchanged;
  bool is_shared = false;  ///< Tutti's buffers are from `Group::zeros`.
};

inline std::size_t index_of(std::string_view word, std::span<const std::string_view> words) {
  const auto found = std::ranges::find(words, word);
  if (found == words.end()) throw std::invalid_argument("an argument is unknown: " + std::string(word));
  return found - words.begin();
}

struct Arguments {
  explicit Arguments(std::span<char*> words) {
    constexpr auto kinds = std::to_array<std::string_view>(
        {"all_reduce", "keyed", "receive_posted", "late", "functional", "barrier", "broadcast", "broadcast_in_turn",
         "all_gather", "reduce_scatter", "all_to_all", "send", "ping_pong", "exchange", "decode"});
    constexpr auto inputs = std::to_array<std::string_view>({"unchanged", "refilled", "fresh"});
    constexpr auto memories = std::to_array<std::string_view>({"vector", "shared"});
    if (words.size() % 5 != 2)
      throw std::invalid_argument("give PROBE SECONDS [NAME BYTES NONBLOCKING INPUT MEMORY]...");
    probe = words[0];
    seconds = std::stod(words[1]);
    for (words = words.subspan(2); !words.empty(); words = words.subspan(5)) {
      calls.push_back({static_cast<Kind>(index_of(words[0], kinds)), std::stoul(words[1]), std::stoi(words[2]),
                       static_cast<Input>(index_of(words[3], inputs)), index_of(words[4], memories) == 1});
    }
  }

  std::string probe;
  double seconds = 0;
  std::vector<Call> calls;
};

/// Prints a call's line, less any time that it spends on being late.
inline void print_time(const Call& call, double seconds, double probe_before, double probe_after) {
  const double idle = call.kind == Kind::late ? static_cast<double>(lateness.count()) : 0;
  std::printf("%.4f %.0f %.0f\n", (seconds * 1e6) - idle, probe_before, probe_after);
}

inline double seconds_since(std::chrono::steady_clock::time_point start) {
  return std::chrono::duration<double>(std::chrono::steady_clock::now() - start).count();
}

/// One rank's part in a call, on buffers whose right result is known.
class Work {
 public:
  Work(const Call& timed, int own_rank, int all_ranks) : call(timed), rank(own_rank), ranks(all_ranks) {}

  /// The elements in the input, which are none if the call is in place, and in the output.
  [[nodiscard]] std::size_t input_count() const {
    if (call.kind == Kind::all_gather) return block();
    if (call.kind == Kind::reduce_scatter || call.kind == Kind::all_to_all) return block() * ranks;
    return call.kind == Kind::functional || call.kind == Kind::exchange ? count() : 0;
  }
  [[nodiscard]] std::size_t output_count() const {
    if (call.kind == Kind::reduce_scatter) return block();
    if (call.kind == Kind::all_gather || call.kind == Kind::all_to_all) return block() * ranks;
    return count() * std::max(call.nonblocking, 1);
  }
  void use(std::span<float> its_input, std::span<float> its_output) {
    output = its_output;
    input = its_input.empty() ? output : its_input;
  }

  /// The other rank of a message, which for the last of an odd number is itself.
  [[nodiscard]] int partner() const { return std::min(rank ^ 1, ranks - 1); }
  [[nodiscard]] int root(std::int64_t turn) const {
    return call.kind == Kind::broadcast ? 0 : static_cast<int>(turn % ranks);
  }

  void refill() const { std::ranges::fill(input, 1.0F); }
  /// What a rank does before each call, within the timer.
  void lead_up_to(std::int64_t turn) const {
    if (is_checking) return;
    if (call.input == Input::fresh) refill();
    if (call.kind != Kind::late || turn % ranks != rank) return;
    for (const auto end = std::chrono::steady_clock::now() + lateness; std::chrono::steady_clock::now() < end;) {
    }
  }

  /// Make one call between these two. The second throws if its result is wrong.
  void begin_check() {
    is_checking = true;
    std::ranges::fill(output, -1.0F);
    std::size_t index = 0;
    for (float& element : input) element = value(rank, index++);
  }
  void end_check() {
    is_checking = false;
    std::size_t index = 0;
    if (std::ranges::all_of(output, [&](float element) { return element == expected(index++); })) return;
    throw std::runtime_error("a result of " + std::to_string(call.bytes) + " bytes is wrong");
  }

  const Call call;
  const int rank;
  const int ranks;
  std::span<float> input;
  std::span<float> output;
  bool is_checking = false;  ///< A functional call must then copy its result to `output`.

 private:
  [[nodiscard]] std::size_t count() const { return call.bytes / sizeof(float); }
  [[nodiscard]] std::size_t block() const { return count() / ranks; }

  static float value(std::size_t of_rank, std::size_t index) { return static_cast<float>(index % 251 + 3 * of_rank); }

  [[nodiscard]] float sum(std::size_t index) const {
    return static_cast<float>(ranks) * (value(0, index) + value(ranks - 1, index)) / 2;
  }

  [[nodiscard]] float expected(std::size_t index) const {
    switch (call.kind) {
      case Kind::broadcast:
      case Kind::broadcast_in_turn: return value(0, index);
      case Kind::all_gather: return value(index / block(), index % block());
      case Kind::all_to_all: return value(index / block(), rank * block() + index % block());
      case Kind::reduce_scatter: return sum(rank * block() + index);
      case Kind::send:
      case Kind::ping_pong: return value(rank & ~1, index);
      case Kind::exchange: return value(partner(), index);
      default: return sum(index);
    }
  }
};

}  // namespace bench
