// The calls that learn their sizes from their peers: uneven tensors, and objects. Each allocates only while it is being
// described, so that it takes its place whether or not memory runs out.
#include <numeric>

#include "base/hash.hpp"
#include "base/raise.hpp"
#include "group/describe.hpp"
#include "group/door.hpp"
#include "group/object_pieces.hpp"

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
  /// `type` is empty for a tensor.
  static std::shared_ptr<Recipient> describe(Draft& draft, int source, std::optional<detail::ObjectType> type) {
    refuse_if_fake(draft);
    describe_call::receive_from(draft, source);
    auto self = std::make_shared<Recipient>();
    if (type) self->max_object_bytes_ = draft.group().engine->limits().max_object_bytes;
    draft.learn({}, self);
    draft.operation().call.object_type = type;
    return self;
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

const char* name_on_objects(CallKind kind) noexcept {
  switch (kind) {
    case CallKind::all_gather: return "all_gather_object";
    case CallKind::gather: return "gather_object";
    case CallKind::scatter: return "scatter_object";
    default: return "broadcast_object";
  }
}

/// Encodes object number `index`, adds it to the call's input, and returns its bytes.
std::int64_t read_object(Draft& draft, const Encode& encode, std::size_t index) {
  ObjectWriter out = detail::ObjectPieces::new_writer(draft.group().engine->limits().max_object_bytes);
  encode(index, out);
  const std::int64_t before = draft.collective().input.count();
  for (const Tensor& piece : detail::ObjectPieces::take(std::move(out))) draft.read(piece);
  return draft.collective().input.count() - before;
}

/// The sizes are bytes. Its value is the objects that this rank gets, in the order of their senders.
class ObjectSink final : public detail::Slot<std::vector<Tensor>>, public engine::Sequel {
 public:
  ObjectSink(CallKind kind, int root, int rank, std::int64_t max_bytes) noexcept
      : kind_(kind), root_(root), rank_(rank), max_bytes_(max_bytes) {}

  static void describe(const std::shared_ptr<ObjectSink>& self, Draft& draft, const Encode& encode) {
    std::vector<std::int64_t> sizes(draft.size());
    std::optional<std::int64_t> bytes;
    for (int to = 0; to < draft.size(); ++to) {
      if (!self->is_sent(draft.rank(), to)) continue;
      if (!bytes || self->kind_ == CallKind::scatter) bytes = read_object(draft, encode, to);
      sizes[to] = *bytes;
    }
    // A backend's gather and scatter have equal parts.
    if (self->kind_ == CallKind::gather || self->kind_ == CallKind::scatter) {
      draft.collective().kind = CallKind::all_to_all;
      draft.collective().input_counts = sizes;
    }
    draft.learn(std::move(sizes), self);
  }

  /// In place of that, on the fake backend: every sender is taken to have this rank's own value.
  void mirror(const Draft& draft, const Encode& encode) {
    if (kind_ == CallKind::scatter && root_ != rank_) refuse_if_fake(draft);
    ObjectWriter out(max_bytes_);
    encode(rank_, out);
    const Tensor own = detail::ObjectPieces::take(std::move(out)).front();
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
  std::shared_ptr<Concatenator> result;
  const Door door(*this, "all_gather_uneven", CallKind::all_gather, options);
  const Work work = door.start([&](Draft& draft) {
    result = std::make_shared<Concatenator>();
    const Tensor& tensor = input.unfinished();
    Concatenator::describe(result, draft, input, std::vector(draft.size(), tensor.ndim() == 0 ? 0 : tensor.shape()[0]));
  });
  return Async<Concatenation>({work.future().handle, result});
}

Async<Concatenation> AllocatingCalls::all_to_all_uneven(const Input& input, Splits input_splits,
                                                        const CallOptions& options) const {
  std::shared_ptr<Concatenator> result;
  const Door door(*this, "all_to_all_uneven", CallKind::all_to_all, options);
  const Work work = door.start([&](Draft& draft) {
    result = std::make_shared<Concatenator>();
    const std::vector<std::int64_t> rows =
        describe_call::rows_by_rank(input.unfinished(), input_splits, draft.size(), "input");
    const std::int64_t row_elements = Concatenator::describe(result, draft, input, rows);
    for (const std::int64_t count : rows) draft.collective().input_counts.push_back(count * row_elements);
  });
  return Async<Concatenation>({work.future().handle, result});
}

Async<Message<Tensor>> AllocatingCalls::recv_tensor(int source, const MessageOptions& options) const {
  std::shared_ptr<Recipient> result;
  const Work work = Door(*this, "recv_tensor", CallKind::recv, options).start([&](Draft& draft) {
    result = Recipient::describe(draft, source, std::nullopt);
  });
  return Async<Message<Tensor>>({work.future().handle, result});
}

Work AllocatingCalls::exchange_encoded(detail::ObjectType type, CallKind kind, int root, std::size_t count,
                                       const Encoder& encode, const Prepare<std::vector<Tensor>>& prepare,
                                       const CallOptions& options) const {
  return Door(*this, name_on_objects(kind), kind, options).start([&](Draft& draft) {
    draft.set_root(root);
    if (kind == CallKind::scatter && root == draft.rank() && std::cmp_not_equal(count, draft.size())) {
      reject("there are {} values, but there must be one for each of {} ranks", count, draft.size());
    }
    const detail::GroupCore& core = draft.group();
    const auto sink = std::make_shared<ObjectSink>(kind, root, draft.rank(), core.engine->limits().max_object_bytes);
    draft.operation().call.object_type = type;
    core.communicator->is_fake() ? sink->mirror(draft, encode) : ObjectSink::describe(sink, draft, encode);
    prepare({.handle = {}, .source = sink});
  });
}

Work AllocatingCalls::send_encoded(std::optional<detail::ObjectType> type, const Encoder& encode, int destination,
                                   const MessageOptions& options) const {
  return Door(*this, "send_object", CallKind::send, options).start([&](Draft& draft) {
    draft.set_root(destination, "destination");
    draft.collective().count = read_object(draft, encode, 0);
    draft.operation().call.object_type = type;
  });
}

Work AllocatingCalls::recv_encoded(detail::ObjectType type, int source, const Prepare<Message<Tensor>>& prepare,
                                   const MessageOptions& options) const {
  return Door(*this, "recv_object", CallKind::recv, options).start([&](Draft& draft) {
    prepare({.handle = {}, .source = Recipient::describe(draft, source, type)});
  });
}

}  // namespace tutti
