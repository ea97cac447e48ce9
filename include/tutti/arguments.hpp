#pragma once

// What the calls accept. These types only convert: a program seldom names them.

#include <tutti/async_tensor.hpp>

#include <concepts>
#include <ranges>
#include <span>
#include <vector>

namespace tutti {

/// A tensor that a call reads: a `Tensor`, an `AsyncTensor`, which it does not block on, or a contiguous range,
/// which it borrows. The elements must not change until the call has finished.
class Input {
 public:
  Input(Tensor tensor) noexcept : tensor_(std::move(tensor)) {}
  Input(const AsyncTensor& tensor) : tensor_(tensor.unfinished()), producer_(tensor.future().handle) {}

  template <ElementRange Range>
    requires std::ranges::borrowed_range<Range>
  Input(Range&& range) noexcept : tensor_(Tensor::borrow(std::forward<Range>(range))) {}

  /// For Tutti's own use: the tensor, whose elements may not be there yet, and the operation that makes them.
  [[nodiscard]] const Tensor& unfinished() const noexcept { return tensor_; }
  [[nodiscard]] const detail::Handle& producer() const noexcept { return producer_; }

 private:
  Tensor tensor_;
  detail::Handle producer_;
};

/// An `Input` that a call writes, and may read first. It is the call's until that has finished.
class Output : public Input {
 public:
  Output(Tensor tensor) noexcept : Input(std::move(tensor)) {}
  Output(const AsyncTensor& tensor) : Input(tensor) {}

  template <ElementRange Range>
    requires std::ranges::borrowed_range<Range> &&
             (!std::is_const_v<std::remove_reference_t<std::ranges::range_reference_t<Range>>>)
  Output(Range&& range) noexcept : Input(std::forward<Range>(range)) {}
};

/// One `Input` or `Output`, or a range of them such as a `std::vector<Tensor>`. `{}` is an empty list.
template <class Item>
class OneOrList {
 public:
  OneOrList() noexcept : one_(Tensor()), is_list_(true) {}

  template <std::convertible_to<Item> One>
  OneOrList(One&& one) : one_(std::forward<One>(one)) {}

  /// A temporary list must not own memory that would be borrowed.
  template <std::ranges::input_range Range>
    requires std::convertible_to<
        std::conditional_t<std::ranges::borrowed_range<Range>, std::ranges::range_reference_t<Range>,
                           std::ranges::range_value_t<Range>>,
        Item>
  OneOrList(Range&& range) : OneOrList() {
    for (auto&& item : range) list_.emplace_back(std::forward<decltype(item)>(item));
  }

  /// False if it was made from one item, and not from a range, even of one.
  [[nodiscard]] bool is_list() const noexcept { return is_list_; }
  /// Valid while this object is.
  [[nodiscard]] std::span<const Item> items() const noexcept {
    return is_list_ ? std::span<const Item>(list_) : std::span<const Item>(&one_, 1);
  }

 private:
  Item one_;
  std::vector<Item> list_;
  bool is_list_ = false;
};

/// What a call takes where either one tensor or a list will do.
using Inputs = OneOrList<Input>;
using Outputs = OneOrList<Output>;

/// A list of ranks: `{3, 1, 0}`, or any range of integers.
class Ranks : public std::vector<int> {
 public:
  // No `initializer_list`: g++ 12 rejects those inside a `co_await` expression.
  template <std::integral... Integers>
  Ranks(Integers... ranks) {
    (push_back(static_cast<int>(ranks)), ...);
  }

  template <std::ranges::input_range Range>
    requires std::integral<std::ranges::range_value_t<Range>>
  Ranks(const Range& ranks) {
    for (const auto rank : ranks) push_back(static_cast<int>(rank));
  }
};

}  // namespace tutti
