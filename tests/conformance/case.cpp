#include "conformance/case.hpp"

#include "conformance/json.hpp"

namespace tutti::conformance {
namespace {

void read_arguments(const Json& args, Case& test) {
  require(args.is_object(), "args is not an object");
  test.reduce_op = reduce_op_named(args.value("reduce_op", "sum"));
  if (args.contains("root")) test.root = integer_in<int>(args["root"]);
  for (const char* name : {"gather_dim", "scatter_dim"}) {
    if (args.contains(name)) test.dim = integer_in<std::int64_t>(args[name]);
  }
  if (args.contains("scatter_dims")) test.dims = integers_in(args["scatter_dims"]);
  if (args.contains("src_dst")) test.destinations = integers_in<int>(args["src_dst"]);
}

Part part_in(const Json& json, const Case& test, std::size_t rank) {
  const auto own = [&](const Json& object, const std::string& field) -> const Json& {
    const Json& all = object.at(field);
    require(all.is_array() && all.size() == test.group.size() && all[rank].is_array(),
            field + " does not have a list for each member");
    return all[rank];
  };
  const auto tensors = [&](const std::string& field) {
    Tensors list;
    for (const Json& tensor : own(json, field)) list.push_back(tensor_in(tensor, test.dtype));
    return list;
  };
  Part part;
  part.inputs = tensors("inputs");
  if (!test.is_error) part.outputs = tensors("outputs");
  if (test.has_backward) part.grad_outputs = tensors("grad_outputs");
  if (test.has_backward && !test.is_error) part.grad_inputs = tensors("grad_inputs");
  const Json& args = json.at("args");
  if (args.contains("input_splits")) part.input_splits = integers_in(own(args, "input_splits"));
  if (args.contains("output_splits")) part.output_splits = integers_in(own(args, "output_splits"));
  return part;
}

Case parse(const Json& json) {
  Case test;
  test.op = json.at("op").get<std::string>();
  test.is_functional = json.at("api") == "functional";
  require(test.is_functional || json.at("api") == "c10d", "api is neither c10d nor functional");
  test.has_backward = json.contains("grad_outputs");
  require(test.is_functional || !test.has_backward, "only functional calls have a backward form");
  test.is_error = json.value("error", false);
  test.world_size = world_size_in(json);
  test.group = integers_in<int>(json.at("group"));
  test.dtype = dtype_in(json);
  read_arguments(json.at("args"), test);
  for (std::size_t rank = 0; rank < test.group.size(); ++rank) test.parts.push_back(part_in(json, test, rank));
  return test;
}

}  // namespace

WorldCase collective_case(const Json& json) { return world_case_of(parse(json)); }

}  // namespace tutti::conformance
