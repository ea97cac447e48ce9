#pragma once

#include <tutti/call_kind.hpp>
#include <tutti/calls.hpp>
#include <tutti/codec.hpp>
#include <tutti/detail/object_type_of.hpp>

#include <functional>

#define TUTTI_ARRAY_REMEDY "a string literal or a C array has no Codec: send a std::string or a std::array"

namespace tutti {

/// The ranks' parts, end to end along dimension 0, and how long each is.
struct Concatenation {
  Tensor tensor;
  std::vector<std::int64_t> splits;  ///< One per rank.
};

/// What a receive got, when it made the room itself.
template <class T>
struct Message {
  T value{};
  int source = 0;  ///< The rank that sent it.
};

/// The calls that learn their sizes from their peers and make the room themselves, which `Group` and `Batch` share.
/// The rules of `Calls` hold for them too.
class TUTTI_API AllocatingCalls : public Calls {
 public:
  /// Every rank's `input`, which may differ in dimension 0.
  Async<Concatenation> all_gather_uneven(const Input& input, const CallOptions& options = {}) const;
  /// As `all_gather_uneven`, at `root`. Elsewhere the result has no entries, and its splits are 0.
  Async<Concatenation> gather_uneven(const Input& input, int root, const CallOptions& options = {}) const;
  /// Gives each rank `r` the next `splits[r]` entries of dimension 0 of the root's `input`. Elsewhere `splits` is not
  /// used, and `input` only shows the dtype and the other dimensions.
  Async<Tensor> scatter_uneven(const Input& input, Splits splits, int root, const CallOptions& options = {}) const;
  /// Sends `input_splits[r]` entries of dimension 0 to each rank `r`, and returns what came.
  Async<Concatenation> all_to_all_uneven(const Input& input, Splits input_splits,
                                         const CallOptions& options = {}) const;
  /// The next `send`, in its sender's shape and dtype.
  Async<Message<Tensor>> recv_tensor(int source, const MessageOptions& options = {}) const;

  // Calls on anything with a `Codec`. A value is encoded before the call returns, and decoded each time the result
  // is taken. One past `InitOptions::max_object_bytes` is `errc::exhausted`, at its sender or its receiver.
  // Types that differ in kind, size or containers are `errc::mismatch`, as calls that differ in dtype are.

  /// Every rank's value, in rank order.
  template <class T>
  Async<std::vector<T>> all_gather_object(const T& value, const CallOptions& options = {}) const {
    return exchange<T>(CallKind::all_gather, 0, 1, encoder(value), &decode_all<T>, options);
  }

  /// Every rank's value at `root`, and an empty list elsewhere.
  template <class T>
  Async<std::vector<T>> gather_object(const T& value, int root, const CallOptions& options = {}) const {
    return exchange<T>(CallKind::gather, root, 1, encoder(value), &decode_all<T>, options);
  }

  /// The root's value.
  template <class T>
  Async<T> broadcast_object(const T& value, int root, const CallOptions& options = {}) const {
    return exchange<T>(CallKind::broadcast, root, 1, encoder(value), &decode_only<T>, options);
  }

  /// An array cannot be a result, and the compiler would otherwise say only that.
  template <std::size_t length, class T, detail::Remedy remedy = TUTTI_ARRAY_REMEDY>
  void all_gather_object(const T (&array)[length],
                         const CallOptions& options = {}) const = TUTTI_DELETE(TUTTI_ARRAY_REMEDY);
  template <std::size_t length, class T, detail::Remedy remedy = TUTTI_ARRAY_REMEDY>
  void gather_object(const T (&array)[length], int root,
                     const CallOptions& options = {}) const = TUTTI_DELETE(TUTTI_ARRAY_REMEDY);
  template <std::size_t length, class T, detail::Remedy remedy = TUTTI_ARRAY_REMEDY>
  void broadcast_object(const T (&array)[length], int root,
                        const CallOptions& options = {}) const = TUTTI_DELETE(TUTTI_ARRAY_REMEDY);

  /// This rank's of the root's `values`, which has one per rank. Elsewhere it is not used.
  template <class T>
  Async<T> scatter_object(const std::vector<T>& values, int root, const CallOptions& options = {}) const {
    const Encoder each = [&values](std::size_t index, ObjectWriter& out) { out.write<T>(values[index]); };
    return exchange<T>(CallKind::scatter, root, values.size(), each, &decode_only<T>, options);
  }

  /// As `send`, to be received by `recv_object` of the same `T`.
  template <class T>
  Work send_object(const T& value, int destination, const MessageOptions& options = {}) const {
    const auto type = detail::is_receivable<T>() ? std::optional(detail::object_type_of<T>()) : std::nullopt;
    return send_encoded(type, encoder(value), destination, options);
  }

  /// The next object from `source`, or `any_source`. One of another type, or bytes that do not decode as a `T`, are
  /// `errc::mismatch`, which leaves the group usable.
  template <class T>
  Async<Message<T>> recv_object(int source, const MessageOptions& options = {}) const {
    detail::Future<Message<T>> result;
    const auto prepare = [&result](const detail::Future<Message<Tensor>>& encoded) {
      result = encoded.convert([](const Message<Tensor>& message) {
        return Message<T>{.value = decode<T>(message.value), .source = message.source};
      });
    };
    result.handle = recv_encoded(detail::object_type_of<T>(), source, prepare, options).future().handle;
    return Async<Message<T>>(std::move(result));
  }

 protected:
  using Calls::Calls;
  AllocatingCalls() = default;
  AllocatingCalls(const AllocatingCalls&) = default;
  AllocatingCalls(AllocatingCalls&&) noexcept = default;
  AllocatingCalls& operator=(const AllocatingCalls&) = default;
  AllocatingCalls& operator=(AllocatingCalls&&) noexcept = default;
  ~AllocatingCalls() = default;

 private:
  using Encoder = std::function<void(std::size_t index, ObjectWriter& out)>;
  /// Makes the result that decodes `encoded`. It runs before the call starts, so that nothing can throw afterwards.
  template <class Encoded>
  using Prepare = std::function<void(const detail::Future<Encoded>& encoded)>;

  template <class T>
  static Encoder encoder(const T& value) {
    return [&value](std::size_t, ObjectWriter& out) { out.write(value); };
  }

  template <class T>
  static T decode(const Tensor& bytes) {
    ObjectReader in(bytes.span<const std::byte>());
    T value = in.read<T>();
    in.expect_end();
    return value;
  }

  template <class T>
  static T decode_only(const std::vector<Tensor>& objects) {
    return decode<T>(objects.front());
  }

  template <class T>
  static std::vector<T> decode_all(const std::vector<Tensor>& objects) {
    std::vector<T> values;
    values.reserve(objects.size());
    for (const Tensor& object : objects) values.push_back(decode<T>(object));
    return values;
  }

  template <class T, class Result>
  Async<Result> exchange(CallKind kind, int root, std::size_t count, const Encoder& encode,
                         Result (*decode_result)(const std::vector<Tensor>&), const CallOptions& options) const {
    detail::Future<Result> result;
    const auto prepare = [&result, decode_result](const detail::Future<std::vector<Tensor>>& encoded) {
      result = encoded.convert(decode_result);
    };
    result.handle =
        exchange_encoded(detail::object_type_of<T>(), kind, root, count, encode, prepare, options).future().handle;
    return Async<Result>(std::move(result));
  }

  [[nodiscard]] Work exchange_encoded(detail::ObjectType type, CallKind kind, int root, std::size_t count,
                                      const Encoder& encode, const Prepare<std::vector<Tensor>>& prepare,
                                      const CallOptions& options) const;
  [[nodiscard]] Work send_encoded(std::optional<detail::ObjectType> type, const Encoder& encode, int destination,
                                  const MessageOptions& options) const;
  [[nodiscard]] Work recv_encoded(detail::ObjectType type, int source, const Prepare<Message<Tensor>>& prepare,
                                  const MessageOptions& options) const;
};

}  // namespace tutti

#undef TUTTI_ARRAY_REMEDY
