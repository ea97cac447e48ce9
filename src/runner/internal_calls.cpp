#include "runner/internal_calls.hpp"

#include <numeric>

#include "native/agreement.hpp"

namespace tutti::runtime {

void InternalCalls::start(Call call, Callback then) {
  std::list<InternalCall> fresh(1);  // The call joins the others only once it has a transfer.
  InternalCall& internal = fresh.front();
  internal.owner = this;
  internal.self = fresh.begin();
  internal.call = std::move(call);
  internal.then = std::move(then);
  internal.transfer = &protocol_.start({.group = &group_.members,
                                        .call = &internal.call,
                                        .payload = &internal.call.collective,
                                        .listener = &internal,
                                        .is_internal = true});
  calls_.splice(calls_.end(), fresh);
}

void InternalCalls::start(const Collective& collective, Callback then) {
  Call call;
  call.collective = collective;
  call.key = key_;
  sign(collective, call.signature);
  start(std::move(call), std::move(then));
}

void InternalCalls::barrier(Callback then) { start(Collective{}, std::move(then)); }

void InternalCalls::send(const Tensor& message, int rank, Callback then) {
  start(Collective{.kind = CallKind::send,
                   .dtype = message.dtype(),
                   .root = rank,
                   .count = message.numel(),
                   .input = FlatTensors(message)},
        std::move(then));
}

void InternalCalls::receive(const Tensor& buffer, int rank, Callback then) {
  start(Collective{.kind = CallKind::recv,
                   .dtype = buffer.dtype(),
                   .root = rank,
                   .count = buffer.numel(),
                   .output = FlatTensors(buffer)},
        std::move(then));
}

void InternalCalls::all_reduce(std::uint64_t value, ReduceOp op, std::function<void(std::uint64_t)> then) {
  const Tensor number = Tensor::copy_of(std::array{value});
  start(Collective{.kind = CallKind::all_reduce,
                   .dtype = DType::u64,
                   .reduction = op,
                   .count = 1,
                   .input = FlatTensors(number),
                   .output = FlatTensors(number),
                   .is_in_place = true},
        [number, take = std::move(then)](const Call&, std::int64_t) { take(number.at<std::uint64_t>(0)); });
}

std::vector<int> InternalCalls::stragglers() const {
  return calls_.empty() ? std::vector<int>() : native::find_stragglers(*calls_.front().transfer);
}

void InternalCalls::all_gather(std::string_view bytes, std::function<void(std::vector<std::string>)> then) {
  Call call;
  call.collective.kind = CallKind::all_gather;
  call.collective.input = FlatTensors(Tensor::copy_of(std::as_bytes(std::span(bytes))));
  call.signature = {.kind = CallKind::all_gather, .counts = Counts::dynamic};
  call.key = key_ + 1;
  call.sizes.assign(group_.members.size(), std::ssize(bytes));
  start(std::move(call), [take = std::move(then)](const Call& done, std::int64_t) {
    std::vector<std::string> all;
    std::int64_t first = 0;
    for (const std::int64_t count : done.collective.output_counts) {
      done.collective.output.read(first, count, reinterpret_cast<std::byte*>(all.emplace_back(count, '\0').data()));
      first += count;
    }
    take(std::move(all));
  });
}

void InternalCalls::InternalCall::on_event(native::Transfer& changed) {
  GroupSink& group = owner->group_;
  native::Protocol& protocol = owner->protocol_;
  if (changed.error) return group.fail(Error(*changed.error));
  if (changed.event == native::Transfer::Event::sizes_known) {
    std::vector<std::int64_t>& counts = call.collective.output_counts = call.sizes;
    for (const native::PeerState& link : changed.links) counts[link.rank] = link.count;
    call.collective.output = FlatTensors(Tensor::empty({std::reduce(counts.begin(), counts.end())}, DType::u8));
    return protocol.resume(changed);
  }
  const std::int64_t received = changed.envelope.count;
  protocol.release(changed);
  std::list<InternalCall> finished;
  finished.splice(finished.end(), owner->calls_, self);
  if (then) then(call, received);
}

void InternalCalls::cancel_all() {
  for (const InternalCall& internal : calls_) protocol_.release(*internal.transfer);
  calls_.clear();
}

}  // namespace tutti::runtime
