#include "suite/suite.hpp"

#include <fmt/ranges.h>

#include <cstdlib>

namespace tutti::test {
namespace {

/// The form that the trial's kind has.
Form form_of(const Trial& trial) {
  const CallKind kind = trial.kind;
  if (trial.form == Form::dynamic && kind != CallKind::all_gather && kind != CallKind::all_to_all) return Form::tensor;
  const bool has_functional = kind == CallKind::all_reduce || kind == CallKind::broadcast ||
                              kind == CallKind::all_to_all || (!has_root(kind) && !trial.is_uneven);
  return trial.form == Form::functional && !has_functional ? Form::tensor : trial.form;
}

Reduction reduction_of(ReduceOp op, int rank) {
  if (op == ReduceOp::premul_sum) return Reduction::premul_sum(factor_of(rank));
  if (op != ReduceOp::custom) return op;
  return Reduction::custom<std::uint64_t>([](std::uint64_t a, std::uint64_t b) { return compose(a, b); });
}

bool has_one_tensor(CallKind kind) {
  return kind == CallKind::all_reduce || kind == CallKind::reduce || kind == CallKind::broadcast;
}

}  // namespace

const std::string& backend_under_test() {
  static const std::string name = std::getenv("TUTTI_BACKEND") == nullptr ? "native" : std::getenv("TUTTI_BACKEND");
  return name;
}

void in_world(int size, const Program& program, InitOptions options) {
  if (options.backend.empty()) options.backend = backend_under_test();
  on_ranks(std::min(size, process_count().value_or(size)), program, options);
}

void in_each_world(const Program& program, const InitOptions& options) {
  for (const int size : {1, 2, 3, has_hosts() ? 6 : 7}) in_world(size, program, options);
}

asio::awaitable<std::string> ending_of(Work work) {
  const std::optional<Error> error = co_await failure_of(std::move(work));
  co_return outcome_of(error);
}

asio::awaitable<bool> comes_true(std::function<bool()> condition) {
  const auto deadline = std::chrono::steady_clock::now() + 30s;
  while (!condition()) {
    if (std::chrono::steady_clock::now() > deadline) co_return false;
    co_await pause_for(1ms);
  }
  co_return true;
}

Attempt::Attempt(const Trial& trial, const Group& group, const Calls& calls) : trial_(trial), group_(group) {
  trial_.form = form_of(trial);
  if (reduces(trial.kind) && !reduces_exactly(trial_.dtype, trial_.op, group.size())) trial_.op = ReduceOp::sum;
  if (reduces(trial.kind) && !reduces_exactly(trial_.dtype, trial_.op, group.size())) trial_.dtype = DType::i32;
  input_ = side_for(inputs_of(trial_, group.rank(), group.size()), trial.input);
  output_ = side_for(outputs_of(trial_, group.rank(), group.size()), trial.output);
  for (std::size_t i = 0; i < input_.values.size(); ++i) input_.buffers[i].tensor().copy_from(input_.values[i]);
  place(input_);
  place(output_);

  if (trial_.form == Form::functional) {
    made_ = start_functional();
    work_ = made_.work();
  } else if (trial_.form == Form::dynamic) {
    learned_ = trial.kind == CallKind::all_gather
                   ? group.all_gather_uneven(input_.tensors[0], {.key = trial.key})
                   : group.all_to_all_uneven(input_.tensors[0], input_.splits, {.key = trial.key});
    work_ = learned_.work();
  } else {
    work_ = start_in_place(calls);
  }
}

Attempt::Operands Attempt::side_for(const Tensors& parts, Memory memory) const {
  Operands side;
  side.values = parts.size() > 1 && trial_.form != Form::list ? Tensors{concatenated(parts)} : parts;
  for (const Tensor& part : parts) side.splits.push_back(part.size(0));
  const Buffer::Allocate shared = [this](const Shape& shape, DType dtype) { return group_.zeros(shape, dtype); };
  for (const Tensor& value : side.values) side.buffers.emplace_back(value.shape(), value.dtype(), memory, shared);
  return side;
}

void Attempt::place(Operands& side) const {
  for (const Buffer& buffer : side.buffers) {
    const Tensor& storage = side.storages.emplace_back(placed(buffer.storage(), group_));
    side.tensors.push_back(buffer.view_of(trial_.is_borrowed ? borrowed(storage) : storage));
  }
}

Work Attempt::start_in_place(const Calls& calls) {
  const Tensors& in = input_.tensors;
  const Tensors& out = output_.tensors;
  const bool is_list = trial_.form == Form::list;
  const Inputs ins = is_list || in.empty() ? Inputs(in) : Inputs(in[0]);
  const Outputs outs = is_list || out.empty() ? Outputs(out) : Outputs(out[0]);
  const Splits sent = trial_.is_uneven && !is_list ? Splits(input_.splits) : Splits();
  const Splits received = trial_.is_uneven && !is_list ? Splits(output_.splits) : Splits();
  const Reduction op = reduction_of(trial_.op, group_.rank());
  const std::uint64_t key = trial_.key;
  switch (trial_.kind) {
    case CallKind::all_reduce: return calls.all_reduce(in[0], {.op = op, .key = key});
    case CallKind::reduce: return calls.reduce(in[0], trial_.root, {.op = op, .key = key});
    case CallKind::broadcast: return calls.broadcast(in[0], trial_.root, {.key = key});
    case CallKind::all_gather: return calls.all_gather(outs, in[0], {.splits = received, .key = key});
    case CallKind::reduce_scatter: return calls.reduce_scatter(out[0], ins, {.op = op, .splits = sent, .key = key});
    case CallKind::gather: return calls.gather(outs, in[0], trial_.root, {.key = key});
    case CallKind::scatter: return calls.scatter(out[0], ins, trial_.root, {.key = key});
    default: return calls.all_to_all(outs, ins, {.output_splits = received, .input_splits = sent, .key = key});
  }
}

AsyncTensor Attempt::start_functional() {
  const Tensor& input = input_.tensors[0];
  const Reduction op = reduction_of(trial_.op, group_.rank());
  const std::uint64_t key = trial_.key;
  switch (trial_.kind) {
    case CallKind::all_reduce: return all_reduce(input, group_, {.op = op, .key = key});
    case CallKind::broadcast: return broadcast(input, trial_.root, group_, {.key = key});
    case CallKind::all_gather: return all_gather(input, group_, {.key = key});
    case CallKind::reduce_scatter: return reduce_scatter(input, group_, {.op = op, .key = key});
    default:
      return all_to_all(input, group_, {.output_splits = output_.splits, .input_splits = input_.splits, .key = key});
  }
}

Task Attempt::verify() const {
  const std::string ending = co_await ending_of(work_);
  const std::string context = fmt::format("rank {} of {}: {}", group_.rank(), group_.size(), to_string(trial_));
  INFO(context);
  CHECK(ending == "success");
  if (ending != "success") throw std::runtime_error(ending);

  const auto check = [](const Operands& side, const Tensors& expected) {
    for (std::size_t i = 0; i < side.buffers.size(); ++i) {
      if (uses_gpu()) side.buffers[i].storage().copy_from(fetched(side.storages[i]));
      const std::string wrong = side.buffers[i].difference_from(expected[i]);
      CHECK_MESSAGE(wrong.empty(), wrong);
    }
  };
  bool overwrites_input = false;
  if (trial_.form == Form::functional) {
    CHECK(made_.is_contiguous());
    CHECK_SAME(fetched(made_), output_.values[0]);
  } else if (trial_.form == Form::dynamic) {
    CHECK(learned_.wait().splits == output_.splits);
    CHECK_SAME(fetched(learned_.wait().tensor), output_.values[0]);
  } else if (has_one_tensor(trial_.kind)) {
    overwrites_input = !output_.values.empty();
  } else {
    check(output_, output_.values);
  }
  check(input_, overwrites_input ? output_.values : input_.values);
}

Task try_out(Group group, Trial trial) {
  const Attempt attempt(trial, group);
  co_await attempt.verify();
}

}  // namespace tutti::test
