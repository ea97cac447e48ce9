#pragma once

#include <tutti/detail/completion.hpp>

#include <type_traits>

namespace tutti::detail {

/// Gives the result of an operation that has succeeded, as often as it is asked.
template <class T>
class Source {
 public:
  Source() = default;
  Source(const Source&) = delete;
  Source& operator=(const Source&) = delete;
  virtual ~Source() = default;
  [[nodiscard]] virtual T get() const = 0;
};

/// A result that is stored, at the latest, just before its operation is done.
template <class T>
struct Slot : Source<T> {
  Slot() = default;
  explicit Slot(T initial) : value(std::move(initial)) {}
  template <class Make>
  Slot(std::in_place_t /*tag*/, const Make& make) : value(make()) {}
  [[nodiscard]] T get() const override { return value; }
  T value{};
};

/// A result that is computed, on the caller's thread, from another.
template <class T, class From, class Convert>
class Converted final : public Source<T> {
 public:
  Converted(std::shared_ptr<const Source<From>> from, Convert convert)
      : from_(std::move(from)), convert_(std::move(convert)) {}
  [[nodiscard]] T get() const override { return convert_(from_->get()); }

 private:
  std::shared_ptr<const Source<From>> from_;
  Convert convert_;
};

/// All that an `Async<T>` holds.
template <class T>
struct Future {
  struct NoSource {};

  /// The result, once done. Throws the failure.
  [[nodiscard]] T get() const {
    if (handle && handle->failure()) std::rethrow_exception(handle->report_failure());
    if constexpr (!std::is_void_v<T>) return source->get();
  }

  /// The failure as an exception, once done. Null on success.
  [[nodiscard]] std::exception_ptr report_failure() const noexcept {
    return handle ? handle->report_failure() : nullptr;
  }

  template <class Convert>
  [[nodiscard]] auto convert(Convert function) const {
    using To = std::invoke_result_t<Convert, T>;
    return Future<To>{handle, std::make_shared<Converted<To, T, Convert>>(source, std::move(function))};
  }

  Handle handle;
  [[no_unique_address]] std::conditional_t<std::is_void_v<T>, NoSource, std::shared_ptr<const Source<T>>> source{};
};

/// The base of an `Async<T>`, and its only data.
template <class T>
class FutureHolder {
 public:
  explicit FutureHolder(Future<T> future) noexcept : future_(std::move(future)) {}

 protected:
  Future<T> future_;
};

}  // namespace tutti::detail
