#pragma once

// What the calls accept. These types only convert: a program seldom names them.

#include <tutti/async_tensor.hpp>
#include <tutti/detail/diagnostics.hpp>

#include <concepts>
#include <ranges>
#include <span>
#include <vector>

// Macros, since a deleted function's reason must be a literal.
#define TUTTI_TEMPORARY_REMEDY \
  "a temporary would be gone before the call has finished: name it, or for an input pass Tensor::copy_of(it)"
#define TUTTI_SCALAR_REMEDY "a temporary would be gone before the call has finished: put the value in a variable"
#define TUTTI_CONST_REMEDY \
  "the call writes to this argument, so it cannot be const: drop the const, or pass a copy that is not const"

namespace tutti {

namespace detail {

template <class Range>
concept DataRange = ElementRange<Range> || StructRange<Range>;

/// A forwarded argument that is a scalar, and is a temporary.
template <class T>
concept TemporaryScalar = !std::is_reference_v<T> && Scalar<T>;

/// Elements that become a tensor only by being borrowed.
template <class Range>
concept BareElements = DataRange<Range> && !std::convertible_to<Range, Tensor> && !requires(Range&& range) {
  std::forward<Range>(range).operator Input();
} && !requires(Range&& range) { std::forward<Range>(range).operator Output(); };

template <class Range>
concept TemporaryElements = BareElements<Range> && !std::ranges::borrowed_range<Range>;

template <class Range>
concept ConstElements = BareElements<Range> && std::ranges::borrowed_range<Range> &&
                        std::is_const_v<std::remove_reference_t<std::ranges::range_reference_t<Range>>>;

/// An item of a list, as long-lived as the list makes it: the items of a temporary list are temporaries.
template <std::ranges::input_range List>
using ItemOf = std::conditional_t<std::ranges::borrowed_range<List>, std::ranges::range_reference_t<List>,
                                  std::ranges::range_value_t<List>>;

}  // namespace detail

/// A tensor that a call reads: a `Tensor`, an `AsyncTensor`, which it does not block on, or a variable or a contiguous
/// range, which it borrows. The elements must not change until the call has finished.
class Input {
 public:
  Input(Tensor tensor) noexcept : tensor_(std::move(tensor)) {}
  Input(const AsyncTensor& tensor) : tensor_(tensor.unfinished()), producer_(tensor.future().handle) {}

  template <ElementRange Range>
    requires std::ranges::borrowed_range<Range>
  Input(Range&& range) noexcept : tensor_(Tensor::borrow(std::forward<Range>(range))) {}

  template <StructRange Range>
    requires std::ranges::borrowed_range<Range>
  Input(Range&& range)
      : tensor_(Tensor::borrow(std::forward<Range>(range))), struct_bytes_(sizeof(std::ranges::range_value_t<Range>)) {}

  template <Scalar T>
  Input(T& value) : Input(std::span<T>(std::addressof(value), 1)) {}

  template <detail::TemporaryElements Range, detail::Remedy remedy = TUTTI_TEMPORARY_REMEDY>
  Input(Range&& range) = TUTTI_DELETE(TUTTI_TEMPORARY_REMEDY);
  template <detail::TemporaryScalar T, detail::Remedy remedy = TUTTI_SCALAR_REMEDY>
  Input(T&& value) = TUTTI_DELETE(TUTTI_SCALAR_REMEDY);

  /// For Tutti's own use: the tensor, whose elements may not be there yet, and the operation that makes them.
  [[nodiscard]] const Tensor& unfinished() const noexcept { return tensor_; }
  [[nodiscard]] const detail::Handle& producer() const noexcept { return producer_; }
  /// The size of each struct that it was made from, or 0.
  [[nodiscard]] std::int64_t struct_bytes() const noexcept { return struct_bytes_; }

 private:
  Tensor tensor_;
  detail::Handle producer_;
  std::int64_t struct_bytes_ = 0;
};

/// An `Input` that a call writes, and may read first. It is the call's until that has finished.
class Output : public Input {
 public:
  Output(Tensor tensor) noexcept : Input(std::move(tensor)) {}
  Output(const AsyncTensor& tensor) : Input(tensor) {}

  template <detail::DataRange Range>
    requires std::ranges::borrowed_range<Range> &&
             (!std::is_const_v<std::remove_reference_t<std::ranges::range_reference_t<Range>>>)
  Output(Range&& range) noexcept(ElementRange<Range>) : Input(std::forward<Range>(range)) {}

  template <Scalar T>
    requires(!std::is_const_v<T>)
  Output(T& value) : Input(value) {}

  template <detail::TemporaryElements Range, detail::Remedy remedy = TUTTI_TEMPORARY_REMEDY>
  Output(Range&& range) = TUTTI_DELETE(TUTTI_TEMPORARY_REMEDY);
  template <detail::ConstElements Range, detail::Remedy remedy = TUTTI_CONST_REMEDY>
  Output(Range&& range) = TUTTI_DELETE(TUTTI_CONST_REMEDY);
  template <detail::TemporaryScalar T, detail::Remedy remedy = TUTTI_SCALAR_REMEDY>
  Output(T&& value) = TUTTI_DELETE(TUTTI_SCALAR_REMEDY);
  template <Scalar T, detail::Remedy remedy = TUTTI_CONST_REMEDY>
  Output(const T& value) = TUTTI_DELETE(TUTTI_CONST_REMEDY);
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
    requires(!Scalar<std::ranges::range_value_t<Range>>) && std::convertible_to<detail::ItemOf<Range>, Item>
  OneOrList(Range&& range) : OneOrList() {
    for (auto&& item : range) list_.emplace_back(std::forward<decltype(item)>(item));
  }

  template <std::ranges::input_range Range, detail::Remedy remedy = TUTTI_TEMPORARY_REMEDY>
    requires detail::TemporaryElements<Range> || detail::TemporaryElements<detail::ItemOf<Range>>
  OneOrList(Range&& range) = TUTTI_DELETE(TUTTI_TEMPORARY_REMEDY);
  template <std::ranges::input_range Range, detail::Remedy remedy = TUTTI_CONST_REMEDY>
    requires std::same_as<Item, Output> &&
                 (detail::ConstElements<Range> || detail::ConstElements<detail::ItemOf<Range>>)
  OneOrList(Range&& range) = TUTTI_DELETE(TUTTI_CONST_REMEDY);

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

#undef TUTTI_TEMPORARY_REMEDY
#undef TUTTI_SCALAR_REMEDY
#undef TUTTI_CONST_REMEDY
