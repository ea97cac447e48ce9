#include "store/backends/protocol.hpp"

#include <algorithm>
#include <bit>

#include "base/bytes.hpp"

namespace tutti::stores {
namespace {

static_assert(std::endian::native == std::endian::little, "a short number is taken for the low bytes of a long one");

Shape shape_of(Op op) {
  switch (op) {
    case Op::validate:
    case Op::ping: return {.number_bytes = 4};
    case Op::set:
    case Op::append:
    case Op::queue_push: return {.keys = 1, .values = 1};
    case Op::compare_set: return {.keys = 1, .values = 2};
    case Op::get:
    case Op::delete_key:
    case Op::queue_pop:
    case Op::queue_length: return {.keys = 1};
    case Op::add:
    case Op::barrier: return {.keys = 1, .number_bytes = 8};
    case Op::check:
    case Op::wait:
    case Op::multi_get: return {.keys = 1, .is_list = true};
    case Op::multi_set: return {.keys = 1, .values = 1, .is_list = true};
    case Op::count_keys:
    case Op::cancel_wait:
    case Op::list_keys: return {};
  }
  reject("{} is not an opcode of the store", static_cast<int>(op));
}

std::string_view take_up_to(std::string_view& input, std::size_t bytes) noexcept {
  const std::string_view taken = input.substr(0, bytes);
  input.remove_prefix(taken.size());
  return taken;
}

}  // namespace

std::string encode(const Request& request) {
  const Shape shape = shape_of(request.op);
  const auto& [texts, number] = request.fields;
  ByteWriter writer;
  writer.value(request.op);
  if (shape.is_list) writer.value<std::uint64_t>(texts.size() / (shape.keys + shape.values));
  for (const std::string& text : texts) writer.text(text);
  if (shape.number_bytes == 4) writer.value(static_cast<std::uint32_t>(number));
  if (shape.number_bytes == 8) writer.value(number);
  return writer.bytes();
}

std::optional<std::uint64_t> FieldParser::read_number(std::string_view& input, std::size_t bytes) {
  number_ += take_up_to(input, bytes - number_.size());
  if (number_.size() < bytes) return std::nullopt;
  std::uint64_t number = 0;
  number_.copy(reinterpret_cast<char*>(&number), sizeof number);
  number_.clear();
  return number;
}

void FieldParser::begin_text(std::uint64_t length) {
  const bool is_key = fields_.texts.size() % (shape_.keys + shape_.values) < shape_.keys;
  if (const std::size_t limit = is_key ? max_key_bytes : max_value_bytes; length > limit) {
    raise(errc::exhausted, "a {} of {} bytes passes the store's limit of {}", is_key ? "key" : "value", length, limit);
  }
  total_bytes_ += length;
  if (total_bytes_ > max_message_bytes) {
    raise(errc::exhausted, "a message passes the store's limit of {} bytes", max_message_bytes);
  }
  fields_.texts.emplace_back();
  missing_bytes_ = length;
}

std::optional<Fields> FieldParser::feed(std::string_view& input) {
  if (needs_count_) {
    const std::optional<std::uint64_t> count = read_number(input, 8);
    if (!count) return std::nullopt;
    if (*count > max_list_keys) raise(errc::exhausted, "{} keys pass the store's limit of {}", *count, max_list_keys);
    wanted_texts_ *= *count;
    needs_count_ = false;
  }
  while (missing_bytes_ > 0 || fields_.texts.size() < wanted_texts_) {
    if (missing_bytes_ == 0) {
      const std::optional<std::uint64_t> length = read_number(input, 8);
      if (!length) return std::nullopt;
      begin_text(*length);
    }
    const std::string_view piece = take_up_to(input, missing_bytes_);
    fields_.texts.back() += piece;
    missing_bytes_ -= piece.size();
    if (missing_bytes_ > 0) return std::nullopt;
  }
  const std::optional<std::uint64_t> number = read_number(input, shape_.number_bytes);
  if (!number) return std::nullopt;
  fields_.number = static_cast<std::int64_t>(*number);
  return std::move(fields_);
}

std::optional<Request> RequestParser::feed(std::string_view& input) {
  if (!fields_) {
    if (input.empty()) return std::nullopt;
    op_ = static_cast<Op>(take_up_to(input, 1).front());
    fields_.emplace(shape_of(op_));
  }
  std::optional<Fields> fields = fields_->feed(input);
  if (!fields) return std::nullopt;
  fields_.reset();
  return Request{.op = op_, .fields = std::move(*fields)};
}

}  // namespace tutti::stores
