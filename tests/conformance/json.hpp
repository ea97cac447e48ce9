#pragma once

// What the formats share. Each reader throws the reason if a value is malformed, and never as an `Error`.

#include <tutti/placement.hpp>

#include <nlohmann/json.hpp>
#include <stdexcept>

#include "conformance/shared_world.hpp"

namespace tutti::conformance {

using Json = nlohmann::json;

inline void require(bool holds, const std::string& reason) {
  if (!holds) throw std::runtime_error(reason);
}

/// Reads an integer exactly. The JSON library's conversions would truncate a fraction or wrap a large number.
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

Tensor tensor_in(const Json& json, DType dtype);
ReduceOp reduce_op_named(const std::string& name);
Placement placement_in(const Json& json);
Placements placements_in(const Json& list);

/// These read the field of that name.
DType dtype_in(const Json& test);
int world_size_in(const Json& test);

/// Runs `call`, which must be refused if `test` has `"error": true`, and must succeed otherwise. Returns whether it
/// ran.
template <class Call>
bool runs_as_recorded(const Json& test, const Call& call) {
  const bool is_error = test.value("error", false);
  try {
    call();
  } catch (const Error& error) {
    if (!is_error || error.code() != errc::invalid_argument) throw;
    return false;
  }
  require(!is_error, "an invalid call was accepted");
  return true;
}

inline void require_equal(const Json& got, const Json& expected) {
  require(got == expected, "got " + got.dump() + ", but expected " + expected.dump());
}

// Each of these runs a case of one format, and throws the reason if it fails.
void run_layout(const Json& test);
void run_cost(const Json& test);
void run_mesh(const Json& test);

// Each of these reads a case that needs real ranks.
WorldCase collective_case(const Json& json);
WorldCase redistribute_case(const Json& test);

}  // namespace tutti::conformance
