#include "engine/errand.hpp"

#include <numeric>

namespace tutti::engine {

void Errands::start(Call call, Then then) {
  Errand& errand = errands_.emplace_back();
  errand.owner = this;
  errand.self = std::prev(errands_.end());
  errand.call = std::move(call);
  errand.then = std::move(then);
  errand.transfer = &group_.engine().exchange()->start({.group = &group_.members(),
                                                        .call = &errand.call,
                                                        .moved = &errand.call.collective,
                                                        .owner = &errand,
                                                        .is_own = true});
}

void Errands::start(const Collective& collective, Then then) {
  Call call;
  call.collective = collective;
  sign(collective, call.signature);
  start(std::move(call), std::move(then));
}

void Errands::barrier(Then then) { start(Collective{}, std::move(then)); }

void Errands::send(const Tensor& message, int rank) {
  start(Collective{.kind = CallKind::send,
                   .dtype = message.dtype(),
                   .root = rank,
                   .count = message.numel(),
                   .input = FlatTensors(message)},
        nullptr);
}

void Errands::receive(const Tensor& buffer, int rank, Then then) {
  start(Collective{.kind = CallKind::recv,
                   .dtype = buffer.dtype(),
                   .root = rank,
                   .count = buffer.numel(),
                   .output = FlatTensors(buffer)},
        std::move(then));
}

void Errands::all_gather(std::string_view bytes, Then then) {
  Call call;
  call.collective.kind = CallKind::all_gather;
  call.collective.input = FlatTensors(Tensor::copy_of(std::as_bytes(std::span(bytes))));
  call.signature = {.kind = CallKind::all_gather, .counts = Counts::learned};
  call.key = 1;  // Ranks reach it at any point among their barriers.
  call.sizes.assign(group_.members().size(), std::ssize(bytes));
  start(std::move(call), std::move(then));
}

void Errands::Errand::on_event(native::Transfer& changed) {
  Communicator& group = owner->group_;
  native::Exchange& exchange = *group.engine().exchange();
  if (changed.error) return group.fail(Error(*changed.error));
  if (changed.event == native::Transfer::Event::counted) {
    std::vector<std::int64_t>& counts = call.collective.output_counts = call.sizes;
    for (const native::Link& link : changed.links) counts[link.rank] = link.count;
    call.collective.output = FlatTensors(Tensor::empty({std::reduce(counts.begin(), counts.end())}, DType::u8));
    return exchange.resume(changed);
  }
  const std::int64_t received = changed.envelope.count;
  exchange.release(changed);
  std::list<Errand> finished;
  finished.splice(finished.end(), owner->errands_, self);
  if (then) then(call, received);
}

void Errands::cancel_all() {
  for (const Errand& errand : errands_) group_.engine().exchange()->release(*errand.transfer);
  errands_.clear();
}

}  // namespace tutti::engine
