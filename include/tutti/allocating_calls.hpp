#pragma once

#include <tutti/call_kind.hpp>
#include <tutti/calls.hpp>
#include <tutti/codec.hpp>

#include <functional>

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
  /// Sends `input_splits[r]` entries of dimension 0 to each rank `r`, and returns what came.
  Async<Concatenation> all_to_all_uneven(const Input& input, Splits input_splits,
                                         const CallOptions& options = {}) const;
  /// The next `send`, in its sender's shape and dtype.
  Async<Message<Tensor>> recv_tensor(int source, const MessageOptions& options = {}) const;

  // Calls on anything with a `Codec`. A value is encoded before the call returns, and decoded each time the result
  // is taken. One past `InitOptions::max_object_bytes` is `errc::exhausted`, at its sender or its receiver.

  /// Every rank's value, in rank order.
  template <class T>
  Async<std::vector<T>> all_gather_object(const T& value, const CallOptions& options = {}) const {
    return decoded<T>(exchange(CallKind::all_gather, 0, 1, encoder(value), options));
  }

  /// The same at `root`, and an empty list elsewhere.
  template <class T>
  Async<std::vector<T>> gather_object(const T& value, int root, const CallOptions& options = {}) const {
    return decoded<T>(exchange(CallKind::gather, root, 1, encoder(value), options));
  }

  /// The root's value.
  template <class T>
  Async<T> broadcast_object(const T& value, int root, const CallOptions& options = {}) const {
    return Async<T>(exchange(CallKind::broadcast, root, 1, encoder(value), options).convert(&decode_only<T>));
  }

  /// This rank's of the root's `values`, which has one per rank. Elsewhere it is not used.
  template <class T>
  Async<T> scatter_object(const std::vector<T>& values, int root, const CallOptions& options = {}) const {
    const Encoder each = [&values](std::size_t index, ObjectWriter& out) { out.write<T>(values[index]); };
    return Async<T>(exchange(CallKind::scatter, root, values.size(), each, options).convert(&decode_only<T>));
  }

  /// As `send`, to be received by `recv_object` of the same `T`.
  template <class T>
  Work send_object(const T& value, int destination, const MessageOptions& options = {}) const {
    return send_encoded(encoder(value), destination, options);
  }

  /// The next object from `source`, or `any_source`. Bytes that do not decode as a `T` throw `errc::mismatch`.
  template <class T>
  Async<Message<T>> recv_object(int source, const MessageOptions& options = {}) const {
    return Async<Message<T>>(recv_encoded(source, options).convert([](const Message<Tensor>& message) {
      return Message<T>{.value = decode<T>(message.value), .source = message.source};
    }));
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
  static Async<std::vector<T>> decoded(const detail::Future<std::vector<Tensor>>& encoded) {
    return Async<std::vector<T>>(encoded.convert([](const std::vector<Tensor>& objects) {
      std::vector<T> values;
      values.reserve(objects.size());
      for (const Tensor& object : objects) values.push_back(decode<T>(object));
      return values;
    }));
  }

  [[nodiscard]] detail::Future<std::vector<Tensor>> exchange(CallKind kind, int root, std::size_t count,
                                                             const Encoder& encode, const CallOptions& options) const;
  [[nodiscard]] Work send_encoded(const Encoder& encode, int destination, const MessageOptions& options) const;
  [[nodiscard]] detail::Future<Message<Tensor>> recv_encoded(int source, const MessageOptions& options) const;
};

}  // namespace tutti
