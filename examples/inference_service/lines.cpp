#include "lines.hpp"

#include <fmt/format.h>

#include <optional>
#include <stdexcept>

#include "text.hpp"

namespace inference {
namespace {

constexpr std::size_t max_line_bytes = 4096;  // With the newline.

/// Takes the next line from `buffer`, reading as needed. One that is too long is skipped, and gives nothing.
asio::awaitable<std::optional<std::string>> read_line(tcp::socket& socket, std::string& buffer, ErrorCode& error) {
  for (bool fits = true;; fits = false) {
    const std::size_t size =
        co_await asio::async_read_until(socket, asio::dynamic_buffer(buffer, max_line_bytes), '\n', into(error));
    if (error == asio::error::not_found) {
      buffer.clear();
      continue;
    }
    std::optional<std::string> line;
    if (fits && !error) line = buffer.substr(0, size - 1);
    buffer.erase(0, size);
    co_return line;
  }
}

asio::awaitable<std::string> reply_to(Leader& leader, std::optional<std::string> line) {
  if (!line) co_return fmt::format("error the request is longer than {} bytes", max_line_bytes);
  std::string_view arguments = *line;
  const std::string_view command = take_word(arguments);
  if (command == "status" && take_word(arguments).empty()) {
    const std::string status = co_await leader.status();
    co_return "ok " + status;
  }
  if (command != "infer") co_return fmt::format("error a request is 'status', or 'infer' and {} values", width);

  // A bad input stops here, so the workers never see it.
  Row row;
  try {
    row.input = parse_vector(arguments);
  } catch (const std::invalid_argument& error) {
    co_return fmt::format("error {}", error.what());
  }
  const Answer answer = co_await leader.infer(row, never);
  co_return fmt::format("{} {}", answer.outcome == Outcome::ok ? "ok" : "error", answer.text);
}

asio::awaitable<void> converse_in_lines(Leader& leader, Connection& connection) {
  std::string buffer;
  ErrorCode error;
  while (!error && !connection.is_draining) {
    const std::optional<std::string> line = co_await read_line(connection.socket, buffer, error);
    if (error) break;
    connection.awaits_answer = true;
    std::string reply = co_await reply_to(leader, line);
    connection.awaits_answer = false;
    reply += '\n';
    co_await asio::async_write(connection.socket, asio::buffer(reply), into(error));
  }
}

}  // namespace

Protocol line_protocol(Leader& leader) {
  return {.converse = std::bind_front(converse_in_lines, std::ref(leader)),
          .refusal = [](std::string_view reason) { return fmt::format("error {}\n", reason); }};
}

}  // namespace inference
