#include "conformance/case.hpp"

#include <algorithm>
#include <nlohmann/json.hpp>
#include <stdexcept>

namespace tutti::conformance {
namespace {

using Json = nlohmann::json;

/// Each rank is a few threads of this process.
constexpr int largest_world = 64;

void require(bool holds, const std::string& reason) {
  if (!holds) throw std::runtime_error(reason);
}

/// The JSON library's conversions would truncate a fraction or wrap a large number.
template <class T>
T integer_in(const Json& value) {
  require(value.is_number_integer() && Json(value.get<T>()) == value, value.dump() + " is not an integer in range");
  return value.get<T>();
}

template <class T = std::int64_t>
std::vector<T> integers_in(const Json& list) {
  require(list.is_array(), list.dump() + " is not a list");
  std::vector<T> integers;
  for (const Json& value : list) integers.push_back(integer_in<T>(value));
  return integers;
}

template <class T>
void fill(std::span<T> elements, const Sizes& data) {
  constexpr bool is_complex = requires { typename T::value_type; };
  require(data.size() == elements.size() * (is_complex ? 2 : 1), "a tensor's data does not fit its shape");
  for (std::size_t i = 0; i < elements.size(); ++i) {
    if constexpr (is_complex) {
      using Real = typename T::value_type;
      elements[i] = {static_cast<Real>(data[2 * i]), static_cast<Real>(data[(2 * i) + 1])};
    } else if constexpr (std::is_class_v<T>) {
      elements[i] = T(static_cast<float>(data[i]));
    } else {
      elements[i] = static_cast<T>(data[i]);
    }
  }
}

Tensor tensor_in(const Json& json, DType dtype) {
  Tensor dense = Tensor::empty(integers_in(json.at("shape")), dtype);
  visit_dtype(dtype, [&]<class T>(std::type_identity<T>) { fill(dense.span<T>(), integers_in(json.at("data"))); });
  if (!json.contains("view")) return dense;

  const Json& view = json.at("view");
  Tensor strided = Tensor::zeros({integer_in<std::int64_t>(view.at("storage"))}, dtype)
                       .as_strided(dense.shape(), integers_in(view.at("strides")), integer_in<int>(view.at("offset")));
  // An expanded dimension is written once.
  Tensor distinct = strided;
  for (int dim = 0; dim < dense.ndim(); ++dim) {
    if (strided.strides()[dim] != 0 || strided.size(dim) == 0) continue;
    distinct = distinct.narrow(dim, 0, 1);
    dense = dense.narrow(dim, 0, 1);
  }
  distinct.copy_from(dense);
  return strided;
}

ReduceOp reduce_op_named(const std::string& name) {
  for (int op = 0; op <= static_cast<int>(ReduceOp::bxor); ++op) {
    if (name_of(static_cast<ReduceOp>(op)) == name) return static_cast<ReduceOp>(op);
  }
  throw std::runtime_error("there is no reduction named " + name);
}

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

void refuse_other_formats(const Json& json) {
  if (json.contains("api")) return;
  const auto refuse_if = [](bool is_format, const std::string& name) {
    require(!is_format, "this version cannot run " + name + " cases");
  };
  refuse_if(json.contains("steps"), "mesh");
  refuse_if(json.contains("topo"), "cost");
  refuse_if(json.contains("mesh_shape"), "redistribute");
  refuse_if(json.contains("layout") || json.contains("sizes"), "layout");
}

}  // namespace

std::optional<std::string> id_of(const std::string& line) {
  const Json json = Json::parse(line, nullptr, /*allow_exceptions=*/false);
  if (!json.contains("id") || !json["id"].is_string()) return std::nullopt;
  return json["id"].get<std::string>();
}

Case parse(const std::string& line) {
  const Json json = Json::parse(line);
  refuse_other_formats(json);
  Case test;
  test.op = json.at("op").get<std::string>();
  test.is_functional = json.at("api") == "functional";
  require(test.is_functional || json.at("api") == "c10d", "api is neither c10d nor functional");
  test.has_backward = json.contains("grad_outputs");
  require(test.is_functional || !test.has_backward, "only functional calls have a backward form");
  test.is_error = json.value("error", false);
  test.world_size = integer_in<int>(json.at("world_size"));
  require(test.world_size >= 1 && test.world_size <= largest_world,
          "world_size is not from 1 to " + std::to_string(largest_world));
  test.group = integers_in<int>(json.at("group"));
  const std::optional<DType> dtype = parse_dtype(json.at("dtype").get<std::string>());
  require(dtype.has_value(), "there is no dtype named " + json.at("dtype").dump());
  test.dtype = *dtype;
  read_arguments(json.at("args"), test);
  for (std::size_t rank = 0; rank < test.group.size(); ++rank) test.parts.push_back(part_in(json, test, rank));
  return test;
}

}  // namespace tutti::conformance
