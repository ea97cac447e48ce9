#include "http.hpp"

#include <fmt/format.h>

#include <boost/beast/core/flat_buffer.hpp>
#include <boost/beast/http.hpp>

#include <sstream>
#include <stdexcept>

#include "text.hpp"

namespace inference {
namespace {

namespace http = boost::beast::http;
using HttpRequest = http::request<http::string_body>;
using Response = http::response<http::string_body>;

constexpr std::size_t max_header_bytes = 8192;
constexpr std::size_t max_body_bytes = 4096;
constexpr std::size_t max_buffered_bytes = 65'536;  // Of pipelined requests.
constexpr int max_deadline_ms = 86'400'000;

/// The statuses of the values of `Outcome`, in order. 499 is nginx's for a client that has hung up.
constexpr std::array<unsigned, 5> outcome_statuses{200, 500, 503, 504, 499};

Response respond(unsigned status, std::string text) {
  Response response;
  response.result(status);
  response.set(http::field::content_type, "text/plain");
  if (!text.ends_with('\n')) text += '\n';
  response.body() = std::move(text);
  response.prepare_payload();
  return response;
}

std::string serialize(const Response& response) { return (std::ostringstream() << response).str(); }

/// Reads "exception RANK" or "stall RANK".
InjectedFault parse_fault(std::string_view text) {
  const std::string_view kind = take_word(text);
  if (kind != "exception" && kind != "stall") throw std::invalid_argument("a fault is 'exception' or 'stall'");
  return {.kind = kind == "stall" ? InjectedFault::Kind::stall : InjectedFault::Kind::exception,
          .rank = static_cast<std::int16_t>(parse_integer(take_word(text), "the fault's rank", 0, INT16_MAX))};
}

/// The requests of one connection, which it serves in order.
class HttpSession {
 public:
  HttpSession(Leader& leader, HttpOptions options, Connection& connection)
      : leader_(leader), options_(options), connection_(connection) {}

  /// Serves one request, and says whether another may follow.
  asio::awaitable<bool> serve_one() {
    http::request_parser<http::string_body> parser;
    const ErrorCode error = co_await read(parser);
    if (error && !parser.got_some()) co_return false;

    Response response;
    if (error) {
      response = unreadable(error);
    } else {
      connection_.awaits_answer = true;
      response = co_await route(parser.get());
      connection_.awaits_answer = false;
      response.version(parser.get().version());
      if (parser.get().method() == http::verb::head) response.body().clear();
    }
    const bool is_last = connection_.is_draining || connection_.is_expired || has_hung_up_;
    response.keep_alive(!error && parser.get().keep_alive() && !is_last);
    const bool is_written = co_await write(serialize(response));
    co_return response.keep_alive() && is_written;
  }

  /// Discards what the client still sends. Closing with input unread would reset it before it had read the response.
  asio::awaitable<void> linger() {
    ErrorCode error;
    std::ignore = connection_.socket.shutdown(tcp::socket::shutdown_send, error);
    connection_.deadline = Clock::now() + 2s;
    buffer_.clear();
    while (!error) co_await connection_.socket.async_read_some(buffer_.prepare(max_body_bytes), into(error));
  }

 private:
  asio::awaitable<ErrorCode> read(http::request_parser<http::string_body>& parser) {
    parser.header_limit(max_header_bytes);
    parser.body_limit(max_body_bytes);
    connection_.deadline = Clock::now() + options_.timeout;
    ErrorCode error;
    co_await http::async_read_header(connection_.socket, buffer_, parser, into(error));
    if (error || parser.is_done()) co_return error;
    if (boost::beast::iequals(parser.get()[http::field::expect], "100-continue")) {
      co_await write("HTTP/1.1 100 Continue\r\n\r\n");
    }
    co_await http::async_read(connection_.socket, buffer_, parser, into(error));
    co_return error;
  }

  asio::awaitable<bool> write(std::string bytes) {
    connection_.deadline = Clock::now() + options_.timeout;
    ErrorCode error;
    co_await asio::async_write(connection_.socket, asio::buffer(bytes), into(error));
    co_return !error;
  }

  [[nodiscard]] Response unreadable(ErrorCode error) const {
    if (error == http::error::header_limit) return respond(431, fmt::format("over {} bytes", max_header_bytes));
    if (error == http::error::body_limit) return respond(413, fmt::format("over {} bytes", max_body_bytes));
    if (connection_.is_draining) return respond(503, "the service is stopping");
    if (connection_.is_expired) return respond(408, "the request did not arrive in time");
    return respond(400, "malformed HTTP: " + error.message());
  }

  asio::awaitable<Response> route(const HttpRequest& request) {
    const std::string_view target = request.target();
    const std::string_view path = target.substr(0, target.find('?'));
    if (path != "/infer" && path != "/metrics") co_return respond(404, "try POST /infer or GET /metrics");

    const http::verb allowed = path == "/infer" ? http::verb::post : http::verb::get;
    Response response;
    if (request.method() != allowed) {
      response = respond(405, "the method is not allowed");
      response.set(http::field::allow, http::to_string(allowed));
    } else if (path == "/metrics") {
      response = respond(200, leader_.metrics());
      response.set(http::field::content_type, "text/plain; version=0.0.4");
    } else {
      response = co_await infer(request);
    }
    co_return response;
  }

  asio::awaitable<Response> infer(const HttpRequest& request) {
    Row row;
    std::chrono::milliseconds limit = options_.timeout;
    try {
      row.input = parse_vector(request.body());
      if (const auto field = request.find("X-Deadline-Ms"); field != request.end()) {
        limit = std::chrono::milliseconds(parse_integer(field->value(), "X-Deadline-Ms", 1, max_deadline_ms));
      }
      if (const auto field = request.find("X-Inject-Fault"); field != request.end()) {
        if (!options_.injects_faults) co_return respond(403, "X-Inject-Fault needs the option --inject-faults");
        row.fault = parse_fault(field->value());
      }
    } catch (const std::invalid_argument& error) {
      co_return respond(400, error.what());
    }

    // `||` would hide an exception until the other side had finished, but `infer` reports failures as answers.
    using asio::experimental::awaitable_operators::operator||;
    const auto first = co_await (leader_.infer(row, Clock::now() + limit) || hang_up());
    has_hung_up_ = first.index() == 1;
    const Answer answer = has_hung_up_ ? Answer{Outcome::cancelled, "the client hung up"} : std::get<0>(first);
    co_return respond(outcome_statuses[static_cast<std::size_t>(answer.outcome)], answer.text);
  }

  /// Finishes when the client's input ends. Pipelined requests that come before that are kept in the buffer.
  asio::awaitable<void> hang_up() {
    ErrorCode error;
    while (!error && buffer_.size() + max_body_bytes <= max_buffered_bytes) {
      const std::size_t size =
          co_await connection_.socket.async_read_some(buffer_.prepare(max_body_bytes), into(error));
      buffer_.commit(size);
    }
    if (error && !connection_.is_expired) co_return;
    Condition cancelled(connection_.socket.get_executor());
    co_await cancelled.wait();  // A hang-up can no longer be seen, so the answer comes first.
  }

  Leader& leader_;
  HttpOptions options_;
  Connection& connection_;
  boost::beast::flat_buffer buffer_{max_buffered_bytes};
  bool has_hung_up_ = false;
};

asio::awaitable<void> converse_in_http(Leader& leader, HttpOptions options, Connection& connection) {
  HttpSession session(leader, options, connection);
  for (bool goes_on = true; goes_on;) goes_on = co_await session.serve_one();
  co_await session.linger();
}

std::string http_refusal(std::string_view reason) {
  Response response = respond(503, std::string(reason));
  response.keep_alive(false);
  return serialize(response);
}

}  // namespace

Protocol http_protocol(Leader& leader, HttpOptions options) {
  return {.converse = std::bind_front(converse_in_http, std::ref(leader), options), .refusal = http_refusal};
}

}  // namespace inference
