#include "simulator/calls.hpp"

#include <tutti/functional.hpp>

#include <algorithm>
#include <stdexcept>

namespace tutti::simulator {
namespace {

template <class T>
void store(const Values& values, const Tensor& tensor) {
  auto* element = static_cast<T*>(tensor.mutable_data());
  const std::int64_t stride = tensor.strides()[0];
  for (std::size_t index = 0; index < values.size(); ++index) element[index * stride] = T(values[index]);
}

/// After a receive has timed out alone, the next may get a message of any dtype, which then counts as having no values.
Values load(const Tensor& tensor) {
  if (tensor.dtype() == DType::f32) return tensor.to_vector<float>();
  if (tensor.dtype() != DType::bf16) return {};
  const std::vector<BFloat16> narrow = tensor.to_vector<BFloat16>();
  return {narrow.begin(), narrow.end()};
}

Values followed_by(Values values, std::integral auto number) {
  values.push_back(static_cast<float>(number));
  return values;
}

Values flattened(const std::vector<Values>& objects) {
  Values values;
  for (const Values& object : objects) append(values, object);
  for (const Values& object : objects) values.push_back(static_cast<float>(object.size()));
  return values;
}

Values flattened(const Concatenation& all) {
  Values values = load(all.tensor);
  for (const std::int64_t split : all.splits) values.push_back(static_cast<float>(split));
  return values;
}

Values flattened(const Group& group) {
  Values values;
  for (int rank = 0; group && rank < group.size(); ++rank)
    values.push_back(static_cast<float>(group.global_rank(rank)));
  return values;
}

Values flattened(const Message<Tensor>& message) { return followed_by(load(message.value), message.source); }
Values flattened(const Message<Values>& message) { return followed_by(message.value, message.source); }
Values flattened(const Values& object) { return object; }

template <class T>
Started giving_its_result(const Async<T>& call) {
  return {.work = call.work(), .output = [call] { return flattened(call.future().get()); }};
}

Started giving(Work work, const Tensor& output) {
  return {.work = std::move(work), .output = [output] { return load(output); }, .tensor = output};
}

Started giving(const AsyncTensor& result) { return giving(result.work(), Input(result).unfinished()); }

Started giving_nothing(Work work) {
  return {.work = std::move(work), .output = [] { return Values(); }};
}

/// One rank's part in one step.
class StepCall {
 public:
  StepCall(const Step& step, const Group& group, const AllocatingCalls& calls, Random& random)
      : step_(step), group_(group), calls_(calls), random_(random), rank_(group.rank()), size_(group.size()) {}

  Started start(const std::optional<AsyncTensor>& pending) {
    Started started = make_call(pending);
    started.memory = std::move(borrowed_);
    return started;
  }

 private:
  Started make_call(const std::optional<AsyncTensor>& pending) {
    if (step_.verb == Verb::monitored_barrier) {
      return giving_nothing(group_.monitored_barrier({.timeout = step_.timeout}));
    }
    if (step_.verb == Verb::barrier) return giving_nothing(calls_.barrier(plain_));
    if (step_.verb == Verb::split) {
      const auto [color, key] = split_choice(step_, rank_);
      return giving_its_result(group_.split(color, key));
    }
    if (step_.is_coalesced) return coalesced();
    if (step_.form == Form::object) return on_objects();
    if (step_.verb == Verb::recv) return receive();
    const AsyncTensor input = pending ? *pending : AsyncTensor(input_for(step_));
    if (step_.form == Form::functional) return giving(functional(input));
    return step_.form == Form::dynamic && step_.verb != Verb::send ? with_dynamic_sizes(input) : in_place(input);
  }

  Tensor blank(std::int64_t count, DType dtype) {
    if (step_.is_mapped && random_.one_in(10)) return group_.zeros({count + 2}, dtype).narrow(0, 1, count);
    if (step_.is_mapped && !random_.one_in(20)) return group_.zeros({count}, dtype);
    if (random_.one_in(8)) return Tensor::zeros({count, 2}, dtype).select(1, 0);
    Tensor tensor = Tensor::zeros({count}, dtype);
    if (count == 0 || !random_.one_in(3)) return tensor;
    if (!borrowed_) borrowed_ = std::make_shared<std::vector<Tensor>>();
    return Tensor::borrow(borrowed_->emplace_back(tensor).mutable_data(), {count}, dtype);
  }

  Tensor input_for(const Step& step) {
    const Values values = input_part(step, rank_, 0, input_count(step, rank_, size_));
    Tensor input = blank(std::ssize(values), step.dtype);
    step.dtype == DType::f32 ? store<float>(values, input) : store<BFloat16>(values, input);
    return input;
  }

  Tensor output_for(const Step& step) {
    return blank(step.collects() ? total(shares_to(step, rank_, size_)) : share(step, 0, rank_), step.dtype);
  }

  [[nodiscard]] Splits if_uneven(const Shares& shares) const { return step_.is_uneven ? Splits(shares) : Splits(); }

  Started in_place(const AsyncTensor& input) {
    const Tensor own = Input(input).unfinished();
    switch (step_.verb) {
      case Verb::all_reduce: return giving(calls_.all_reduce(input, reducing_), own);
      case Verb::reduce: return giving(calls_.reduce(input, step_.root, reducing_), own);
      case Verb::broadcast: return giving(calls_.broadcast(input, step_.root, plain_), own);
      case Verb::send: return giving_nothing(calls_.send(input, step_.destination, message_));
      default: break;
    }
    const Tensor output = output_for(step_);
    return giving(in_parts(output, input), output);
  }

  /// Makes a call whose input or output has a part for each rank. Each rank decides whether to give those as a list.
  Work in_parts(const Tensor& output, const AsyncTensor& input) {
    const Shares sent = shares_from(step_, rank_, size_);
    const Shares got = shares_to(step_, rank_, size_);
    const bool lists_output = step_.collects() && random_.one_in(4);
    const bool lists_input = step_.has_part_for_each() && random_.one_in(4);
    const Outputs outputs = lists_output ? Outputs(output.split(got)) : Outputs(output);
    const Inputs inputs = lists_input ? Inputs(input.split(sent)) : Inputs(input);
    const Splits output_splits = lists_output ? Splits() : if_uneven(got);
    const Splits input_splits = lists_input ? Splits() : if_uneven(sent);
    switch (step_.verb) {
      case Verb::all_gather: return calls_.all_gather(outputs, input, {output_splits, step_.timeout, step_.key});
      case Verb::reduce_scatter:
        return calls_.reduce_scatter(output, inputs, {step_.op, input_splits, step_.timeout, step_.key});
      case Verb::gather: return calls_.gather(outputs, input, step_.root, plain_);
      case Verb::scatter: return calls_.scatter(output, inputs, step_.root, plain_);
      default: return calls_.all_to_all(outputs, inputs, {output_splits, input_splits, step_.timeout, step_.key});
    }
  }

  AsyncTensor functional(const AsyncTensor& input) {
    switch (step_.verb) {
      case Verb::all_reduce: return all_reduce(input, group_, reducing_);
      case Verb::reduce: return broadcast_backward(input, step_.root, group_, plain_);
      case Verb::broadcast: return broadcast(input, step_.root, group_, plain_);
      case Verb::all_gather: return all_gather(input, group_, gathering_);
      case Verb::reduce_scatter:
        return reduce_scatter(input, group_, {.op = step_.op, .timeout = step_.timeout, .key = step_.key});
      case Verb::permute: {
        std::vector<int> destinations(size_);
        for (int from = 0; from < size_; ++from) destinations[from] = (from + step_.root) % size_;
        return permute(input, destinations, group_, plain_);
      }
      default: break;
    }
    const Shares sent = shares_from(step_, rank_, size_);
    const Shares got = shares_to(step_, rank_, size_);
    return all_to_all(input, group_, {if_uneven(got), if_uneven(sent), step_.timeout, step_.key});
  }

  Started with_dynamic_sizes(const AsyncTensor& input) {
    if (step_.verb == Verb::all_gather) return giving_its_result(calls_.all_gather_uneven(input, plain_));
    const Shares sent = shares_from(step_, rank_, size_);
    return giving_its_result(calls_.all_to_all_uneven(input, sent, plain_));
  }

  Started receive() {
    if (step_.form == Form::dynamic) return giving_its_result(calls_.recv_tensor(source_, message_));
    const Tensor buffer = blank(step_.count + random_.below(3), step_.dtype);
    const Async<Received> received = calls_.recv(buffer, source_, message_);
    return {.work = received.work(), .output = [received, buffer] {
              const auto [source, count] = received.future().get();
              return followed_by(load(buffer.narrow(0, 0, count)), source);
            }};
  }

  Started on_objects() {
    const auto object = [this] { return input_part(step_, rank_, 0, share(step_, rank_, 0)); };
    switch (step_.verb) {
      case Verb::all_gather: return giving_its_result(calls_.all_gather_object(object(), plain_));
      case Verb::gather: return giving_its_result(calls_.gather_object(object(), step_.root, plain_));
      case Verb::broadcast:
        return giving_its_result(
            calls_.broadcast_object(rank_ == step_.root ? object() : Values(), step_.root, plain_));
      case Verb::send: return giving_nothing(calls_.send_object(object(), step_.destination, message_));
      case Verb::recv: return giving_its_result(calls_.recv_object<Values>(source_, message_));
      default: break;
    }
    std::vector<Values> objects;
    for (int to = 0; to < size_ && rank_ == step_.root; ++to) {
      objects.push_back(input_part(step_, rank_, total(shares_from(step_, rank_, to)), share(step_, rank_, to)));
    }
    return giving_its_result(calls_.scatter_object(objects, step_.root, plain_));
  }

  Started coalesced() {
    std::vector<Tensor> inputs;
    std::vector<Tensor> outputs;
    for (const Step& member : members_of(step_)) {
      inputs.push_back(input_for(member));
      if (step_.form == Form::in_place) outputs.push_back(member.is_whole() ? inputs.back() : output_for(member));
    }
    Work work = outputs.empty() ? coalesced_functional(inputs, outputs) : coalesced_in_place(inputs, outputs);
    return {.work = std::move(work), .output = [outputs] {
              Values values;
              for (const Tensor& output : outputs) append(values, load(output));
              return values;
            }};
  }

  Work coalesced_in_place(const std::vector<Tensor>& inputs, const std::vector<Tensor>& outputs) {
    switch (step_.verb) {
      case Verb::all_reduce: return calls_.all_reduce_coalesced(outputs, reducing_);
      case Verb::broadcast: return calls_.broadcast_coalesced(outputs, step_.root, plain_);
      case Verb::all_gather: return calls_.all_gather_coalesced(outputs, inputs, plain_);
      default: return calls_.reduce_scatter_coalesced(outputs, inputs, reducing_);
    }
  }

  Work coalesced_functional(const std::vector<Tensor>& inputs, std::vector<Tensor>& outputs) {
    std::vector<AsyncTensor> results;
    switch (step_.verb) {
      case Verb::all_reduce: results = all_reduce_coalesced(inputs, group_, reducing_); break;
      case Verb::all_gather: results = all_gather_coalesced(inputs, group_, gathering_); break;
      default: results = reduce_scatter_coalesced(inputs, Shares(inputs.size()), group_, reducing_);
    }
    for (const AsyncTensor& result : results) outputs.push_back(Input(result).unfinished());
    return when_all(results);
  }

  const Step& step_;
  const Group& group_;
  const AllocatingCalls& calls_;
  Random& random_;
  int rank_;
  int size_;
  int source_ = step_.is_from_any ? any_source : step_.root;
  CallOptions plain_{.timeout = step_.timeout, .key = step_.key};
  ReduceOptions reducing_{.op = step_.op, .timeout = step_.timeout, .key = step_.key};
  AllGatherDimOptions gathering_{.timeout = step_.timeout, .key = step_.key};
  MessageOptions message_{.tag = static_cast<std::int64_t>(step_.key)};
  std::shared_ptr<std::vector<Tensor>> borrowed_;
};

/// Makes a call with a root that the group lacks, which must throw, and still take its place.
void make_refused_call(const Step& step, const Group& group, const AllocatingCalls& calls) {
  try {
    calls.broadcast(Tensor::zeros({1}, DType::f32), group.size(), {.key = step.key});
  } catch (const Error& error) {
    if (error.code() == errc::invalid_argument) return;
    throw;
  }
  throw std::runtime_error("a call with a bad root was not refused");
}

}  // namespace

bool can_be_batched(const Step& step) {
  return step.form != Form::functional && step.verb != Verb::monitored_barrier && step.verb != Verb::split;
}

Started start(const Step& step, const Group& group, const AllocatingCalls& calls,
              const std::optional<AsyncTensor>& input, Random& random) {
  if (step.follows_refusal) make_refused_call(step, group, calls);
  return StepCall(step, group, calls, random).start(input);
}

}  // namespace tutti::simulator
