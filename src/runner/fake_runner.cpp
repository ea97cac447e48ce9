#include "runner/fake_runner.hpp"

#include "backend/fake/fake.hpp"

namespace tutti::runtime {

void FakeRunner::on_inputs_ready(Operation& operation) {
  Call& call = operation.call;
  const MatchInfo match{.envelope = {.source = std::max(call.collective.root, 0),
                                     .tag = static_cast<std::int64_t>(call.key),
                                     .dtype = call.collective.dtype,
                                     .count = call.collective.count,
                                     .shape = {},
                                     .is_complete = true},
                        .sizes = call.sizes};
  if (operation.copies_input) {
    operation.input_copy = std::make_unique<InputCopy>(InputCopy{.other = call.collective.input.clone()});
    std::swap(call.collective.input, operation.input_copy->other);
  }
  if (call.signature.counts == Counts::dynamic) operation.hooks->allocate_output(match, call.collective);
  fake::run(call.collective, group_.members.rank, group_.members.size());
  *operation.result = {.source = match.envelope.source, .count = match.envelope.count};
  if (operation.hooks) operation.hooks->on_success(match);
  group_.finish(operation, nullptr);
}

}  // namespace tutti::runtime
