// Sends, and receives into the caller's memory.
#include "base/raise.hpp"
#include "group/call_launcher.hpp"
#include "group/validate.hpp"

namespace tutti {
namespace {

void describe_receive(CallBuilder& builder, const Output& tensor, int source) {
  validate::receive_from(builder, source);
  builder.write(tensor);
  builder.collective().count = tensor.unfinished().numel();
}

/// The result of a receive that counts structs, or tells the tag. `Result` is `Received` or `ReceivedWithTag`.
template <class Result>
class DetailedReceive final : public detail::Slot<Result>, public runtime::CallHooks {
 public:
  static Async<Result> start(const CallLauncher& launcher, const Output& tensor, int source) {
    std::shared_ptr<DetailedReceive> self;
    const Work work = launcher.start([&](CallBuilder& builder) {
      self = std::make_shared<DetailedReceive>();
      self->struct_bytes_ = tensor.struct_bytes();
      describe_receive(builder, tensor, source);
      builder.call().takes_any_tag = tells_tag;
      // A receive that learns its size is shown the message's shape, in time to refuse it.
      self->struct_bytes_ != 0 ? builder.exchange_sizes({}, self) : builder.set_hooks(self);
    });
    return Async<Result>({work.future().handle, self});
  }

 private:
  static constexpr bool tells_tag = std::is_same_v<Result, ReceivedWithTag>;

  void allocate_output(const runtime::MatchInfo& match, Collective& collective) override {
    const native::Envelope& sent = match.envelope;
    const bool has_other_rows = sent.shape.size() > 1 && sent.shape[sent.shape.size() - 1] != struct_bytes_;
    if (sent.dtype == DType::u8 && !has_other_rows && sent.count % struct_bytes_ == 0 && sent.count <= collective.count)
      return;
    raise(errc::mismatch, "expected up to {} structs of {} bytes, but rank {} sent {} of shape {}",
          collective.count / struct_bytes_, struct_bytes_, sent.source, sent.dtype, sent.shape);
  }

  void on_success(const runtime::MatchInfo& match) override {
    this->value.source = match.envelope.source;
    this->value.count = match.envelope.count / std::max<std::int64_t>(struct_bytes_, 1);
    if constexpr (tells_tag) this->value.tag = match.envelope.tag;
  }

  std::int64_t struct_bytes_ = 0;
};

}  // namespace

Work Calls::send(const Input& tensor, int destination, const MessageOptions& options) const {
  return CallLauncher(*this, "send", CallKind::send, options).start([&](CallBuilder& builder) {
    validate::send(builder, tensor, destination);
  });
}

Async<Received> Calls::recv(const Output& tensor, int source, const MessageOptions& options) const {
  const CallLauncher launcher(*this, "recv", CallKind::recv, options);
  if (tensor.struct_bytes() != 0) [[unlikely]] {
    return DetailedReceive<Received>::start(launcher, tensor, source);
  }
  Work work = launcher.start([&](CallBuilder& builder) { describe_receive(builder, tensor, source); });
  const auto& call = static_cast<const runtime::DescribedCall&>(*work.future().handle);
  return Async<Received>({std::move(work).take_handle(), call.received_source()});
}

Async<ReceivedWithTag> Calls::recv_any_tag(const Output& tensor, int source, const AnyTagOptions& options) const {
  return DetailedReceive<ReceivedWithTag>::start(CallLauncher(*this, "recv_any_tag", CallKind::recv, options), tensor,
                                                 source);
}

}  // namespace tutti
