// The calls that learn their sizes from their peers: uneven tensors, and objects. Each allocates only while it is being
// described, so that it takes its place whether or not memory runs out.
#include <numeric>

#include "base/hash.hpp"
#include "base/raise.hpp"
#include "group/call_launcher.hpp"
#include "group/object_pieces.hpp"
#include "group/validate.hpp"

namespace tutti {
namespace {

std::int64_t sum_of(const std::vector<std::int64_t>& values) { return std::reduce(values.begin(), values.end()); }

void check_object_size(std::int64_t bytes, std::int64_t max_bytes) {
  if (bytes > max_bytes) raise(errc::exhausted, "an object of {} bytes is past max_object_bytes={}", bytes, max_bytes);
}

void refuse_if_fake(const CallBuilder& builder) {
  if (!builder.group().has_real_peers()) {
    raise(errc::unsupported, "the fake backend cannot invent what would arrive");
  }
}

/// The result of a call on uneven tensors. Its sizes are entries of dimension 0.
class UnevenResult final : public detail::Slot<Concatenation>, public runtime::CallHooks {
 public:
  /// Describes a call in which each rank `r` is sent the next `rows[r]` entries of `input`, as an `all_to_all`.
  static void describe_parts(const std::shared_ptr<UnevenResult>& self, CallBuilder& builder, const Input& input,
                             const std::vector<std::int64_t>& rows) {
    describe(self, builder, input, rows);
    builder.collective().kind = CallKind::all_to_all;
    for (const std::int64_t count : rows) builder.collective().input_counts.push_back(count * self->row_elements_);
  }

  /// Describes all of the call but the shares of its input.
  static void describe(const std::shared_ptr<UnevenResult>& self, CallBuilder& builder, const Input& input,
                       std::vector<std::int64_t> rows) {
    self->row_elements_ = validate::row_elements(input.unfinished(), "input");
    self->shape_ = input.unfinished().shape();
    self->shape_[0] = 0;
    self->device_ = input.unfinished().device();
    self->stream_ = input.unfinished().stream();
    builder.read(input);
    builder.hash_into_signature(mix_all(0, self->shape_));
    builder.exchange_sizes(std::move(rows), self);
  }

 private:
  void allocate_output(const runtime::MatchInfo& match, Collective& collective) override {
    shape_[0] = sum_of(match.sizes);
    value = {.tensor = Tensor::empty(shape_, collective.dtype, device_, stream_), .splits = match.sizes};
    collective.output = FlatTensors(value.tensor);
    for (const std::int64_t rows : match.sizes) collective.output_counts.push_back(rows * row_elements_);
  }

  Shape shape_;
  Device device_;
  Stream stream_ = nullptr;
  std::int64_t row_elements_ = 0;
};

/// The result of a receive that allocates its own buffer.
class DynamicRecv final : public detail::Slot<Message<Tensor>>, public runtime::CallHooks {
 public:
  /// `type` is empty for a tensor.
  static std::shared_ptr<DynamicRecv> describe(CallBuilder& builder, int source,
                                               std::optional<detail::ObjectType> type) {
    refuse_if_fake(builder);
    validate::receive_from(builder, source);
    auto self = std::make_shared<DynamicRecv>();
    if (type) self->max_object_bytes_ = builder.group().world.limits().max_object_bytes;
    builder.exchange_sizes({}, self);
    builder.call().object_type = type;
    return self;
  }

 private:
  void allocate_output(const runtime::MatchInfo& match, Collective& collective) override {
    const native::Envelope& envelope = match.envelope;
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
std::int64_t read_object(CallBuilder& builder, const Encode& encode, std::size_t index) {
  ObjectWriter out = detail::ObjectPieces::new_writer(builder.group().world.limits().max_object_bytes);
  encode(index, out);
  const std::int64_t before = builder.collective().input.count();
  for (const Tensor& piece : detail::ObjectPieces::take(std::move(out))) builder.read(piece);
  return builder.collective().input.count() - before;
}

/// The objects that this rank gets from a collective, in the order of their senders. Its sizes are bytes.
class ObjectResult final : public detail::Slot<std::vector<Tensor>>, public runtime::CallHooks {
 public:
  ObjectResult(CallKind kind, int root, int rank, std::int64_t max_bytes) noexcept
      : kind_(kind), root_(root), rank_(rank), max_bytes_(max_bytes) {}

  static void describe(const std::shared_ptr<ObjectResult>& self, CallBuilder& builder, const Encode& encode) {
    std::vector<std::int64_t> sizes(builder.size());
    std::optional<std::int64_t> bytes;
    for (int to = 0; to < builder.size(); ++to) {
      if (!self->is_sent(builder.rank(), to)) continue;
      if (!bytes || self->kind_ == CallKind::scatter) bytes = read_object(builder, encode, to);
      sizes[to] = *bytes;
    }
    // A backend's gather and scatter have equal parts.
    if (self->kind_ == CallKind::gather || self->kind_ == CallKind::scatter) {
      builder.collective().kind = CallKind::all_to_all;
      builder.collective().input_counts = sizes;
    }
    builder.exchange_sizes(std::move(sizes), self);
  }

  /// In place of `describe`, on the fake backend: every sender is taken to have this rank's own value.
  void mirror(const CallBuilder& builder, const Encode& encode) {
    if (kind_ == CallKind::scatter && root_ != rank_) refuse_if_fake(builder);
    ObjectWriter out(max_bytes_);
    encode(rank_, out);
    const Tensor own = detail::ObjectPieces::take(std::move(out)).front();
    for (int from = 0; from < builder.size(); ++from) {
      if (is_sent(from, rank_)) value.push_back(own);
    }
  }

 private:
  [[nodiscard]] bool is_sent(int from, int to) const noexcept {
    return kind_ == CallKind::all_gather || root_ == (kind_ == CallKind::gather ? to : from);
  }

  void allocate_output(const runtime::MatchInfo& match, Collective& collective) override {
    for (const std::int64_t bytes : match.sizes) check_object_size(bytes, max_bytes_);
    const Tensor all = Tensor::empty({sum_of(match.sizes)}, DType::u8);
    const std::vector<Tensor> parts = all.split(match.sizes);
    for (int from = 0; from < std::ssize(parts); ++from) {
      if (is_sent(from, rank_)) value.push_back(parts[from]);
    }
    collective.output = FlatTensors(all);
    if (kind_ == CallKind::broadcast) {
      collective.count = all.numel();
    } else {
      collective.output_counts = match.sizes;
    }
  }

  CallKind kind_;
  int root_;
  int rank_;
  std::int64_t max_bytes_;
};

}  // namespace

Async<Concatenation> AllocatingCalls::all_gather_uneven(const Input& input, const CallOptions& options) const {
  std::shared_ptr<UnevenResult> result;
  const CallLauncher launcher(*this, "all_gather_uneven", CallKind::all_gather, options);
  const Work work = launcher.start([&](CallBuilder& builder) {
    result = std::make_shared<UnevenResult>();
    const Tensor& tensor = input.unfinished();
    UnevenResult::describe(result, builder, input,
                           std::vector(builder.size(), tensor.ndim() == 0 ? 0 : tensor.shape()[0]));
  });
  return Async<Concatenation>({work.future().handle, result});
}

Async<Concatenation> AllocatingCalls::gather_uneven(const Input& input, int root, const CallOptions& options) const {
  std::shared_ptr<UnevenResult> result;
  const Work work = CallLauncher(*this, "gather_uneven", CallKind::gather, options).start([&](CallBuilder& builder) {
    result = std::make_shared<UnevenResult>();
    builder.set_root(root);
    const Tensor& tensor = input.unfinished();
    std::vector<std::int64_t> rows(builder.size());
    rows[root] = tensor.ndim() == 0 ? 0 : tensor.shape()[0];
    UnevenResult::describe_parts(result, builder, input, rows);
  });
  return Async<Concatenation>({work.future().handle, result});
}

Async<Tensor> AllocatingCalls::scatter_uneven(const Input& input, Splits splits, int root,
                                              const CallOptions& options) const {
  detail::Future<Tensor> part;
  const Work work = CallLauncher(*this, "scatter_uneven", CallKind::scatter, options).start([&](CallBuilder& builder) {
    const auto result = std::make_shared<UnevenResult>();
    builder.set_root(root);
    if (root == builder.rank()) {
      UnevenResult::describe_parts(result, builder, input,
                                   validate::rows_by_rank(input.unfinished(), splits, builder.size(), "input"));
    } else {
      refuse_if_fake(builder);
      validate::row_elements(input.unfinished(), "input");
      builder.await(input);
      UnevenResult::describe_parts(result, builder, input.unfinished().narrow(0, 0, 0),
                                   std::vector<std::int64_t>(builder.size()));
    }
    part = detail::Future<Concatenation>{.handle = {}, .source = result}.convert(
        [](const Concatenation& all) { return all.tensor; });
  });
  part.handle = work.future().handle;
  return Async<Tensor>(std::move(part));
}

Async<Concatenation> AllocatingCalls::all_to_all_uneven(const Input& input, Splits input_splits,
                                                        const CallOptions& options) const {
  std::shared_ptr<UnevenResult> result;
  const CallLauncher launcher(*this, "all_to_all_uneven", CallKind::all_to_all, options);
  const Work work = launcher.start([&](CallBuilder& builder) {
    result = std::make_shared<UnevenResult>();
    UnevenResult::describe_parts(result, builder, input,
                                 validate::rows_by_rank(input.unfinished(), input_splits, builder.size(), "input"));
  });
  return Async<Concatenation>({work.future().handle, result});
}

Async<Message<Tensor>> AllocatingCalls::recv_tensor(int source, const MessageOptions& options) const {
  std::shared_ptr<DynamicRecv> result;
  const Work work = CallLauncher(*this, "recv_tensor", CallKind::recv, options).start([&](CallBuilder& builder) {
    result = DynamicRecv::describe(builder, source, std::nullopt);
  });
  return Async<Message<Tensor>>({work.future().handle, result});
}

Work AllocatingCalls::exchange_encoded(detail::ObjectType type, CallKind kind, int root, std::size_t count,
                                       const Encoder& encode, const Prepare<std::vector<Tensor>>& prepare,
                                       const CallOptions& options) const {
  return CallLauncher(*this, name_on_objects(kind), kind, options).start([&](CallBuilder& builder) {
    builder.set_root(root);
    if (kind == CallKind::scatter && root == builder.rank() && std::cmp_not_equal(count, builder.size())) {
      reject("there are {} values, but there must be one for each of {} ranks", count, builder.size());
    }
    const detail::GroupCore& core = builder.group();
    const auto result =
        std::make_shared<ObjectResult>(kind, root, builder.rank(), core.world.limits().max_object_bytes);
    builder.call().object_type = type;
    core.has_real_peers() ? ObjectResult::describe(result, builder, encode) : result->mirror(builder, encode);
    prepare({.handle = {}, .source = result});
  });
}

Work AllocatingCalls::send_encoded(std::optional<detail::ObjectType> type, const Encoder& encode, int destination,
                                   const MessageOptions& options) const {
  return CallLauncher(*this, "send_object", CallKind::send, options).start([&](CallBuilder& builder) {
    builder.set_root(destination, "destination");
    builder.collective().count = read_object(builder, encode, 0);
    builder.call().object_type = type;
  });
}

Work AllocatingCalls::recv_encoded(detail::ObjectType type, int source, const Prepare<Message<Tensor>>& prepare,
                                   const MessageOptions& options) const {
  return CallLauncher(*this, "recv_object", CallKind::recv, options).start([&](CallBuilder& builder) {
    prepare({.handle = {}, .source = DynamicRecv::describe(builder, source, type)});
  });
}

}  // namespace tutti
