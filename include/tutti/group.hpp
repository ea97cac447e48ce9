#pragma once

#include <tutti/backend.hpp>
#include <tutti/batch.hpp>
#include <tutti/codec.hpp>
#include <tutti/counters.hpp>

#include <functional>
#include <optional>

namespace tutti {

/// As the colour in `Group::split`: in no group.
inline constexpr int no_color = -1;

/// The ranks' parts, end to end along dimension 0, and how long each is.
struct Concatenation {
  Tensor tensor;
  std::vector<std::int64_t> splits;
};

/// What a receive got, when it made the room itself.
template <class T>
struct Message {
  T value{};
  int source = 0;
};

/// While it lives, the calls that start in a group have longer deadlines.
class [[nodiscard]] TimeoutExtension {
 private:
  friend class Group;
  explicit TimeoutExtension(std::shared_ptr<void> undo) noexcept : undo_(std::move(undo)) {}
  std::shared_ptr<void> undo_;
};

/// A copyable handle to some ranks that communicate. Any thread may use it. See `Calls` for the in-place calls.
///
/// Groups are independent: one's failure or closing leaves the others as they are, its parent and children too.
/// When the last handle goes, pending calls finish and the group closes, but a failure goes unreported.
class Group : public Calls {
 public:
  /// No group: what a rank gets for one that it is not in. Its other members throw `errc::invalid_argument`.
  Group() = default;
  explicit operator bool() const noexcept { return core_ != nullptr; }
  bool operator==(const Group& other) const noexcept { return core_ == other.core_; }

  /// This rank's number, from 0.
  [[nodiscard]] int rank() const;
  [[nodiscard]] int size() const;
  /// This process's number among those of the world on its host.
  [[nodiscard]] int local_rank() const;
  /// Each member's rank in the world.
  [[nodiscard]] const std::vector<int>& global_ranks() const;
  [[nodiscard]] int global_rank(int group_rank) const;
  /// Empty if that rank of the world is not a member.
  [[nodiscard]] std::optional<int> group_rank(int global_rank) const;

  [[nodiscard]] const std::string& name() const;
  [[nodiscard]] const std::string& description() const;
  /// The name of the backend for tensors on `device`. Empty if there is none.
  [[nodiscard]] const std::string& backend(DeviceType device = DeviceType::cpu) const;
  /// The backends that this world can use, and what each supports.
  [[nodiscard]] const BackendRegistry& registry() const;
  [[nodiscard]] asio::any_io_executor executor() const;
  [[nodiscard]] Counters counters() const;

  /// How long a call may take, unless it has a timeout of its own. A change applies to later calls on this rank.
  [[nodiscard]] std::chrono::nanoseconds timeout() const;
  void set_timeout(Timeout timeout) const;
  TimeoutExtension extend_timeout(Timeout extra) const;

  /// A local call for a tensor that peers on this host can map. An `all_reduce` of such tensors copies nothing.
  [[nodiscard]] Tensor zeros(const Shape& shape, DType dtype) const;

  [[nodiscard]] Batch batch() const;

  /// Finishes when fewer than half of `InitOptions::max_pending` calls are pending. Awaiting it before each call
  /// keeps any number of callers within the limit. It holds a place until its last handle is dropped.
  [[nodiscard]] Work room() const;

  // Calls that learn their sizes, and return new tensors.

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

  template <class T>
  Work send_object(const T& value, int destination, const MessageOptions& options = {}) const {
    return send_encoded(encoder(value), destination, options);
  }

  template <class T>
  Async<Message<T>> recv_object(int source, const MessageOptions& options = {}) const {
    return Async<Message<T>>(recv_encoded(source, options).convert([](const Message<Tensor>& message) {
      return Message<T>{.value = decode<T>(message.value), .source = message.source};
    }));
  }

  // New groups. They share this one's connections. A rank that is not a member gets no group.

  /// The group of these ranks of this one, numbered in the order given. Only they need call, and it sends nothing.
  /// Calls with the same list match in order.
  Async<Group> new_group(const Ranks& ranks, const GroupOptions& options = {}) const;
  /// This rank's group, when each `group_size` consecutive ranks make one.
  Async<Group> new_subgroups(int group_size, const GroupOptions& options = {}) const;
  /// This rank's of `groups`, which must not overlap.
  Async<Group> new_subgroups_by_enumeration(const std::vector<std::vector<int>>& groups,
                                            const GroupOptions& options = {}) const;
  /// A collective: the ranks that give the same `color` make a group, numbered by `key` and then by rank.
  Async<Group> split(int color, int key = 0, const GroupOptions& options = {}) const;

  // The end.

  /// The cause, if the group has failed. Every later call then fails with it.
  [[nodiscard]] std::optional<Error> error() const;
  /// Fails the group on every rank, as `errc::aborted` with `reason`. Pending calls end.
  void abort(std::string_view reason = {}) const;
  /// Refuses new calls, and finishes once pending ones have, within the group's timeout. It fails only with the
  /// failure of a call that nobody has been told of. It does not wait for other ranks, and may be called again.
  Work close() const;

 private:
  friend class Door;
  using Calls::Calls;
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
