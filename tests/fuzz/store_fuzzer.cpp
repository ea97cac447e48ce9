// What a store reads from others: requests, replies and the journal in a file.
#include <tutti/error.hpp>

#include <array>
#include <memory>

#include "fuzz/fuzz.hpp"
#include "store/backends/journal.hpp"
#include "store/backends/server_core.hpp"

namespace tutti::test {
namespace {

using stores::ServerCore;

/// However the bytes are cut up, the requests in them encode to those same bytes. Returns their length.
std::size_t parse_requests(std::string_view bytes, std::size_t piece_bytes) {
  stores::RequestParser parser;
  std::string encoded;
  try {
    for (Input input(bytes); !input.is_spent();) {
      for (std::string_view piece = input.take(piece_bytes); !piece.empty();) {
        if (const std::optional<stores::Request> request = parser.feed(piece)) encoded += encode(*request);
      }
    }
  } catch (const Error&) {
    // Junk ends the stream.
  }
  require(bytes.starts_with(encoded), "requests encode to the bytes that they came from");
  return encoded.size();
}

void parse_reply(Input input) {
  const std::size_t values = input.byte() % 4;
  stores::FieldParser parser({.values = values, .number_bytes = input.byte() % 9});
  while (!input.is_spent()) {
    std::string_view piece = input.take(7);
    const std::optional<stores::Fields> reply = parser.feed(piece);
    if (reply) return require(reply->texts.size() == values, "a reply has the values that were asked for");
  }
}

void replay_journal(std::string_view bytes) {
  stores::Table whole;
  stores::Table trimmed;
  const std::size_t length = replay(bytes, whole);
  require(replay(bytes.substr(0, length), trimmed) == length, "a journal is whole up to the length that it gives");
  require(whole.values() == trimmed.values(), "a torn record changes nothing");
}

/// Half of all bytes stand for a small length, which chance would rarely spell.
std::string with_lengths(std::string_view bytes) {
  std::string widened;
  for (const unsigned char byte : bytes) {
    widened += static_cast<char>(byte < 128 ? byte % 64 : byte % 2);
    if (byte >= 128) widened.append(7, '\0');
  }
  return widened;
}

/// Clients send a piece each, in rotation. One that is dropped is replaced.
void serve_clients(Input input) {
  ServerCore core;
  std::array<std::unique_ptr<ServerCore::Client>, 3> clients;
  const std::string hello =
      encode(stores::Request{.op = stores::Op::validate, .fields = {.number = stores::validation_magic}});
  while (!input.is_spent()) {
    const int id = static_cast<int>(input.byte() % clients.size());
    std::unique_ptr<ServerCore::Client>& client = clients[id];
    if (std::string_view greeting = hello; !client) {
      core.receive(*(client = std::make_unique<ServerCore::Client>(id)), greeting);
    }
    const std::string sent = with_lengths(input.take(input.byte() % 16));
    try {
      for (std::string_view piece = sent; !piece.empty(); client->output.clear()) {
        core.receive(*client, piece);
      }
      for (const int woken : core.take_woken()) require(clients.at(woken) != nullptr, "only live clients are woken");
    } catch (const Error&) {
      core.forget(*client);
      core.take_woken();
      client.reset();
    }
  }
}

}  // namespace

void fuzz(std::string_view bytes) {
  Input input(bytes);
  const std::size_t choice = input.byte();
  bytes = input.take(bytes.size());
  try {
    switch (choice % 4) {
      case 0: return serve_clients(Input(bytes));
      case 1: return parse_reply(Input(bytes));
      case 2: return replay_journal(bytes);
      default:
        require(parse_requests(bytes, 1 + choice / 4) == parse_requests(bytes, bytes.size()), "cuts change nothing");
    }
  } catch (const Error&) {
    // That is how junk is refused.
  }
}

}  // namespace tutti::test
