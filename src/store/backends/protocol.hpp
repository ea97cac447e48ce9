#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

/// The protocol of PyTorch's `TCPStore`. A request is an opcode and its fields, and a reply is bare fields: neither has
/// a length or a name, so one that is not understood ends the connection.
namespace tutti::stores {

// Limits on a request. PyTorch has the same three.
inline constexpr std::size_t max_key_bytes = 8 << 10;
inline constexpr std::size_t max_value_bytes = 8 << 20;
inline constexpr std::size_t max_list_keys = 128 << 10;
/// The most that the keys and values of one request, or of one reply, may add up to.
inline constexpr std::size_t max_message_bytes = 64 << 20;

inline constexpr std::uint32_t validation_magic = 0x3C85F7CE;
/// The one-byte replies: to a wait or a check whose keys are all there, and to any other check or a cancellation.
inline constexpr char all_present = 0;
inline constexpr char not_present = 1;

/// In the order of their opcodes.
enum class Op : std::uint8_t {
  validate,
  set,
  compare_set,
  get,
  add,
  check,
  wait,
  count_keys,
  delete_key,
  append,
  multi_get,
  multi_set,
  cancel_wait,
  ping,
  queue_push,
  queue_pop,
  queue_length,
  list_keys,
  barrier,
};

/// The fields of a message: some keys, some values, then a number. Each key or value follows its 64-bit length.
struct Shape {
  std::size_t keys = 0;
  std::size_t values = 0;
  bool is_list = false;  ///< A 64-bit count comes first, and says how often the keys and values repeat.
  std::size_t number_bytes = 0;
};

struct Fields {
  std::vector<std::string> texts{};
  std::int64_t number = 0;
};

struct Request {
  Op op;
  Fields fields{};
};

std::string encode(const Request& request);

/// Takes one message apart as its bytes arrive, in pieces of any size. It holds no more than it has been given, and
/// throws `errc::exhausted` at the first length that passes a limit.
class FieldParser {
 public:
  explicit FieldParser(const Shape& shape) noexcept
      : shape_(shape), wanted_texts_(shape.keys + shape.values), needs_count_(shape.is_list) {}

  /// Consumes `input` up to the end of the message, and gives the message if that was reached. It is then spent.
  std::optional<Fields> feed(std::string_view& input);

 private:
  std::optional<std::uint64_t> read_number(std::string_view& input, std::size_t bytes);
  void begin_text(std::uint64_t length);

  Shape shape_;
  Fields fields_;
  std::size_t wanted_texts_;
  bool needs_count_;
  std::string number_;             // The bytes so far of a number or a length.
  std::size_t missing_bytes_ = 0;  // What the last text still lacks.
  std::size_t total_bytes_ = 0;
};

/// Takes a stream of requests apart, as `FieldParser` does a message. An unknown opcode throws `invalid_argument`.
class RequestParser {
 public:
  std::optional<Request> feed(std::string_view& input);

  /// Whether the next byte is an opcode.
  [[nodiscard]] bool is_between_requests() const noexcept { return !fields_; }

 private:
  Op op_{};
  std::optional<FieldParser> fields_;
};

}  // namespace tutti::stores
