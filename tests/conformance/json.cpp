#include "conformance/json.hpp"

namespace tutti::conformance {
namespace {

template <class T>
void fill(std::span<T> elements, const std::vector<std::int64_t>& data) {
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

}  // namespace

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

Placement placement_in(const Json& json) {
  const Json& kind = json.at("kind");
  if (kind == "shard") return Shard{integer_in<int>(json.at("dim"))};
  if (kind == "partial") return Partial{reduce_op_named(json.at("op"))};
  require(kind == "replicate", "there is no placement named " + kind.dump());
  return Replicate{};
}

Placements placements_in(const Json& list) {
  require(list.is_array(), list.dump() + " is not a list");
  Placements placements;
  for (const Json& placement : list) placements.push_back(placement_in(placement));
  return placements;
}

DType dtype_in(const Json& test) {
  const std::optional<DType> dtype = parse_dtype(test.at("dtype").get<std::string>());
  require(dtype.has_value(), "there is no dtype named " + test.at("dtype").dump());
  return *dtype;
}

int world_size_in(const Json& test) {
  constexpr int largest = 64;  // Each rank is a few threads of this process.
  const int size = integer_in<int>(test.at("world_size"));
  require(size >= 1 && size <= largest, "world_size is not from 1 to " + std::to_string(largest));
  return size;
}

}  // namespace tutti::conformance
