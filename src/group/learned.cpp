// The calls that learn their sizes from their peers: uneven tensors, and objects.
#include <numeric>

#include "base/hash.hpp"
#include "base/raise.hpp"
#include "group/describe.hpp"
#include "group/door.hpp"

namespace tutti {
namespace {

std::int64_t sum_of(const std::vector<std::int64_t>& values) { return std::reduce(values.begin(), values.end()); }

void check_object_size(std::int64_t bytes, std::int64_t max_bytes) {
  if (bytes > max_bytes) raise(errc::exhausted, "an object of {} bytes is past max_object_bytes={}", bytes, max_bytes);
}

void refuse_if_fake(const Draft& draft) {
  if (draft.group().communicator->is_fake()) {
    raise(errc::unsupported, "the fake backend cannot invent what would arrive");
  }
}

/// The sizes are entries of dimension 0.
class Concatenator final : public detail::Slot<Concatenation>, public engine::Sequel {
 public:
  /// Describes all of the call but the shares of its input. Returns the elements in one entry.
  static std::int64_t describe(const std::shared_ptr<Concatenator>& self, Draft& draft, const Input& input,
                               std::vector<std::int64_t> rows) {
    self->row_elements_ = describe_call::row_elements(input.unfinished(), "input");
    self->shape_ = input.unfinished().shape();
    self->shape_[0] = 0;
    self->device_ = input.unfinished().device();
    self->stream_ = input.unfinished().stream();
    draft.read(input);
    draft.agree_on(mix_all(0, self->shape_));
    draft.learn(std::move(rows), self);
    return self->row_elements_;
  }

 private:
  void make_room(const engine::Arrival& arrival, Collective& collective) override {
    shape_[0] = sum_of(arrival.sizes);
    value = {.tensor = Tensor::empty(shape_, collective.dtype, device_, stream_), .splits = arrival.sizes};
    collective.output = FlatTensors(value.tensor);
    for (const std::int64_t rows : arrival.sizes) collective.output_counts.push_back(rows * row_elements_);
  }

  Shape shape_;
  Device device_;
  Stream stream_ = nullptr;
  std::int64_t row_elements_ = 0;
};

class Recipient final : public detail::Slot<Message<Tensor>>, public engine::Sequel {
 public:
  /// `max_object_bytes` is empty for a tensor.
  static detail::Future<Message<Tensor>> start(const Calls& group, const char* name, int source,
                                               const MessageOptions& options,
                                               std::optional<std::int64_t> max_object_bytes) {
    const auto self = std::make_shared<Recipient>();
    self->max_object_bytes_ = max_object_bytes;
    const Work work = Door(group, name, CallKind::recv, options).start([&](Draft& draft) {
      refuse_if_fake(draft);
      describe_call::receive_from(draft, source);
      draft.learn({}, self);
    });
    return {work.future().handle, self};
  }

 private:
  void make_room(const engine::Arrival& arrival, Collective& collective) override {
    const native::Envelope& envelope = arrival.envelope;
    if (max_object_bytes_) {
      if (envelope.dtype != DType::u8) {
        raise(errc::mismatch, "expected an object, but got a tensor of {}", envelope.dtype);
      }
      check_object_size(envelope.count, *max_object_bytes_);
    }
    value = {.value = Tensor::empty(envelope.shape, envelope.dtype), .source = envelope.source};
    collective.dtype = envelope.dtype;
    collective.output = FlatTensors(value.value);
  }

  std::optional<std::int64_t> max_object_bytes_;
};

using Encode = std::function<void(std::size_t, ObjectWriter&)>;

Tensor encoded(const Encode& encode, std::size_t index, const Draft& draft) {
  ObjectWriter out(draft.group().engine->limits().max_object_bytes);
  encode(index, out);
  const auto bytes = std::make_shared<std::vector<std::byte>>(out.take());
  return bytes->empty() ? Tensor::empty({0}, DType::u8)
                        : Tensor::adopt(bytes, bytes->data(), {bytes->size()}, DType::u8);
}

/// The sizes are bytes. Its value is the objects that this rank gets, in the order of their senders.
class ObjectSink final : public detail::Slot<std::vector<Tensor>>, public engine::Sequel {
 public:
  ObjectSink(CallKind kind, int root, int rank, std::int64_t max_bytes) noexcept
      : kind_(kind), root_(root), rank_(rank), max_bytes_(max_bytes) {}

  static void describe(const std::shared_ptr<ObjectSink>& self, Draft& draft, const Encode& encode) {
    std::vector<std::int64_t> sizes(draft.size());
    std::optional<Tensor> object;
    for (int to = 0; to < draft.size(); ++to) {
      if (!self->is_sent(draft.rank(), to)) continue;
      if (!object || self->kind_ == CallKind::scatter) draft.read(object.emplace(encoded(encode, to, draft)));
      sizes[to] = object->numel();
    }
    // A backend's gather and scatter have equal parts.
    if (self->kind_ == CallKind::gather || self->kind_ == CallKind::scatter) {
      draft.collective().kind = CallKind::all_to_all;
      draft.collective().input_counts = sizes;
    }
    draft.agree_on(0);  // Not the same as a call on tensors of bytes.
    draft.learn(std::move(sizes), self);
  }

  /// In place of that, on the fake backend: every sender is taken to have this rank's own value.
  void mirror(const Draft& draft, const Encode& encode) {
    if (kind_ == CallKind::scatter && root_ != rank_) refuse_if_fake(draft);
    const Tensor own = encoded(encode, rank_, draft);
    for (int from = 0; from < draft.size(); ++from) {
      if (is_sent(from, rank_)) value.push_back(own);
    }
  }

 private:
  [[nodiscard]] bool is_sent(int from, int to) const noexcept {
    return kind_ == CallKind::all_gather || root_ == (kind_ == CallKind::gather ? to : from);
  }

  void make_room(const engine::Arrival& arrival, Collective& collective) override {
    for (const std::int64_t bytes : arrival.sizes) check_object_size(bytes, max_bytes_);
    const Tensor all = Tensor::empty({sum_of(arrival.sizes)}, DType::u8);
    const std::vector<Tensor> parts = all.split(arrival.sizes);
    for (int from = 0; from < std::ssize(parts); ++from) {
      if (is_sent(from, rank_)) value.push_back(parts[from]);
    }
    collective.output = FlatTensors(all);
    if (kind_ == CallKind::broadcast) {
      collective.count = all.numel();
    } else {
      collective.output_counts = arrival.sizes;
    }
  }

  CallKind kind_;
  int root_;
  int rank_;
  std::int64_t max_bytes_;
};

}  // namespace

Async<Concatenation> AllocatingCalls::all_gather_uneven(const Input& input, const CallOptions& options) const {
  const auto result = std::make_shared<Concatenator>();
  const Door door(*this, "all_gather_uneven", CallKind::all_gather, options);
  const Work work = door.start([&](Draft& draft) {
    const Tensor& tensor = input.unfinished();
    Concatenator::describe(result, draft, input, std::vector(draft.size(), tensor.ndim() == 0 ? 0 : tensor.shape()[0]));
  });
  return Async<Concatenation>({work.future().handle, result});
}

Async<Concatenation> AllocatingCalls::all_to_all_uneven(const Input& input, Splits input_splits,
                                                        const CallOptions& options) const {
  const auto result = std::make_shared<Concatenator>();
  const Door door(*this, "all_to_all_uneven", CallKind::all_to_all, options);
  const Work work = door.start([&](Draft& draft) {
    const std::vector<std::int64_t> rows =
        describe_call::rows_by_rank(input.unfinished(), input_splits, draft.size(), "input");
    const std::int64_t row_elements = Concatenator::describe(result, draft, input, rows);
    for (const std::int64_t count : rows) draft.collective().input_counts.push_back(count * row_elements);
  });
  return Async<Concatenation>({work.future().handle, result});
}

Async<Message<Tensor>> AllocatingCalls::recv_tensor(int source, const MessageOptions& options) const {
  return Async<Message<Tensor>>(Recipient::start(*this, "recv_tensor", source, options, std::nullopt));
}

detail::Future<std::vector<Tensor>> AllocatingCalls::exchange(CallKind kind, int root, std::size_t count,
                                                              const Encoder& encode, const CallOptions& options) const {
  const detail::GroupCore& core = Door::core_of(*this);
  const auto sink =
      std::make_shared<ObjectSink>(kind, root, core.members().rank, core.engine->limits().max_object_bytes);
  const std::string name = fmt::format("{}_object", name_of(kind));
  const Work work = Door(*this, name.c_str(), kind, options).start([&](Draft& draft) {
    draft.set_root(root);
    if (kind == CallKind::scatter && root == draft.rank() && std::cmp_not_equal(count, draft.size())) {
      reject("there are {} values, but there must be one for each of {} ranks", count, draft.size());
    }
    core.communicator->is_fake() ? sink->mirror(draft, encode) : ObjectSink::describe(sink, draft, encode);
  });
  return {work.future().handle, sink};
}

Work AllocatingCalls::send_encoded(const Encoder& encode, int destination, const MessageOptions& options) const {
  return Door(*this, "send_object", CallKind::send, options).start([&](Draft& draft) {
    describe_call::send(draft, encoded(encode, 0, draft), destination);
  });
}

detail::Future<Message<Tensor>> AllocatingCalls::recv_encoded(int source, const MessageOptions& options) const {
  return Recipient::start(*this, "recv_object", source, options,
                          Door::core_of(*this).engine->limits().max_object_bytes);
}

}  // namespace tutti
