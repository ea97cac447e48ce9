#pragma once

#include "group/draft.hpp"

/// Each collective's rules for its arguments, shared by its in-place, coalesced and functional forms.
namespace tutti::describe_call {

/// For a draft that has its tensors: every element is reduced with those at the same place.
void reduction(Draft& draft, const Reduction& op);

/// `output` may be `input`.
void broadcast(Draft& draft, const Input& output, const Input& input, int root);
void all_gather(Draft& draft, const Outputs& output, const Input& input, Splits splits);
void reduce_scatter(Draft& draft, const Output& output, const Inputs& input, const Reduction& op, Splits splits);
void gather(Draft& draft, const Outputs& output, const Input& input, int root);
void scatter(Draft& draft, const Output& output, const Inputs& input, int root);
void all_to_all(Draft& draft, const Outputs& output, const Inputs& input, Splits output_splits, Splits input_splits);
void send(Draft& draft, const Input& tensor, int destination);
void receive_from(Draft& draft, int source);

/// The elements in one entry of dimension 0, which `tensor` must have.
std::int64_t row_elements(const Tensor& tensor, std::string_view argument);

/// How many entries of dimension 0 of `tensor` belong to each rank: `splits` if there are any, or else equal shares.
std::vector<std::int64_t> rows_by_rank(const Tensor& tensor, Splits splits, int ranks, std::string_view argument);

}  // namespace tutti::describe_call
