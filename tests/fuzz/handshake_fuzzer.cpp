// The handshake between two ranks, through a relay that the input tells how to cut, spoil and add to its messages.
#include <sys/socket.h>

#include <algorithm>
#include <array>

#include "fuzz/fuzz.hpp"
#include "net/handshake.hpp"

namespace tutti::test {
namespace {

using net::Handshake;

/// The relay's connection to one side.
struct Line {
  Line() {
    std::array<int, 2> ends{};
    require(::socketpair(AF_UNIX, SOCK_STREAM | SOCK_NONBLOCK, 0, ends.data()) == 0, "there are descriptors");
    relay_end = Descriptor(ends[0]);
    rank_end = Descriptor(ends[1]);
  }

  std::string take(std::size_t most) {
    std::string bytes(most, '\0');
    bytes.resize(std::max<ssize_t>(::recv(relay_end.get(), bytes.data(), most, 0), 0));
    heard += bytes;
    return bytes;
  }

  void give(std::string_view bytes) {
    told += bytes.substr(0, std::max<ssize_t>(::send(relay_end.get(), bytes.data(), bytes.size(), MSG_NOSIGNAL), 0));
  }

  Descriptor relay_end;
  Descriptor rank_end;
  std::string heard;
  std::string told;
};

}  // namespace

void fuzz(std::string_view bytes) {
  Input input(bytes);
  const std::size_t choice = input.byte();
  const net::Credentials ours{.token = 7, .secret = "ours"};
  const net::Credentials theirs{.token = choice == 1 ? 8U : 7U, .secret = choice == 2 ? "theirs" : "ours"};
  const bool belong_together = choice != 1 && choice != 2;
  std::array<Line, 2> lines;
  std::array sides{
      Handshake::initiate(std::move(lines[0].rank_end), theirs, {.rank = 3, .purpose = net::Purpose::data}),
      Handshake::respond(std::move(lines[1].rank_end), ours)};

  // When the input is spent, the relay is faithful for long enough to finish.
  for (std::size_t from = 0, last_rounds = 8; last_rounds > 0; from = 1 - from) {
    if (input.is_spent()) --last_rounds;
    sides[from].advance();
    std::string piece = lines[from].take(255 - input.byte());
    const std::size_t fault = input.byte();
    if (fault == 1 && !piece.empty()) piece[input.byte() % piece.size()] ^= static_cast<char>(input.byte());
    if (fault == 2) piece += input.take(input.byte());
    lines[fault == 3 ? from : 1 - from].give(piece);
  }

  const bool is_faithful = lines[0].heard == lines[1].told && lines[1].heard == lines[0].told;
  for (std::size_t side = 0; side < 2; ++side) {
    const bool is_done = sides[side].status() == Handshake::Status::done;
    require(is_done || !is_faithful || !belong_together, "ranks of one job accept each other");
    require(!is_done || (belong_together && lines[side].told.starts_with(lines[1 - side].heard)),
            "a side accepts only what a rank of its job sent");
  }
}

}  // namespace tutti::test
